"""Kernels, their landmarks and the Nyström features."""
