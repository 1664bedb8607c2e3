"""A finished result as an xarray dataset, a Parquet file or text."""
