"""Datasets, and the passes over them, which run as Dask graphs."""
