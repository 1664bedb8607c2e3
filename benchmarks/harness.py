"""What a suite is written with: cached inputs, and tables of contenders and targets."""

import json
import math
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
_SHORT_SECONDS = 15.0
_IMPORT = re.compile(r"^import time: *(\d*).*\n", re.MULTILINE)
BUDGET = 1_000_000_000


@dataclass(frozen=True)
class Run:
    """One contender's outcome. A figure that is unknown is NaN, and so meets no target."""

    seconds: float = math.nan
    peak: float = math.nan
    score: float = math.nan
    value: Any = None
    trouble: str = ""
    imports: float = math.nan
    """The seconds of `seconds` that importing took."""


@dataclass
class Bench:
    data: Path
    scale: float = 1.0
    limit: float = 120.0
    repeats: int = 3
    seed: int = 0
    inputs: Sequence[Path] = ()
    """Read before every run, since the page cache may be reclaimed at any time."""
    verdicts: list[bool] = field(default_factory=list)

    def scaled(self, size: int, multiple: int = 1) -> int:
        return max(1, round(size * self.scale / multiple)) * multiple

    def cached(self, name: str, make: Callable[[Path], Any]) -> Path:
        """A folder that `make` fills on first use. The name must tell all that it depends on."""
        folder, unfinished = self.data / name, self.data / f"{name}.partial"
        if not folder.exists():
            print(f"making {name}", file=sys.stderr)
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            make(unfinished)
            unfinished.rename(folder)
        return folder

    def job(
        self,
        config: dict[str, Any],
        read: Callable[[Any], Any] | None = None,
        verb: str = "run",
        commit: str | None = None,
    ) -> Run:
        """`dimred run` with a 1 GB budget, unless the config has another, and a fresh output.

        Its value is `read(the result's Zarr group)`; by default what the last step learnt.
        With `commit`, it is that version of the package that runs.
        """

        def command(folder: Path) -> list[str]:
            whole = completed(config, folder / "result.zarr")
            (folder / "job.yaml").write_text(json.dumps(whole, default=str))
            # Python looks for packages in the folder that it is given to run.
            program = [str(self.cached(commit, partial(_export, commit)))] if commit else []
            return [*(program or ["-m", "dimred_dask"]), verb, str(folder / "job.yaml")]

        def value(folder: Path) -> Any:
            import zarr

            if verb != "run":
                return None
            return (read or _last_step)(zarr.open_group(folder / "result.zarr", mode="r"))

        return self.best(command, value)

    def call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Run:
        """`function(a path for its output, *arguments, **options)` in a process of its own."""

        def command(folder: Path) -> list[str]:
            (folder / "call").write_bytes(pickle.dumps((function, arguments, options)))
            return ["-m", "benchmarks.child", str(folder)]

        return self.best(command, lambda folder: pickle.loads((folder / "value").read_bytes()))

    def best(self, command: Callable[[Path], list[str]], value: Callable[[Path], Any]) -> Run:
        """The fastest of a few runs of Python, each in a fresh folder, with the highest peak."""
        self.data.mkdir(parents=True, exist_ok=True)
        runs: list[Run] = []
        while len(runs) < self.repeats and sum(run.seconds for run in runs) < _SHORT_SECONDS:
            for source in self.inputs:
                read_through(source)
            with tempfile.TemporaryDirectory(prefix="run-", dir=self.data) as path:
                run = _measure(command(Path(path)), Path(path), self.limit)
                if run.trouble:
                    return run
                runs.append(replace(run, value=value(Path(path))))
        return replace(min(runs, key=lambda run: run.seconds), peak=max(run.peak for run in runs))

    @contextmanager
    def table(
        self,
        title: str,
        *inputs: Path,
        measure: str = "",
        judge: Callable[[Any], float] | None = None,
    ) -> Iterator["Table"]:
        """A case. `inputs` go into the page cache; `judge` turns a value into `measure`."""
        print(f"\n### {title}\n")
        print(f"| contender | time | after imports | peak memory |{f' {measure} |' * bool(judge)}")
        print(f"| --- | ---: | ---: | ---: |{' ---: |' * bool(judge)}", flush=True)
        table = Table(replace(self, inputs=inputs), judge)
        yield table
        print("", *table.lines, sep="\n", flush=True)


@dataclass
class Table:
    bench: Bench
    judge: Callable[[Any], float] | None
    lines: list[str] = field(default_factory=list)

    def job(self, name: str, config: dict[str, Any], *arguments: Any, **options: Any) -> Run:
        """`Bench.job`, as a row of the table."""
        return self._row(name, self.bench.job(config, *arguments, **options))

    def call(self, name: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Run:
        """`Bench.call`, as a row of the table."""
        return self._row(name, self.bench.call(function, *arguments, **options))

    def target(
        self, text: str, figure: float, at_least: float = -math.inf, at_most: float = math.inf
    ) -> None:
        met = bool(at_least <= figure <= at_most)
        bound = f"at least {at_least:g}" if math.isfinite(at_least) else f"at most {at_most:g}"
        verdict = "met" if met else "**not measured**" if math.isnan(figure) else "**missed**"
        self.note(f"{text}: {figure:.3g} (target: {bound}), {verdict}")
        self.bench.verdicts.append(met)

    def faster(self, text: str, ours: Run, peers: Sequence[Run], at_least: float) -> None:
        """A target against the fastest of `peers`. One that was stopped counts its time limit."""
        fastest = min((run.seconds for run in peers if run.seconds > 0), default=math.nan)
        speedup = math.nan if ours.trouble else fastest / ours.seconds
        self.target(f"Times as fast as {text}", speedup, at_least)

    def within_budget(self, ours: Run) -> None:
        self.target("Peak memory, GB", ours.peak / 1e9, at_most=BUDGET / 1e9)

    def note(self, text: str) -> None:
        self.lines.append(f"- {text}")

    def _row(self, name: str, run: Run) -> Run:
        if run.trouble:
            print(f"| {name} | {run.trouble} | | |{' |' * bool(self.judge)}", flush=True)
            return run
        times = f"{run.seconds:.2f} s | {run.seconds - run.imports:.2f} s"
        row = f"| {name} | {times} | {run.peak / 1e9:.2f} GB |"
        if self.judge:
            run = replace(run, score=float(self.judge(run.value)))
            row += f" {run.score:.3g} |"
        print(row, flush=True)
        return run


def completed(config: dict[str, Any], output: Path) -> dict[str, Any]:
    return config | {
        "output": config.get("output", {}) | {"path": output},
        "compute": {"memory": f"{BUDGET // 10**6}MB"} | config.get("compute", {}),
    }


def read_through(path: Path) -> int:
    """Read a file, or every file in a folder, and count the bytes."""
    buffer, total = bytearray(1 << 22), 0
    for file in filter(Path.is_file, (path, *path.rglob("*"))):
        with file.open("rb", buffering=0) as stream:
            while count := stream.readinto(buffer):
                total += count
    return total


def _measure(arguments: list[str], folder: Path, limit: float) -> Run:
    os.sync()  # or this contender would share the disk with the last one's output
    meter = [sys.executable, "-S", str(_HERE / "meter.py"), str(folder / "meter")]
    with (folder / "log").open("w") as log:
        command = [*meter, sys.executable, "-X", "importtime", *arguments]
        process = subprocess.Popen(
            command, cwd=_HERE.parent, stdout=log, stderr=log, process_group=0
        )
    try:
        process.wait(limit)
    except subprocess.TimeoutExpired:
        return Run(seconds=limit, trouble=f"stopped at {limit:g} s")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    seconds, peak, status = map(float, (folder / "meter").read_text().split())
    said = (folder / "log").read_text(errors="replace")
    if status:
        said = _IMPORT.sub("", said).strip()
        print(said[-2000:], file=sys.stderr)
        last_line = said.rpartition("\n")[2][:80].replace("|", "/")
        return Run(trouble=f"failed with status {status:g}: {last_line}")
    return Run(seconds, peak, imports=sum(int(one or 0) for one in _IMPORT.findall(said)) / 1e6)


def _export(commit: str, folder: Path) -> None:
    archive = subprocess.check_output(["git", "archive", commit, "dimred_dask"], cwd=_HERE.parent)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    shutil.copy(folder / "dimred_dask" / "__main__.py", folder)


def _last_step(result: Any) -> dict[str, Any]:
    step = result[f"model/{max(map(int, result['model'].group_keys()))}"]
    return step.attrs["fitted"] | {name: array[...] for name, array in step.arrays()}
