"""Choose columns one by one, each for what it adds to those before it."""

import numpy as np

_TIE = 1e-4
_USED_UP = 1e-12


def greedy_columns(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` columns, and an orthonormal row for what each adds: a pivoted QR.

    The first column within 1e-4 of the best is taken, so that rounding settles no tie.
    """
    left = np.einsum("ij,ij->j", matrix, matrix)
    floor, basis = _USED_UP * left, np.empty((count, len(matrix)))
    chosen: list[int] = []
    while len(chosen) < count and left.any():
        best, known = int((left >= (1 - _TIE) * left.max()).argmax()), basis[: len(chosen)]
        new = matrix[:, best]
        for _ in range(2):
            new = new - (known @ new) @ known
        basis[len(chosen)] = new / np.linalg.norm(new)
        left -= (basis[len(chosen)] @ matrix) ** 2
        left[left <= floor] = 0
        chosen.append(best)
    return np.array(chosen, np.intp), basis[: len(chosen)]
