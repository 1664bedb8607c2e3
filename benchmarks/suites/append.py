"""A night of 1M rows on a result of 100M, and the move of a folder of shards."""

import json
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Bench, Run, Table, completed

_FEATURES, _COMPONENTS = 32, 8
_SORTING, _USUAL = 100, 108
"""Nights before the timed one. One night in 17 sorts a run of the index of ids, as the 101st does.
The 109th lies halfway to the next."""
_KINDS = [(kind, order) for kind in ("integer", "text") for order in ("ordered", "random")]


def run(bench: Bench) -> None:
    rows = bench.scaled(1_000_000)
    model = bench.cached("append-model", _make_model) / "model.zarr"
    for kind, order in _KINDS:
        make = partial(_make_history, model, rows, kind, order)
        folder = bench.cached(f"append-{rows}-{kind}-{order}", make)
        job = {"input": {"path": folder / "night.parquet", "ids": "id"}, "model": model}
        title = f"{rows:,} × {_FEATURES} float32 in Parquet, {order} {kind} ids"
        indexes = [folder / f"{nights}.zarr/id_index" for nights in (_USUAL, _SORTING)]
        with bench.table(title, folder / "night.parquet", *indexes) as table:
            alone = table.job("scoring them alone", job, _rows)
            for nights, which in ((_USUAL, "A usual night"), (_SORTING, "A night that sorts")):
                name = f"{which.lower()}, onto {nights * rows:,} rows"
                night = _append(table, name, job, folder / f"{nights}.zarr")
                assert night.trouble or night.value == (nights + 1) * rows
                table.target(f"{which}, times as long", night.seconds / alone.seconds, at_most=2)
                table.within_budget(night)
    for ids in ("id", None):
        with bench.table(
            f"Moving shards of 1,000 rows, {'with' if ids else 'without'} ids"
        ) as table:
            runs = []
            for count in (bench.scaled(100), bench.scaled(1000)):
                make = partial(_make_shards, model, count, ids)
                folder = bench.cached(f"append-shards-{count}-{ids}", make)
                job = {"input": {"path": folder / "moved", "ids": ids}, "model": model}
                runs.append(_append(table, f"{count:,} shards", job, folder / "result.zarr"))
                assert runs[-1].trouble or runs[-1].value == count * 1000
            table.target(
                "Ten times the shards, times as long", runs[1].seconds / runs[0].seconds, at_most=10
            )


def _append(table: Table, name: str, job: dict[str, Any], result: Path) -> Run:
    """Each run gets hard links to the result. A job replaces files and never writes into them."""

    def command(folder: Path) -> list[str]:
        shutil.copytree(result, folder / "result.zarr", copy_function=os.link)
        config = completed(job | {"output": {"if_exists": "append"}}, folder / "result.zarr")
        (folder / "job.yaml").write_text(json.dumps(config, default=str))
        return ["-m", "dimred_dask", "run", str(folder / "job.yaml")]

    def rows(folder: Path) -> int:
        return json.loads((folder / "result.zarr/scores/zarr.json").read_text())["shape"][0]

    return table.row(name, table.bench.best(command, rows))


def _rows(result: Any) -> int:
    return result["scores"].shape[0]


def _values(rows: int, seed: int) -> np.ndarray:
    normal = np.random.default_rng(seed).standard_normal((rows, _FEATURES), np.float32)
    return normal / np.arange(1, _FEATURES + 1, dtype=np.float32)


def _ids(start: int, stop: int, kind: str, order: str) -> np.ndarray:
    numbers = np.arange(start, stop, dtype=np.uint64)
    if order == "random":  # an odd factor gives no number twice
        numbers *= np.uint64(0x9E3779B97F4A7C15)
    if kind == "integer":
        return numbers.view(np.int64)
    digits = numbers.astype(">u8").tobytes().hex().encode()
    return np.frombuffer(digits, "S16").astype("U16").astype(object)


def _write(path: Path, values: np.ndarray, ids: np.ndarray | None) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    columns = {f"x{at}": column for at, column in enumerate(values.T)}
    table = pa.table(columns | ({} if ids is None else {"id": ids}))
    parquet.write_table(table, path, row_group_size=1 << 17)


def _make_model(folder: Path) -> None:
    from dimred_dask import run

    _write(folder / "x.parquet", _values(10_000, 0), None)
    steps = [{"method": "pca", "n_components": _COMPONENTS}]
    run({"input": str(folder / "x.parquet"), "steps": steps, "output": str(folder / "model.zarr")})


def _make_history(model: Path, rows: int, kind: str, order: str, folder: Path) -> None:
    from dimred_dask import run

    ids, output = partial(_ids, kind=kind, order=order), folder / f"{_SORTING}.zarr"
    _write(folder / "night.parquet", _values(rows, 1), ids(0, rows))
    job = {"input": {"path": str(folder / "night.parquet"), "ids": "id"}, "model": str(model)}
    run(job | {"output": {"path": str(output), "if_exists": "append"}})
    _stretch(output, ids, rows, _SORTING * rows)
    longer = shutil.copytree(output, folder / f"{_USUAL}.zarr", copy_function=os.link)
    _stretch(longer, ids, rows, total := _USUAL * rows)
    _write(folder / "night.parquet", _values(rows, 2), ids(total, total + rows))


def _stretch(output: Path, ids: Callable[[int, int], np.ndarray], rows: int, total: int) -> None:
    """As after more nights of `rows`: the ids and their index are real, and the scores links."""
    from dimred_dask.pipeline.running.id_index import IdIndex
    from dimred_dask.pipeline.running.writing import Writer
    from dimred_dask.store.draft import drafting
    from dimred_dask.store.id_keys import id_keys
    from dimred_dask.store.locations import locate
    from dimred_dask.store.workspace import claim

    with claim(locate(output)) as space, drafting(space, "history", extends=True) as draft:
        old, record = space.result, dict(space.result.record)
        scores, stored = (draft.add_rows(n, old[n].with_length(total)) for n in ("scores", "ids"))
        for at in scores.chunks[len(old["scores"].chunks) :]:
            (path := output / "scores" / scores.key(at)).parent.mkdir()
            path.hardlink_to(output / "scores" / scores.key(0))
        index = IdIndex(Writer(draft, None, {}, False), old["id_index"])
        keys = np.empty(0, np.uint64)
        for at in stored.chunks[record["rows"] // stored.chunk_rows :]:
            chunk = ids(start := at * stored.chunk_rows, min(total, start + stored.chunk_rows))
            stored.write_chunk(at, chunk)
            keys = np.r_[keys, id_keys(chunk[len(index.entries) + len(keys) - start :])]
            while len(keys) >= rows:
                index.extend(keys[:rows])
                keys = keys[rows:]
            record["largest_id"] = max(record["largest_id"], chunk.max(keepdims=True).item())
        record["sources"] = [
            {"name": f"{at}.parquet", "size": 1, "stamp": "", "rows": [at, at + rows]}
            for at in range(0, total, rows)
        ]
        draft.commit(record | {"identity": "history", "rows": total})


def _make_shards(model: Path, count: int, ids: str | None, folder: Path) -> None:
    from dimred_dask import run

    (folder / "first").mkdir()
    for at in range(count):
        own = _ids(at * 1000, (at + 1) * 1000, "integer", "random") if ids else None
        _write(folder / f"first/{at}.parquet", _values(1000, at), own)
    job = {"input": {"path": str(folder / "first"), "ids": ids}, "model": str(model)}
    run(job | {"output": {"path": str(folder / "result.zarr"), "if_exists": "append"}})
    (folder / "first").rename(folder / "moved")
