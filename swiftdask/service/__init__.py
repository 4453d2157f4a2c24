"""Fits that run beside a Dask scheduler and outlive their client."""
