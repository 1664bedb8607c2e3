"""The manual's examples run, its configs are valid, and its links lead somewhere."""

import doctest
import re
from importlib import import_module
from pathlib import Path

import pytest

from dimred_dask.methods import CLASS_NAMES
from dimred_dask.pipeline.config.sections import load_config

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def whole_configs(page):
    return [text for text in blocks(page, "yaml") if "input:" in text and "output:" in text]


def pages_with(find):
    return pytest.mark.parametrize("page", [*filter(find, PAGES)], ids=lambda page: page.name)


@pages_with(lambda page: blocks(page, "python"))
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), names)


@pages_with(whole_configs)
def test_configs_are_valid(page, tmp_path, monkeypatch):
    for text in whole_configs(page):
        for name in re.findall(r"\$\{(\w+)\}", text):
            monkeypatch.setenv(name, "value")
        (tmp_path / "job.yaml").write_text(text)
        assert load_config(tmp_path / "job.yaml")


@pages_with(Path.exists)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("method", CLASS_NAMES)
def test_docstring_examples(method):
    outcome = doctest.testmod(import_module(f"dimred_dask.methods.{method}"))
    assert outcome.attempted
    assert not outcome.failed
