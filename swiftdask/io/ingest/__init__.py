"""Out-of-core ingest: tables and tensor files of any size as a tensor store.

1. `parsing` reads each file once, stages its rows in parts, and merges the parts' labels.
2. `runs` numbers each part's labels, and sorts it into a run of distinct entries.
3. `shuffle` deals the runs out by ranges of fibres, adds up repeats, and writes each range's blocks.
"""

from swiftdask.io.ingest.pipeline import ingest

__all__ = ["ingest"]
