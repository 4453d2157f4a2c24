"""What tensor stores of earlier format versions need in order to be read as today's are.

Version 3 has one exposure for all its segments, without the tables from which that was read.

Versions 1 and 2 have no segments and no exposure. They hold blocks for every mode, the first included. Each
mode's blocks are cut at other samples, and their records do not say at which.
"""

from swiftdask.io.stores.archive import Archive
from swiftdask.io.stores.encoding import Json, encode


def current_contents(archive: Archive) -> Json:
    """Return the contents of a store's manifest in the form that the current version gives them."""
    contents = archive.contents
    if archive.version >= 4:
        return contents
    shape, exposure = contents["shape"], contents.get("exposure")
    whole = {"shape": shape, "positions": encode([range(size) for size in shape[1:]], "positions")}
    contents = contents | {"exposures": [whole | {"start": 0, "value": [exposure, []]}] if exposure else []}
    if archive.version < 3:
        blocks = [record | {"samples": None} for records in contents["blocks"] for record in records]
        contents["segments"] = [whole | {"blocks": blocks}]
    return contents


def is_cut_by_mode(archive: Archive) -> bool:
    """Say whether each mode, the first included, has blocks of its own that form no partitions."""
    return archive.version < 3
