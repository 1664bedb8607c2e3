"""The small solves: eigenpairs, discriminants, rotations and sparse loadings."""
