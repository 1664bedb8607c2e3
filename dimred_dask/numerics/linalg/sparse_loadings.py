"""L1-sparse loadings V that minimise ½‖X − UᵀV‖² + alpha·‖V‖₁, with no row of U longer than 1.

The minimum depends on X only through XᵀX, so any factor of the scatter may stand in for the rows.
"""

from dataclasses import dataclass

import numpy as np

_RESEEDING_STEPS = 20


@dataclass(frozen=True)
class SparseFit:
    loadings: np.ndarray
    objective: float
    iterations: int
    converged: bool


def sparse_loadings(
    factor: np.ndarray, count: int, alpha: float, max_iter: int, tol: float
) -> SparseFit:
    """Block coordinate descent from the first `count` principal axes, with momentum.

    The rows of `factor` are orthogonal, longest first. A step that momentum spoils is taken back,
    so the objective never rises.
    """
    total = float(np.vdot(factor, factor))
    start = np.eye(count, len(factor))
    now = before = start, start @ factor
    objective, run = np.inf, 0
    for iteration in range(1, max_iter + 1):
        push = run / (run + 3)
        atoms, loadings = (new + push * (new - old) for new, old in zip(now, before, strict=True))
        explained = _sweep(factor, atoms, loadings, alpha)
        reached = total / 2 - explained + alpha * float(np.abs(loadings).sum())
        if reached > objective and run:
            run = 0
            continue
        gain, objective = objective - reached, reached
        before, now, run = now, (atoms, loadings), run + 1
        if iteration <= _RESEEDING_STEPS and _reseeded(factor, atoms, loadings, alpha):
            run = 0
        elif gain <= tol * objective + 1e-15 * total:
            return SparseFit(loadings, max(objective, 0.0), iteration, True)
    return SparseFit(now[1], max(objective, 0.0), max_iter, False)


def _sweep(factor: np.ndarray, atoms: np.ndarray, loadings: np.ndarray, alpha: float) -> float:
    """Improve each row of U and then of V, in place. Return by how much they lower ½‖X‖²."""
    overlaps, targets = loadings @ loadings.T, loadings @ factor.T
    for row, atom in enumerate(atoms):
        if overlaps[row, row] > 0:
            atom += (targets[row] - overlaps[row] @ atoms) / overlaps[row, row]
        atom /= np.sqrt(atom @ atom) or 1.0  # at a minimum with alpha > 0 the bound is met
    overlaps, targets = atoms @ atoms.T, atoms @ factor
    for row, loading in enumerate(loadings):
        loading += targets[row] - overlaps[row] @ loadings
        loading -= np.minimum(np.maximum(loading, -alpha), alpha)
    return float(np.vdot(targets, loadings) - np.vdot(overlaps @ loadings, loadings) / 2)


def _reseeded(factor: np.ndarray, atoms: np.ndarray, loadings: np.ndarray, alpha: float) -> bool:
    """Restart atoms with no loading at the worst-explained features; say if any moved."""
    idle = np.flatnonzero(~loadings.any(axis=1))
    if not len(idle):
        return False
    left = factor - atoms.T @ loadings
    lengths = np.linalg.norm(left, axis=0)
    worst = np.argsort(-lengths, kind="stable")[: len(idle)]
    worst = worst[lengths[worst] > alpha * (1 + 1e-6)]
    atoms[idle[: len(worst)]] = (left[:, worst] / lengths[worst]).T
    return bool(len(worst))
