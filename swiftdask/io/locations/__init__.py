"""Local paths and object-store URLs behind one small interface.

A location is only its URL. Credentials come from the environment of the process that uses it, so none
reaches a record or a task graph. Every failure is an ``OSError``.
"""

import os
import re
from typing import Any, TypeAlias

from swiftdask.io.locations.base import Entry, Location
from swiftdask.io.locations.buckets import SCHEMES
from swiftdask.io.locations.local import LocalLocation, local_path
from swiftdask.io.locations.remote import ObjectLocation

__all__ = ["Entry", "LocalLocation", "Location", "Url", "is_remote", "locate"]

Url: TypeAlias = str | os.PathLike[str] | Location


def is_remote(url: Any) -> bool:
    """Say whether `url` names a place that is not on this machine's file system."""
    return bool(re.match(r"(?i)(?!file://)[a-z][a-z0-9+]+://", str(url)))


def locate(url: Url) -> Location:
    """Return the location of a local path, a ``file:`` URL or an object-store URL.

    Examples
    --------
    >>> print(locate("s3://bucket/runs/") / "first.zarr")
    s3://bucket/runs/first.zarr
    """
    if isinstance(url, Location):
        return url
    text = os.fspath(url)
    if not text:
        raise ValueError("The path is empty.")
    if not is_remote(text):
        return LocalLocation(str(local_path(text).expanduser().absolute()))
    scheme, rest = text.split("://", 1)
    if re.search(r"^[^/]*:.*@|\?[\w-]+=", rest):
        raise ValueError(
            f"This {scheme} URL seems to hold credentials, which would be shown in logs and records. "
            "Leave them out, and set them in the environment of each process."
        )
    if scheme not in SCHEMES:
        raise ValueError(f"{scheme}:// URLs are not supported. Give a path, or an s3://, gs:// or az:// URL.")
    return ObjectLocation(text.rstrip("/"))
