"""Dask clusters: starting or joining one, and knowing its workers."""
