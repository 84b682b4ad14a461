"""Runs tasks serially or on a Dask cluster."""
