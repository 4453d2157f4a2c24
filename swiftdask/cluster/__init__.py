"""Dask: the cluster runner and out-of-core ingest."""
