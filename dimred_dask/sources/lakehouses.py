"""Delta Lake, Iceberg and Hudi tables, whose folders hold deleted rows beside the live ones."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from dimred_dask.errors import InputError, SetupError
from dimred_dask.store.locations import Location

_LOGS = {
    "_delta_log": ("a Delta Lake", re.compile(r".*\.(json|parquet)")),
    ".hoodie": ("a Hudi", re.compile(r"hoodie\.properties")),
    "metadata": ("an Iceberg", re.compile(r".*\.metadata\.json(\.gz)?")),
}
"""By the folder of a table's log: the format, and the name of a file in that folder."""


class LakehouseError(InputError):
    """Unlike a path that finds nothing, an append may not pass over this."""


def refuse_lakehouse(root: Location, files: Iterable[Location], listing: Iterable[str]) -> None:
    """`files` were found below `root`, where an object store has listed the names in `listing`."""
    folders = {str(file.parent): file.parent for file in files if file.name.endswith(".parquet")}
    above = {str(one): one for folder in folders.values() for one in _upwards(folder)}
    if above and root.remote:  # each look is a request, so look only where a log is likely
        likely = set(map(str, (root, *_with_logs(root, listing), *_partitioned_above(root))))
        above = {name: folder for name, folder in above.items() if name in likely}
    for folder in above.values():
        for log, (kind, pattern) in _LOGS.items():
            if any(map(pattern.fullmatch, _children(folder / log))):
                raise LakehouseError(
                    f"{folder} is {kind} table, and only its log tells live rows from deleted "
                    "ones. Export it to plain Parquet, and give that as input.path."
                )


def _upwards(folder: Location) -> Iterator[Location]:
    yield folder
    while str(folder.parent) != str(folder):
        yield (folder := folder.parent)


def _with_logs(root: Location, listing: Iterable[str]) -> Iterator[Location]:
    for folder in {name.rpartition("/")[0] for name in listing}:
        table, _, last = folder.rpartition("/")
        if last in _LOGS:
            yield root / table if table else root


def _partitioned_above(folder: Location) -> Iterator[Location]:
    while "=" in folder.name or folder.name == "data":
        yield (folder := folder.parent)


def _children(folder: Location) -> Sequence[str]:
    with suppress(PermissionError, SetupError):  # access may end at the input's folder
        return folder.children()
    return ()
