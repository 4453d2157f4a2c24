"""Zarr: tensor stores, checkpoints and models."""
