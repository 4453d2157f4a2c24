"""What tensors that earlier releases read need, in order that new data are read as theirs were."""

from collections.abc import Mapping
from typing import Any


def current_options(read: Mapping[str, Any]) -> dict[str, Any]:
    """Return a tensor's ``attrs["read"]`` with the rules that its release took for granted as options.

    Up to format 3, time was the last mode, a period counted whole if a span touched it, and times were
    taken as they were written. A window filtered only the tables of a join that had the mode of time. Every
    other column of a wide table held values, and empty cells and columns that a file lacked were zeros.
    """
    if not read or "whole_periods" in read:
        return dict(read)
    return {
        **read,
        "along": read.get("along") or read["modes"][-1],
        "whole_periods": True,
        "literal_times": True,
        "undated": True,
        "empty_as_zero": bool(read.get("wide") and read.get("skip_empty_values")),
        "absent_as_zero": True,
        "annotations": [],
    }
