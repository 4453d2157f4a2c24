"""Bytes as text, and text as it is compared."""

import codecs
import logging
import unicodedata
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from swiftdask.io.tables.files import File

logger = logging.getLogger(__name__)

# What Excel writes on Western systems. A few short labels cannot tell other code pages from these.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_BLOCK_BYTES = 2**20
_BLOCKS_SEARCHED = 64


def read_head(file: File, encoding: str | None = None) -> tuple[str, str]:
    """Return the first lines of a text file, and its encoding."""
    with file.open() as stream:
        head = sample = stream.read(_BLOCK_BYTES)
        for _ in range(0 if encoding else _BLOCKS_SEARCHED):
            if not sample.isascii() or not (block := stream.read(_BLOCK_BYTES)):
                break
            sample = head[:1024] + block
    try:
        name = codecs.lookup(encoding or _encoding_of(sample)).name
        text = codecs.getincrementaldecoder(name)("replace").decode(head).removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}. Give one such as utf-8 or cp1251.") from None
    if text.count("\0") > 8:
        raise ValueError(f"{file.name} is not text. Give it its format's suffix, such as .parquet or .gz.")
    if name == "cp1252" and encoding is None:
        logger.warning(
            "%s is not UTF-8, so it is read as cp1252. If labels look wrong, give encoding.", file.name
        )
    if len(head) == _BLOCK_BYTES:
        text = text[: max(text.rfind("\n"), text.rfind("\r")) + 1] or text
    return text, "utf-8" if name in ("ascii", "utf-8-sig") else name


def _encoding_of(sample: bytes) -> str:
    # chardet takes a short table, even in ASCII, for Windows-1252, which is hardly ever valid UTF-8.
    if b"\0" not in sample:
        with suppress(UnicodeError):
            codecs.getincrementaldecoder("utf-8")().decode(sample, final=len(sample) < _BLOCK_BYTES)
            return "utf-8"
    import chardet

    found = chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=len(sample) + 1)
    return found["encoding"] or "utf-8"


def tidied(cells: pa.Array) -> pa.Array:
    """Return text without differences that a spreadsheet hides.

    Those are outer, no-break and zero-width spaces, accents' coding, and the ``="007"`` that guards zeros.
    """
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pa.array([unicodedata.normalize("NFC", cell) for cell in cells.to_pylist()], cells.type)
        cells = pc.replace_substring_regex(pc.replace_substring(cells, "\u00a0", " "), "[\u200b\ufeff]", "")
    if pc.any(pc.starts_with(cells, '="'), min_count=0).as_py():
        cells = pc.replace_substring_regex(cells, '^="([^"]*)"$', r"\1")
    return pc.utf8_trim_whitespace(cells)
