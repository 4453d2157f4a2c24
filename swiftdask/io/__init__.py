"""Data in and out: tables, tensor files, other libraries' objects, and Zarr."""
