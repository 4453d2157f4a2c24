"""Scores, rank selection, plots and the report."""
