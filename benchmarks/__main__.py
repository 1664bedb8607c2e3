"""Run dimred_dask and its peers in turn, as whole processes, and print Markdown tables."""

import argparse
import os
import pkgutil
import platform
import signal
import sys
import traceback
from importlib import import_module
from pathlib import Path

from benchmarks import suites
from benchmarks.harness import Bench
from dimred_dask.engine.resources import usable_cores, usable_memory


def main() -> int:
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    option = parser.add_argument
    option("suites", nargs="*", metavar="SUITE", help=f"{', '.join(names)} (default: all)")
    option("--scale", type=float, default=1.0, help="shrink or grow the inputs by this factor")
    option(
        "--data", type=Path, default=Path(__file__).parent / "data", help="where inputs are kept"
    )
    option("--limit", type=float, default=120.0, help="seconds for each contender (default: 120)")
    option("--repeats", type=int, default=3, help="a short run counts its best of this many")
    option("--seed", type=int, default=0, help="draws the cases of the matrix (default: 0)")
    given = parser.parse_args()
    if unknown := set(given.suites) - set(names):
        parser.error(f"there is no suite {', '.join(unknown)}; choose from {', '.join(names)}")

    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)  # where they are set, they halve the speed of BLAS
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # installed packages are compiled only once
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the contender is stopped
    bench = Bench(given.data.absolute(), given.scale, given.limit, given.repeats, given.seed)
    print(
        f"{usable_cores()} cores ({platform.machine()}), {usable_memory() / 1e9:.0f} GB, "
        f"Python {platform.python_version()}, scale {given.scale:g}. Times are of whole processes; "
        f"peak memory is that of the largest process."
    )
    if given.scale != 1:
        print("The targets are set for scale 1.")
    for name in given.suites or names:
        suite = import_module(f"{suites.__name__}.{name}")
        print(f"\n## {name}\n\n{suite.__doc__}", flush=True)
        try:
            suite.run(bench)
        except Exception as error:  # the other suites take long, and are still wanted
            traceback.print_exc()
            print(f"\n**The suite broke off:** {error!r}")
            bench.verdicts.append(False)
    print(f"\n{sum(bench.verdicts)} of {len(bench.verdicts)} targets met.")
    return int(not all(bench.verdicts))


if __name__ == "__main__":
    sys.exit(main())
