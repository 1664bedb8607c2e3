"""Small jobs, and ways to look at their results that do not go through our own reader."""

from pathlib import Path

import numpy as np
import zarr

from dimred_dask.cli import main


def rows(count, features=6, seed=0, dtype=np.float64):
    """Correlated rows, away from the origin, with the same covariance for every seed."""
    mixing = np.random.default_rng(99).normal(size=(features, features))
    mixing *= 0.7 ** np.arange(features)[:, None]
    return (np.random.default_rng(seed).normal(size=(count, features)) @ mixing + 3).astype(dtype)


def shard(path, values):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, values)
    return values


def job(source, output, k=3, steps=None, **more):
    """A config. Keys of `output` go in `more`; `model`, `compute` and the like too."""
    sections = {
        key: more.pop(key) for key in ("model", "compute", "storage_options") if key in more
    }
    if "model" not in sections:
        sections["steps"] = steps or [{"method": "pca", "n_components": k}]
    source = source if isinstance(source, dict) else {"path": source}
    return {"input": source, "output": {"path": output, **more}, **sections}


def stored(path, name="scores"):
    return zarr.open_group(path, mode="r")[name][...]


def files_in(folder):
    """Every file's bytes, by its path below `folder`."""
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def svd_scores(training, k, values=None):
    """The scores by a float64 SVD, with each axis's largest loading positive."""
    training = training.astype(np.float64)
    axes = np.linalg.svd(training - training.mean(0), full_matrices=False)[2][:k]
    axes *= np.sign(axes[np.arange(k), np.abs(axes).argmax(1)])[:, None]
    return ((training if values is None else values) - training.mean(0)) @ axes.T


def dimred(capsys, *arguments):
    """The exit status, stdout and stderr of the command, run in this process."""
    capsys.readouterr()
    status = main([str(argument) for argument in arguments])
    return status, *capsys.readouterr()
