"""Checksummed Zarr archives, and the tensor store."""
