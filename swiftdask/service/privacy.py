"""Keeps labels out of a job's record and log, which every user of a scheduler can read.

Samples are often people, and other modes and tables may share their labels. swiftdask's own messages put
every label in quotes, so quoted text is withheld. Other libraries follow no such rule, so the text of their
errors is withheld whole.
"""

import logging
import re
import traceback
from typing import Any

# Neither an apostrophe in a word nor the value in advice such as costs="auto" begins a quotation.
_QUOTED = re.compile(r"""(?<![\w=])(['"])((?:\\.|(?!\1).)*)\1(?!\w)""")
WITHHELD = "<withheld>"


class PrivateFormatter(logging.Formatter):
    """Formats messages and errors without their labels.

    Attributes
    ----------
    public
        The quoted words that may be shown, such as the names of modes and parameters.
    """

    public: frozenset[str] = frozenset()

    def text(self, message: str) -> str:
        """Return one of swiftdask's own messages without its labels.

        >>> PrivateFormatter().text("The table's rows lack 'P1', '7'. Give costs='auto'.")
        "The table's rows lack <withheld>, <withheld>. Give costs='auto'."
        """
        return _QUOTED.sub(lambda quoted: quoted[0] if quoted[2] in self.public else WITHHELD, message)

    def error(self, error: BaseException) -> str:
        """Return an error's class, and as much of its text as is safe."""
        modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
        is_ours = isinstance(error, ValueError | RuntimeError) and "".join(modules[-1:]).startswith(
            "swiftdask."
        )
        if isinstance(error, OSError | MemoryError):  # They name files and sizes.
            said = str(error)
        else:
            said = self.text(str(error)) if is_ours else WITHHELD
        return f"{type(error).__name__}: {said}"

    def formatMessage(self, record: logging.LogRecord) -> str:
        return self.text(super().formatMessage(record))

    def formatException(self, ei: Any) -> str:
        frames = "".join(traceback.format_tb(ei[2]))
        return f"Traceback (most recent call last):\n{frames}{self.error(ei[1])}"
