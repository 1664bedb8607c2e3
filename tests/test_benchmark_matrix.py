"""The matrix covers its ranges, and ranks against the right peer."""

import numpy as np

from benchmarks.harness import Run
from benchmarks.suites.matrix.draws import DTYPES, STORES, drawn
from benchmarks.suites.matrix.methods import METHODS
from benchmarks.suites.matrix.ranking import Case
from dimred_dask.methods import CLASS_NAMES


def test_every_method_is_timed():
    assert set(METHODS) == set(CLASS_NAMES)


def test_a_few_draws_cover_every_kind_and_both_ends():
    draws = drawn(np.random.default_rng(3), 8, (1e7, 1e8))
    assert {draw.dtype for draw in draws} == set(DTYPES)
    assert {draw.store for draw in draws} == set(STORES)
    widths = sorted(draw.features for draw in draws)
    assert 8 <= widths[0] < 18 and 1800 < widths[-1] <= 4096


def test_the_best_peer_is_the_fastest_accurate_one():
    peers = {"rough": Run(1, score=0.1), "right": Run(3, score=1e-6), "broken": Run(trouble="no")}
    won = Case("", "", Run(2), peers)
    assert won.best == ("right", 3) and not won.lost
    assert Case("", "", Run(4), peers).lost and not Case("", "", Run(4), peers, allowed=5).lost
    assert Case("", "", Run(trouble="no"), {}).lost
