"""A pass as a Dask graph, run within the memory budget."""
