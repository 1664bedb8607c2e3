"""A job's input as files: what they are now, and whether they are still that."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from pydantic import BaseModel

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.errors import InputError, RunError
from dimred_dask.methods.base import Method
from dimred_dask.sources import Preparation
from dimred_dask.sources.files import EXAMPLE, Source, below, digest, distinct, find
from dimred_dask.sources.opening import open_requested
from dimred_dask.sources.options import Elsewhere, InputOptions
from dimred_dask.sources.parts import Request
from dimred_dask.sources.reading import TEXT_SUFFIXES
from dimred_dask.store import result
from dimred_dask.store.locations import Entry, Location, locate
from dimred_dask.store.migrations import identifying
from dimred_dask.store.overlap import Training
from dimred_dask.store.secrets import redact, redacted

FREE_KEYS = ("path", "storage_options", "allow")
"""They are no part of what a job is."""
_CHUNK = re.compile(r"(?:c[./])?(\d+)(?:[./]\d+)*")


@dataclass(frozen=True)
class Inputs:
    options: InputOptions
    files: list[Entry]
    side_files: list[Entry]
    """Those that ids, labels and the like come from."""
    sources: dict[str, Source]
    """By name. Only `check_unchanged` lists the input again."""
    side_sources: dict[str, list[Source]]
    """By the path that found them."""
    distances: bool = False
    """The first step takes a table of distances."""
    paths: tuple[str, ...] = ()
    """As they may be stored, and with those that have found files before but find none now."""

    @classmethod
    def listed(cls, options: InputOptions, may_vanish: Collection[str] = ()) -> "Inputs":
        """A path that finds nothing is an error, unless it once found a file in `may_vanish`."""
        paths, found = [], []
        for path in _paths(options):
            try:
                found += find(path, options.storage_options)
                paths.append(path)
            except InputError as error:
                place = locate(path, options.storage_options)
                if type(error) is not InputError or not _covers(place, may_vanish):
                    raise
        side_paths = options.paths[len(_paths(options)) :]
        sides = {path: find(path, options.storage_options) for path in dict.fromkeys(side_paths)}
        examples = [Entry(path, 0, "") for path in paths if path.startswith(EXAMPLE)]
        return cls(
            options.model_copy(update={"path": paths}),
            examples + [source.stamped() for source in distinct(found)],
            [source.stamped() for path in side_paths for source in sides[path]],
            {str(source): source for source in found},
            sides,
            paths=tuple(map(redact, _paths(options))),
        )

    def open(
        self,
        model: Method | None,
        files: list[Entry] | None = None,
        metadata_only: bool = False,
        stored_as_text: tuple[str, ...] = (),
    ) -> Dataset:
        """The rows of `files` (default all), conformed to a model's first step if there is one."""
        request = Request(
            self.options,
            _preparation(model),
            metadata_only,
            self.side_sources,
            distances=self.distances,
            stored_as_text=stored_as_text,
        )
        names = (file.name for file in files or self.files)
        return open_requested(request, [self.sources[n] for n in names if n in self.sources])

    def check_unchanged(self, used: Iterable[Entry]) -> None:
        """A result must not claim to be of files that changed while it was being made."""
        now = Inputs.listed(self.options, [redact(file.name) for file in self.files])
        present = {*now.files, *now.side_files}
        for file in (*used, *self.side_files):
            if file not in present:
                raise RunError(f"{file.name} changed while the job was reading it. Run again.")

    def digest(self, without: str = "") -> str:
        """Of the keys that bear on the result, paths aside."""
        keys = {
            key: {"elsewhere": value.variable} if isinstance(value, Elsewhere) else value
            for key, value in self.options
            if value is not None and key not in (*FREE_KEYS, without)
        }
        if csv := self.options.csv:
            keys["csv"] = " ".join(f"{k}={v!r}" for k, v in section_keys("csv", csv).items())
        return result.digest(keys)

    @property
    def range(self) -> dict[str, list[Any]]:
        return {str(axis): list(ends) for axis, ends in (self.options.range or {}).items()}

    @property
    def side_stamp(self) -> str:
        return result.digest(redacted(self.side_files))

    @property
    def summary(self) -> dict[str, Any]:
        """What a result's record keeps, for the next append."""
        return {
            "reading": self.digest(without="range"),
            "side_files": self.side_stamp,
            "paths": list(self.paths),
        }

    def array_name(self, data: Dataset) -> str:
        return self.options.variable or data.preparation.options.get("variable") or ""

    def is_mid_line(self, file: Entry, size: int) -> bool | None:
        """Whether the first `size` bytes of plain text end within a line. None for other files."""
        source = self.sources.get(file.name)
        if (
            source is None
            or not size
            or source.location.name.lower().split(".")[-1] not in TEXT_SUFFIXES
        ):
            return None
        tail = source.location.read(max(0, size - 2), size) or b""
        return not tail.rstrip(b"\0").endswith((b"\n", b"\r"))  # UTF-16 has a zero byte after it

    def record(
        self, file: Entry, start: int, stop: int, data: Dataset | None = None
    ) -> dict[str, Any]:
        """The entry in a result's `sources` of a file that `data` was read from."""
        entry = {**file._asdict(), "name": redact(file.name), "rows": [start, stop]}
        if self.range:
            entry["range"] = self.range
        elif data is not None and not data.provenance.absent_chunks:
            chunks = self._chunks(file, array := self.array_name(data))
            if last := max((index for index, _ in chunks), default=0):
                entry["settled"] = {"array": array, "before": last, "stamp": _stamp(chunks, last)}
        return entry

    def training(self, data: Dataset) -> Training:
        """What a model that is fitted to `data` keeps of where its rows came from."""
        files = (file for file in data.provenance.files if file.stop > file.start)
        return {
            "variable": self.array_name(data) or None,
            "range": self.range,
            "files": [redact(file.name) for file in files],
        }

    def untouched_share(self, file: Entry, recorded: dict[str, Any]) -> float:
        """A share of a Zarr's recorded rows, from the first on, whose chunks were not rewritten.

        Adding rows rewrites the last row of chunks, which is therefore no part of the stamp.
        """
        if (settled := recorded.get("settled")) is None:
            return 0
        last = settled["before"]
        is_same = _stamp(self._chunks(file, settled["array"]), last) == settled["stamp"]
        return last / (last + 1) if is_same else 0

    def _chunks(self, file: Entry, array: str) -> list[tuple[int, Entry]]:
        """The chunks of an array in a Zarr store, each with its index along the first axis."""
        source = self.sources.get(file.name)
        members = below(source.members, array) if source else ()
        found = ((_CHUNK.fullmatch(one.name), one) for one in members)
        return [(int(match[1]), chunk) for match, chunk in found if match]


def section_keys(name: str, section: BaseModel) -> dict[str, Any]:
    defaults = {key: field.default for key, field in type(section).model_fields.items()}
    return identifying(name, section.model_dump(), defaults)


def check_apart(output: Location, options: InputOptions, model: Location | None) -> None:
    """Refuse an output that is, holds or lies in something that the job reads."""
    places = [
        locate(p, options.storage_options) for p in options.paths if not p.startswith(EXAMPLE)
    ]
    for role, place in [*(("input", place) for place in places), ("model", model)]:
        if place is not None and (output.holds(place) or _covers(place, [output.canonical])):
            raise InputError(
                f"output.path ({output}) is, holds or lies in the {role} ({place}), "
                "so nothing was written. Choose an output.path apart from it."
            )


def _paths(options: InputOptions) -> list[str]:
    return [options.path] if isinstance(options.path, str) else list(options.path)


def _covers(place: Location, names: Iterable[str]) -> bool:
    """Whether a path or glob takes in any of `names`."""
    stored = redact(str(place)).replace("***", "[*][*][*]")  # a hidden word is no wildcard
    patterns = [text.rstrip("/").split("/") for text in {stored, place.canonical}]
    return any(_fits(pattern, name.split("/")) for name in names for pattern in patterns)


def _fits(pattern: list[str], parts: list[str]) -> bool:
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _fits(pattern[1:], parts) or _fits(pattern, parts[1:])
    same = pattern[0] == parts[0] or fnmatchcase(parts[0], pattern[0])
    return same and _fits(pattern[1:], parts[1:])


def _preparation(model: Method | None) -> Preparation | None:
    if model is None:
        return None
    kept = model.known_preparation()
    return kept if kept.fill is not None else replace(kept, fill=model.state.get("mean_"))


def _stamp(chunks: list[tuple[int, Entry]], before: int) -> str:
    return digest(chunk for index, chunk in chunks if index < before)
