"""Random numbers that belong to rows, from which samples and folds are drawn."""

import numpy as np


def row_keys(rows: np.ndarray, seed: int) -> np.ndarray:
    """A uniform number in [0, 1) for each row number, whatever the chunking (SplitMix64)."""
    offset = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    bits = rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + offset
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
