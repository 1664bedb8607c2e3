"""A job's input as files: what they are now, and whether they are still that."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from dimred_dask.engine.dataset import Dataset
from dimred_dask.errors import InputError, RunError
from dimred_dask.methods.base import Method
from dimred_dask.sources import Preparation, open_dataset
from dimred_dask.sources.files import EXAMPLE, digest, list_files, members
from dimred_dask.sources.options import Elsewhere, InputOptions
from dimred_dask.sources.parts import ROLES
from dimred_dask.store.locations import Entry, Location, locate
from dimred_dask.store.secrets import redact

_CHUNK = re.compile(r"(|.*?/)(?:c[./])?(\d+)(?:[./]\d+)*")


@dataclass(frozen=True)
class Inputs:
    options: InputOptions
    files: list[Entry]
    side_files: list[Entry]
    """Those that ids, labels and the like come from."""

    @classmethod
    def listed(cls, options: InputOptions, may_vanish: Collection[str] = ()) -> "Inputs":
        """A path that finds nothing is an error, unless it once found a file in `may_vanish`."""
        paths, files = [], []
        for path in _paths(options):
            try:
                files += list_files(path, options.storage_options)
                paths.append(path)
            except InputError as error:
                place = locate(path, options.storage_options)
                if type(error) is not InputError or not _covers(place, may_vanish):
                    raise
        sides = options.paths[len(_paths(options)) :]
        present = options.model_copy(update={"path": paths})
        return cls(present, files, list_files(sides, options.storage_options))

    @property
    def has_rows_elsewhere(self) -> bool:
        return any(isinstance(getattr(self.options, role), Elsewhere) for role in ROLES)

    def open(
        self, model: Method | None, files: list[Entry] | None = None, metadata_only: bool = False
    ) -> Dataset:
        """The rows of `files` (default all), conformed to a model's first step if there is one."""
        given = self.options.model_dump(exclude_none=True)
        if files is not None:
            given["path"] = [file.name for file in files]
        data = open_dataset(**given, preparation=_preparation(model), metadata_only=metadata_only)
        opened = [file.name for file in data.provenance.files]
        if opened != [file.name for file in files or self.files]:
            raise RunError("Files of the input came or went while it was being opened. Run again.")
        return data

    def check_unchanged(self, used: Iterable[Entry]) -> None:
        """A result must not claim to be of files that changed while it was being made."""
        now = Inputs.listed(self.options, [redact(file.name) for file in self.files])
        present = {*now.files, *now.side_files}
        for file in (*used, *self.side_files):
            if file not in present:
                raise RunError(f"{file.name} changed while the job was reading it. Run again.")

    def record(self, file: Entry, start: int, stop: int) -> dict[str, Any]:
        """A file's entry in a result's `sources`."""
        entry = {**file._asdict(), "name": redact(file.name), "rows": [start, stop]}
        if (chunks := self._zarr_files(file)) is not None:
            last: dict[str, int] = {}
            for match in filter(None, (_CHUNK.fullmatch(chunk.name) for chunk in chunks)):
                last[match[1]] = max(int(match[2]), last.get(match[1], 0))
            entry["settled"] = {"before": last, "stamp": _stamp_before(chunks, last)}
        return entry

    def has_only_grown(self, file: Entry, recorded: dict[str, Any]) -> bool:
        """Whether a Zarr store's chunks are untouched, but for each array's last row of them."""
        settled = recorded.get("settled")
        chunks = self._zarr_files(file) if settled else None
        return bool(
            chunks and settled and _stamp_before(chunks, settled["before"]) == settled["stamp"]
        )

    def _zarr_files(self, file: Entry) -> list[Entry] | None:
        is_store = re.fullmatch("[0-9a-f]{32}", file.stamp) and not file.name.startswith("http")
        store = locate(file.name, self.options.storage_options)
        return members(store) if is_store and store.stat() is None else None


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
    patterns = [text.rstrip("/").split("/") for text in {redact(str(place)), place.canonical}]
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
    plain = Preparation(model.n_features_in_, model.state.get("feature_names_in_"))
    kept = model.state.get("preparation_") or plain
    return kept if kept.fill is not None else replace(kept, fill=model.state.get("mean_"))


def _stamp_before(files: list[Entry], last: dict[str, int]) -> str:
    def is_settled(name: str) -> bool:
        match = _CHUNK.fullmatch(name)
        return match is not None and int(match[2]) < last.get(match[1], 0)

    return digest(file for file in files if is_settled(file.name))
