"""Passes that several methods need: samples, cached blocks, columns and Dask arrays."""
