"""Every example in configs/ runs as it is."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from dimred_dask import run
from dimred_dask.pipeline.config.sections import load_config
from dimred_dask.store.result import read_result
from tests import jobs

CONFIGS = Path(__file__).parent.parent / "configs"


@pytest.mark.parametrize("name", sorted(path.name for path in CONFIGS.glob("*.yaml")))
def test_the_example_runs(name, tmp_path, request):
    folder = shutil.copytree(CONFIGS, tmp_path / "configs")
    sections, overrides = load_config(folder / name).sections, []
    assert (folder / name).read_text().startswith("#")
    if sections.compute.cluster.kind == "slurm":
        options = request.getfixturevalue("slurm").options
        overrides = [f"compute.cluster.slurm.{key}={value}" for key, value in options.items()]
    if sections.model:  # the example of the model's name fits it
        run(folder / Path(sections.model.path).with_suffix(".yaml").name)
    outcome = run(folder / name, overrides)
    assert Path(outcome).is_relative_to(tmp_path)
    assert jobs.main(["verify", outcome.path]) == 0
    if sections.output.scores:
        assert np.isfinite(read_result(outcome)["scores"][:]).all()
