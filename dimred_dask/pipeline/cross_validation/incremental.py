"""Any learner with `partial_fit`, through dask-ml's `Incremental`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import stream
from dimred_dask.engine.execute.scratch import Folder
from dimred_dask.methods.families.supervised import is_labelled
from dimred_dask.numerics.blocks.arrays import to_host
from dimred_dask.numerics.blocks.keys import row_keys
from dimred_dask.pipeline.cross_validation.folds import Predictor
from dimred_dask.pipeline.cross_validation.learners import Learner, too_few_labels

_BATCH_BYTES = 16 << 20
_OWN_STREAM = 2 << 64


@dataclass(frozen=True)
class Streamed(Learner):
    """It sees each training row once, in a seeded random order, since files are often sorted."""

    estimator: Any
    seed: int

    def trained(self, scores: Dataset, candidates: Sequence[int]) -> list[Predictor]:
        from dask_ml.wrappers import Incremental

        models = [Incremental(self.estimator) for _ in candidates]
        for batch in self._shuffled(scores.where(is_labelled)):
            options = {} if scores.weights is None else {"sample_weight": batch["weight"].copy()}
            if self.classes is not None:
                options["classes"] = np.arange(len(self.classes))
            for model, count in zip(models, candidates, strict=True):
                model.partial_fit(batch["scores"][:, :count].copy(), batch["target"], **options)
        if not hasattr(models[0], "estimator_"):
            raise too_few_labels()
        pairs = zip(models, candidates, strict=True)
        return [partial(_predict, model.estimator_, count) for model, count in pairs]

    def _shuffled(self, scores: Dataset) -> Iterator[np.ndarray]:
        """The rows in the order of their keys: dealt to files by key, and each file then sorted."""
        target = np.float64 if self.classes is None else np.intp
        fields = [("key", np.float64), ("target", target), ("weight", np.float64)]
        row = np.dtype([*fields, ("scores", scores.dtype, (scores.shape[1],))])
        folder, count = Folder(), 1 + scores.shape[0] * row.itemsize // _BATCH_BYTES

        def deal(rows: np.ndarray) -> None:
            edges = rows["key"].searchsorted(np.arange(1, count) / count)
            for number, part in enumerate(np.split(rows, edges)):
                with (folder.path / str(number)).open("ab") as file:
                    file.write(part.tobytes())

        stream(scores, partial(self._sorted_rows, row), deal, title="shuffle scores")
        for number in range(count):
            if len(batch := np.fromfile(folder.path / str(number), row)):
                yield batch[np.argsort(batch["key"])]

    def _sorted_rows(self, row: np.dtype, block: Block) -> np.ndarray:
        rows = np.empty(len(block.rows), row)
        rows["key"] = row_keys(block.rows, self.seed + _OWN_STREAM)
        rows["target"], rows["scores"] = self.targets(block), to_host(block.values)
        rows["weight"] = 1.0 if block.weights is None else block.weights
        return rows[np.argsort(rows["key"])]


def _predict(estimator: Any, count: int, scores: np.ndarray) -> np.ndarray:
    return np.ravel(estimator.predict(scores[:, :count]))
