import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

import dimred_dask
from dimred_dask import InputError
from dimred_dask.pipeline.config import document
from dimred_dask.pipeline.config.schema import config_schema
from dimred_dask.pipeline.config.sections import load_config
from tests import jobs

CONFIG = """\
input:
  path: data/x.npy
steps:
  - method: kernel_pca
    n_components: 2
    gamma: 1e-3
output:
  path: out.zarr
compute:
  memory: 1GB
"""


@pytest.fixture
def loaded(tmp_path):
    def load(text=CONFIG, *overrides):
        (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(tmp_path / "job.yaml", overrides)

    return load


@pytest.mark.parametrize(
    "text",
    [
        CONFIG,
        CONFIG.replace("\n", "\r\n").encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        f"# title\n\n---\n{CONFIG}\n\n".replace("kernel_pca", "Kernel-PCA").replace("1GB", "1 gb"),
        CONFIG + "  workers:\nstorage_options:\n",
    ],
)
def test_a_config_as_people_save_it(loaded, tmp_path, text):
    config = loaded(text)
    assert (config.steps[0].name, config.steps[0].gamma) == ("kernel_pca", 0.001)
    assert config.sections.compute.memory == 10**9
    assert config.sections.input.path == str(tmp_path / "data/x.npy")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n_components", "n_component", "line 5: steps.0.n_component: .*did you mean n_components"),
        ("gamma: 1e-3", "n_components: 3", "line 6: the key n_components is given twice.*line 5"),
        ("kernel_pca", "kernal_pca", "line 4: steps.0.method: .*did you mean kernel_pca"),
        ("n_components: 2", "n_components: 1.0", "line 5: .*ambiguous"),
        ("gamma: 1e-3", "gamma: -1", r"line 6: steps.0.gamma: .*greater than 0.*\(it is -1\)"),
        ("output:", "ouput:", "line 7: ouput: .*did you mean output"),
        ("  path: out.zarr", "  scores: true", "line 7: output.path: this key is required"),
        ("  memory: 1GB", "memory: 1GB", "line 10: memory: .*belongs under compute"),
        ("1GB", "4", "compute.memory: .*with its unit"),
        ("1GB", "1,5GB", "compute.memory: .*with its unit"),
        ("x.npy", "x.npy\n  ids: {pth: a}", "line 3: input.ids.pth: .*did you mean path"),
        ("  memory", "\tmemory", "line 10.*tab"),
        ("data/x.npy", "*.npy", "line 2.*quotes"),
        ("data/x.npy", "${NOT_SET_HERE}/x", "line 2: input.path: .*NOT_SET_HERE is not set"),
        ("data/x.npy", "!!python/object/apply:os.getcwd []", "line 2.*not valid YAML"),
        ("compute:", "model: m.zarr\ncompute:", "either steps.*or model"),
        (CONFIG, "", "not a config"),
    ],
)
def test_a_mistake_is_named_with_its_line(loaded, old, new, message):
    with pytest.raises(InputError, match=message):
        loaded(CONFIG.replace(old, new))


def test_another_encoding_is_named(loaded):
    with pytest.raises(InputError, match="UTF-8"):
        loaded(f"# données\n{CONFIG}".encode("cp1252"))


def test_overrides_are_typed_and_relative_to_the_working_directory(loaded, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    config = loaded(
        CONFIG.replace("data/", "${NOT_SET_HERE}/"),
        "input.path=*.npy",
        "input.labels={path: y.npy}",
        "input.range.time=[2020-01-01, 2021]",
        "steps.0.n_components=8",
        "steps.1.method=pca",
        "steps.1.whiten=true",
        "output.include=t2",
    )
    sections = config.sections
    assert sections.input.paths == [str(tmp_path / "here" / name) for name in ("*.npy", "y.npy")]
    assert sections.input.range == {"time": ("2020-01-01", 2021)}
    assert (sections.output.path, sections.output.include) == (str(tmp_path / "out.zarr"), ["t2"])
    assert (config.steps[0].n_components, config.steps[1].whiten) == (8, True)
    for wrong in ("steps.5.method=pca", "steps.whiten=true", "nothing", "steps.0.gama=1"):
        with pytest.raises(InputError, match="--set"):
            loaded(CONFIG, wrong)


def test_the_environment_fills_values_and_stays_out_of_the_record(loaded, monkeypatch):
    monkeypatch.setenv("K", "5")
    monkeypatch.setenv("DAY", "2024: [x")
    text = CONFIG.replace(": 2", ": ${K}").replace("out.zarr", "${DAY}/$${K}")
    text = text.replace("data/", "https://ann:hunter2@host/") + "storage_options: {token: abc}"
    config = loaded(text)
    assert config.steps[0].n_components == 5
    assert config.sections.output.path.endswith("/2024: [x/${K}")
    assert config.written["steps"][0]["n_components"] == "${K}"
    assert not re.search("hunter2|abc", json.dumps(config.written))


def test_an_error_does_not_quote_a_credential(loaded):
    for options in ('{secret: "hunter2}', "{secret: hunter2, secret: hunter2}", "hunter2"):
        with pytest.raises(InputError) as refusal:
            loaded(f"{CONFIG}storage_options: {options}")
        assert "hunter2" not in str(refusal.value)


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(15))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (document.MOST_BYTES + 1), "larger than"),
        ("a: " + "[" * 100_000, "nested"),
        ("a: &a [*a]", "nested"),
        (ALIASES, "aliases"),
        ("a: " + "9" * 100_000, "cannot be read"),
    ],
    ids=["size", "depth", "cycle", "aliases", "digits"],
)
def test_a_config_past_the_limits_is_refused_under_a_memory_cap(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    script = """if True:
        import resource, psutil, dimred_dask.pipeline.running.job
        from dimred_dask.cli import main
        cap = psutil.Process().memory_info().vms + (200 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        raise SystemExit(main(["run", "job.yaml"]))
    """
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 2 and message in done.stderr


def test_mutated_configs_are_planned_or_refused_clearly(tmp_path, capsys):
    jobs.shard(tmp_path / "data/x.npy", jobs.rows(30))
    whole = CONFIG.replace("out.zarr", "out.zarr\n  include: [t2]\n  limits: 0.9")
    tokens, draw, statuses = re.findall(r"[\w./-]+|\W", whole), random.Random(0), set()
    odd = [
        "",
        "null",
        "-1",
        "0",
        "1e999",
        ".nan",
        "[]",
        "{}",
        "[[1]]",
        "true",
        "é",
        "\0",
        "'",
        "&a",
    ]
    odd += [
        "*a",
        ":",
        "\n",
        "? ",
        "<<",
        "!!set",
        "!!binary",
        "!!int",
        "~",
        "9" * 30,
        "%",
        "http://[",
    ]
    for _ in range(300):
        mutated = list(tokens)
        for _ in range(draw.choice([1, 1, 2])):
            mutated[draw.randrange(len(mutated))] = draw.choice(odd + tokens)
        (tmp_path / "job.yaml").write_text("".join(mutated))
        status, _, error = jobs.dimred(capsys, "plan", tmp_path / "job.yaml")
        assert status in (0, 2), ("".join(mutated), error)
        statuses.add(status)
    assert statuses == {0, 2}


def test_the_shipped_schema_is_current():
    shipped = json.loads((Path(dimred_dask.__file__).parent / "config.schema.json").read_text())
    assert shipped == config_schema(), "run: dimred schema > dimred_dask/config.schema.json"


def test_a_job_imports_only_what_it_needs(tmp_path):
    jobs.shard(tmp_path / "x.npy", jobs.rows(30))
    script = """if True:
        import sys
        from dimred_dask.cli import main
        assert main(["--help"]) == 0 and not {"numpy", "pydantic", "rich"} & set(sys.modules)
        assert main(["reduce", "x.npy", "out.zarr", "-k", "2"]) == 0
        slow = "sklearn dask.array distributed pandas xarray rich dimred_dask.methods.kernel_pca"
        assert not set(slow.split()) & set(sys.modules), set(slow.split()) & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
