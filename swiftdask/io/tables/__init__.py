"""The reader of event tables."""
