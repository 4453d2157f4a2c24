"""Starts, passes over blocks, updates, and the driver loop."""
