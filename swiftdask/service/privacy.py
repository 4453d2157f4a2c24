"""What a job may say in its record and its log, which every user of a scheduler can read.

Samples are often people, and any message may quote their labels or their values. So a message is never
copied and then cleaned. It is rebuilt of parts that are known to be safe: the wording that stands in
swiftdask's own source, and names that the job's description makes public. All else is withheld.
"""

import ast
import functools
import logging
import os
import re
import traceback
import warnings
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from swiftdask.estimators.plan import Plan
from swiftdask.io.locations import Location
from swiftdask.service.records import LOG_TIME
from swiftdask.tensor.base import Tensor

WITHHELD = "<withheld>"

# These never look at a label or a value. Their errors name locations, sizes and versions, and are kept whole.
_MODULES_WITHOUT_DATA = (
    "swiftdask.estimators.plan",
    "swiftdask.io.locations",
    "swiftdask.io.stores.archive",
    "swiftdask.io.stores.arrays",
    "swiftdask.service.versions",
)
# The log gives counts and objectives as numbers, and labels only as text. The others print sizes and places.
_PUBLIC_ARGUMENTS = (Real, Location, Plan, Tensor)
_PUNCTUATION = " .,:;'\"()"
# Shorter wording could match a part of a label by chance.
_LEAST_PHRASE_LETTERS = 8


class PrivateFormatter(logging.Formatter):
    """Words a job's log lines, errors and warnings with nothing of its samples.

    Attributes
    ----------
    public
        The names that may be shown, such as those of modes and parameters.
    """

    def __init__(self) -> None:
        super().__init__(datefmt=LOG_TIME)
        self.public: set[str] = set()

    def text(self, message: str) -> str:
        """Return the parts of a message that are swiftdask's own wording or are public names.

        >>> PrivateFormatter().text("There is no patient 'P17'. Give labels that the data has.")
        'There is no <withheld> <withheld>. Give labels that the data has.'
        """
        if message.strip(_PUNCTUATION) in {"", *self.public} or (message.islower() and message in _words()):
            return message
        for pieces in _phrases():
            if gaps := _gaps_around(pieces, message):
                counts = _literals()[pieces]
                first, *others = (
                    self._count(gap) if at in counts else self.text(gap) for at, gap in enumerate(gaps)
                )
                return first + "".join(piece + gap for piece, gap in zip(pieces, others, strict=True))
        return WITHHELD

    def _count(self, gap: str) -> str:
        """Return a field that the source fills with a count. Other wording may come before the first."""
        found = re.fullmatch(r"(.*[.:] |)(\d[\d,]*)", gap)
        return self.text(found[1]) + found[2] if found else self.text(gap)

    def error(self, error: BaseException) -> str:
        """Return an error's class, and as much of its text as is safe."""
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        origin = frames[-1].f_globals.get("__name__", "") if frames else ""
        if isinstance(error, MemoryError) or origin.startswith(_MODULES_WITHOUT_DATA):
            said = str(error)
        elif isinstance(error, OSError) and isinstance(error.errno, int):
            said = os.strerror(error.errno)
        else:
            said = self.text(str(error))
        return f"{type(error).__name__}: {said}"

    def warning(self, warning: warnings.WarningMessage) -> str:
        """Return as much of a warning's text as is safe."""
        message = str(warning.message)
        return message if warning.category is ConvergenceWarning else self.text(message)

    def format(self, record: logging.LogRecord) -> str:
        """Return a line of the log, followed by the frames of any error. Those show code, and no data."""
        line = f"{self.formatTime(record, self.datefmt)} {self._message(record)}"
        if record.exc_info and (error := record.exc_info[1]):
            frames = "".join(traceback.format_tb(error.__traceback__))
            line += f"\nTraceback (most recent call last):\n{frames}{self.error(error)}"
        return line

    def _message(self, record: logging.LogRecord) -> str:
        if not record.name.startswith("swiftdask."):
            return f"{record.levelname} from {record.name}, line {record.lineno}: {WITHHELD}"
        template = str(record.msg)
        if (template,) not in _literals() or not isinstance(record.args, tuple):
            return self.text(record.getMessage())
        return template % tuple(map(self._argument, record.args)) if record.args else template

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, BaseException):
            return self.error(argument)
        return argument if isinstance(argument, _PUBLIC_ARGUMENTS) else self.text(str(argument))


def _gaps_around(pieces: Sequence[str], message: str) -> list[str] | None:
    """Return what lies before, between and after some pieces of a message, if it has them in that order."""
    gaps = []
    for piece in pieces:
        gap, found, message = message.partition(piece)
        if not found:
            return None
        gaps.append(gap)
    return [*gaps, message]


@functools.cache
def _literals() -> dict[tuple[str, ...], set[int]]:
    """Return every string in swiftdask's source, with the places of its fields that always hold counts.

    An f-string is the pieces that lie between its fields, and a field's place counts those before it.
    """
    found: dict[tuple[str, ...], set[int]] = {}
    for path in Path(__file__).parents[1].rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            pieces: list[str] = []
            is_count: dict[int, bool] = {}
            for part in parts:
                if isinstance(part, ast.FormattedValue):
                    is_count[len(pieces)] = len(pieces) not in is_count and _is_count(part)
                elif isinstance(part, ast.Constant) and part.value and isinstance(part.value, str):
                    pieces.append(part.value)
            counts = {place for place in is_count if is_count[place]}
            found[*pieces] = found.get((*pieces,), counts) & counts
    return found


def _is_count(field: ast.FormattedValue) -> bool:
    """Say whether a field is a length, or is written with marks for thousands, as no label or value is."""
    return re.fullmatch(r"\{(len\([\w.]+\)|.*:,)\}", ast.unparse(field)) is not None


@functools.cache
def _phrases() -> list[tuple[str, ...]]:
    """Return the strings of several words, the longest first."""
    texts = {pieces: "".join(pieces) for pieces in _literals()}
    phrases = [
        pieces
        for pieces, text in texts.items()
        if " " in text and sum(map(str.isalpha, text)) >= _LEAST_PHRASE_LETTERS
    ]
    return sorted(phrases, key=lambda pieces: (-len(texts[pieces]), pieces))


@functools.cache
def _words() -> frozenset[str]:
    return frozenset(pieces[0] for pieces in _literals() if len(pieces) == 1 and pieces[0].isalpha())
