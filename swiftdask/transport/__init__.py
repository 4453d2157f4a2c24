"""Optimal transport on fibres: the solvers, and distances."""
