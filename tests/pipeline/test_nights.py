"""Any housekeeping between nights, and any kill, leaves each row in the result once."""

import itertools
import os
import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from pyarrow import parquet

from dimred_dask import PCA, RunError, run, save
from dimred_dask.engine.runtime import using
from dimred_dask.pipeline.running import id_index, ties
from dimred_dask.store import rows
from dimred_dask.store.result import read_result
from dimred_dask.store.verify import verify
from tests import jobs
from tests.store.test_faults import Fault

TRAINING = jobs.rows(50, 4)
PICK, SIZE = st.integers(0, 99), st.integers(1, 12)
has_files = precondition(lambda self: self.files)


class Nights(RuleBasedStateMachine):
    """A row is a number. `held` has the values that the result should hold for each."""

    model, ids = None, None

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.files, self.values, self.held, self.seen = {}, [], {}, {}
        self.clock, self.random = itertools.count(1), np.random.default_rng(1)
        given = {"path": self.folder / "in", "ids": self.ids and "id"}
        output = {"if_exists": "append", "on_change": "update" if self.ids else "error"}
        self.job = jobs.job(given, self.folder / "out", model=self.model, **output)
        (self.folder / "in").mkdir()

    def teardown(self):
        try:
            self.night()
        finally:
            shutil.rmtree(self.folder)

    def fresh(self, count):
        self.values += list(jobs.rows(count, 4, seed=len(self.values) + 1))
        return list(range(len(self.values) - count, len(self.values)))

    def write(self, numbers, name=None):
        name = name or f"{self.random.integers(1000)}-{next(self.clock)}.parquet"
        columns = dict(zip("abcd", np.array([self.values[n] for n in numbers]).T, strict=True))
        columns |= {"id": [self.ids(n) for n in numbers]} if self.ids else {}
        parquet.write_table(pa.table(columns), self.folder / "in" / name)
        os.utime(self.folder / "in" / name, (0, next(self.clock)))
        self.files[name] = numbers

    def pick(self, number):
        return sorted(self.files)[number % len(self.files)]

    def remove(self, name):
        os.remove(self.folder / "in" / name)
        return self.files.pop(name)

    def may_stay(self, name):
        """Without ids, rows are told only in a file that a night has seen, and while rare."""
        copies = Counter(number for own in self.files.values() for number in own)
        is_rare = max(copies[number] for number in self.files[name]) < 3
        return self.ids or (self.seen.get(name) == self.files[name] and is_rare)

    @initialize(size=SIZE)
    def start(self, size):
        self.add(size)

    @rule(size=SIZE)
    def add(self, size):
        self.write(self.fresh(size))

    @has_files
    @rule(file=PICK, size=st.integers(0, 12))
    def touch_or_grow(self, file, size):
        self.write(self.files[name := self.pick(file)] + self.fresh(size), name)

    @has_files
    @rule(file=PICK, keep=st.booleans())
    def rename_or_copy(self, file, keep):
        name = self.pick(file)
        self.write(self.files[name] if keep and self.may_stay(name) else self.remove(name))

    @has_files
    @rule(files=st.lists(PICK, min_size=2, max_size=4), keep=st.booleans(), shuffle=st.booleans())
    def compact(self, files, keep, shuffle):
        names = list(dict.fromkeys(map(self.pick, files)))
        parts = (self.files[n] if keep and self.may_stay(n) else self.remove(n) for n in names)
        numbers = [number for part in parts for number in part]
        self.write(self.random.permutation(numbers).tolist() if shuffle and self.ids else numbers)

    @has_files
    @rule(file=PICK)
    def expire(self, file):
        self.remove(self.pick(file))

    @precondition(lambda self: self.ids)
    @rule(row=PICK)
    def correct(self, row):
        row %= len(self.values)
        self.values[row] = self.values[row] + 1
        for name in [name for name, own in self.files.items() if row in own] or [None]:
            self.write(self.files.get(name, [row]), name)

    @rule()
    def night(self):
        if self.files or self.held:
            run(self.job)
            assert self.holds(self.after())
            verify(result := read_result(self.folder / "out"))
            assert set(jobs.files_in(self.folder / "out")) == result.files
            assert run(self.job).action == "nothing"
            self.held, self.seen = self.after(), dict(self.files)

    @has_files
    @rule(write=st.integers(0, 40))
    def killed_night(self, write):
        with pytest.MonkeyPatch.context() as patch, using(checkpoint_seconds=0), suppress(RunError):
            Fault(patch, write, fatal=True)
            run(self.job)
        if self.holds(self.after()):
            self.held = self.after()
        assert self.holds(self.held)

    def after(self):
        return self.held | {n: self.values[n] for own in self.files.values() for n in own}

    def holds(self, expected):
        if not (self.folder / "out").exists():
            return not expected
        scores = jobs.stored(self.folder / "out")
        if len(scores) != len(expected):
            return False
        wanted = jobs.svd_scores(TRAINING, 3, np.array([*expected.values()]))
        ours, theirs = np.argsort(scores[:, 0]), np.argsort(wanted[:, 0])
        if self.ids:
            ids = np.array([self.ids(n) for n in expected])[theirs]
            if jobs.stored(self.folder / "out", "ids")[ours].tolist() != ids.tolist():
                return False
        return np.allclose(scores[ours], wanted[theirs], rtol=0, atol=1e-9)


@pytest.mark.parametrize("ids", [None, int, "row {}".format], ids=["none", "numbers", "text"])
def test_the_result_holds_each_row_once(ids, tmp_path, monkeypatch):
    """Set NIGHTS for a longer search. A failure is not shrunk, which would take minutes."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(rows, "USUAL_CHUNK", 400)
    for module in (ties, id_index):
        monkeypatch.setattr(module, "BATCH_ROWS", 16)
    for name, size in (("_GROUP_ROWS", 4), ("_CHUNK_ROWS", 16), ("_RUN_ROWS", 32)):
        monkeypatch.setattr(id_index, name, size)
    save(PCA(3).fit(TRAINING), tmp_path / "model")
    machine = type("Nights", (Nights,), {"model": tmp_path / "model", "ids": staticmethod(ids)})
    search = settings(
        max_examples=int(os.environ.get("NIGHTS", 4)),
        stateful_step_count=20,
        phases=[Phase.generate],
    )
    run_state_machine_as_test(machine, settings=search)
