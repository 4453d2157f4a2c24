"""What became of every row, and the rows that seem to be totals of the others."""

import logging
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.io.tables.labels import Coded
from swiftdask.io.tables.options import ReadOptions
from swiftdask.io.tables.sources import Batch
from swiftdask.native.arrays import Array, Floats

logger = logging.getLogger(__name__)

# In the order in which they are tried: a row counts under the first that applies.
_REASONS = {
    "repeated_headers": "as copies of the header",
    "no_match": "for no match in a joined table",
    "totals": "as totals",
    "empty_keys": "for an empty key or date",
    "empty_values": "for an empty value",
    "no_origin": "for a sample without an origin",
    "outside_window": "as outside the window",
    "unobserved": "as events in unobserved cells",
    "rare_labels": "for a rare label",
}
# These numbers of rows are attributes of their own too.
_COUNTS = {"rows": "read", "empty_keys": "empty_keys", "empty_values": "empty_values"}
_ASKED_FOR = ("totals", "outside_window", "rare_labels")

_TOTAL = r"(grand |sub[ -]?)?totals?:?"
# SQL's ROLLUP and pivot tables write these for "every label". They are labels too, as ALL is a leukaemia.
_EVERY_LABEL = rf"(?i){_TOTAL}|(sum|summe|gesamt|all):?|null|\(null\)|\\N"


@dataclass(frozen=True)
class Ledger:
    """Numbers of rows and the sums of their values, under any headings. Ledgers add up."""

    rows: Counter[Any] = field(default_factory=Counter)
    sums: dict[Any, float] = field(default_factory=dict)

    @classmethod
    def total(cls, ledgers: Sequence["Ledger"]) -> "Ledger":
        """Add up ledgers."""
        whole = cls()
        for ledger in ledgers:
            for heading, rows in ledger.rows.items():
                whole.add(heading, rows, ledger.sums[heading])
        return whole

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> "Ledger":
        """Return the ledger of a tensor. That of an earlier release has no sums, and only some reasons."""
        ledger, lines = cls(), attrs.get("ledger", {})
        for heading, line in (lines | lines.get("left_out", {})).items():
            if heading != "left_out":
                ledger.add(heading, line["rows"], line["sum"])
        for name, heading in _COUNTS.items():
            if name in attrs and not lines:
                ledger.add(heading, attrs[name], math.nan)
        return ledger

    def add(self, heading: Any, rows: int, total: float) -> None:
        """Enter some rows."""
        self.rows[heading] += int(rows)
        self.sums[heading] = self.sums.get(heading, 0.0) + float(total)

    @np.errstate(over="ignore")  # `check` reports a sum that is infinite.
    def enter(self, heading: Any, values: Floats) -> None:
        """Enter the rows that have these values."""
        self.add(heading, len(values), values.sum())

    def leave_out(self, reason: str, rows: Array, is_kept: Array, values: Floats) -> None:
        """Enter those of the marked rows that were still kept, and unmark them in `is_kept`."""
        if (rows := rows & is_kept).any():
            self.enter(reason, values[rows])
            is_kept &= ~rows

    def check(self, options: ReadOptions) -> None:
        """Raise unless every row that was read is accounted for, and log those that were left out."""
        read, reasons = self.rows["read"], [reason for reason in _REASONS if self.rows[reason]]
        if math.isinf(total := self.sums.get("read", 0)):
            raise ValueError("The sum of the values is infinite in float64. Divide them by a constant.")
        rows = sum(self.rows[heading] for heading in ["kept", *reasons])
        summed = sum(self.sums.get(heading, 0) for heading in ["kept", *reasons])
        is_unasked = "rare_labels" in reasons and max(options.least_rows().values(), default=1) <= 1
        if rows != read or not math.isclose(summed, total) or is_unasked:
            raise RuntimeError(f"The rows that were read do not add up. Please report this. {self}")
        for reason in ("no_match", "no_origin", "unobserved"):
            if reason in reasons and not self.rows["kept"]:
                raise ValueError(
                    f"No row is left: {self.rows[reason]:,} were left out {_REASONS[reason]}. The tables "
                    "have no labels or periods in common. Check that they spell them alike."
                )
        keys = " or ".join(dict.fromkeys([*(mode.column for mode in options.read_modes), *options.dated_by]))
        empty = {"empty_keys": keys, "empty_values": options.value or "cell"}
        for reason in reasons:
            why = f"for an empty {empty[reason]}" if reason in empty else _REASONS[reason]
            level = logging.INFO if reason in _ASKED_FOR else logging.WARNING
            logger.log(level, "Left out %s of %s rows %s.", f"{self.rows[reason]:,}", f"{read:,}", why)

    def as_attrs(self) -> dict[str, Any]:
        """Return the ledger as a tensor's attributes hold it."""

        def line(heading: str) -> dict[str, Any]:
            return {"rows": self.rows[heading], "sum": self.sums.get(heading, 0.0)}

        left_out = {reason: line(reason) for reason in _REASONS if self.rows[reason]}
        counts = {name: self.rows[heading] for name, heading in _COUNTS.items()}
        return {"ledger": {"read": line("read"), "kept": line("kept"), "left_out": left_out}, **counts}


def ledger_lines(attrs: Mapping[str, Any]) -> list[tuple[str, int, float | None]]:
    """Return what became of a tensor's rows: for each outcome, its words, its rows and their sum if known."""
    ledger = Ledger.from_attrs(attrs)
    words = {"read": "read", "kept": "kept"} | {reason: f"left out {why}" for reason, why in _REASONS.items()}
    return [
        (text, ledger.rows[heading], None if math.isnan(ledger.sums[heading]) else ledger.sums[heading])
        for heading, text in words.items()
        if ledger.rows[heading]
    ]


def total_words(labels: pd.Index) -> pd.Index:
    """Return the labels that call their rows totals."""
    return labels[labels.str.fullmatch(f"(?i){_TOTAL}")] if labels.dtype == "str" else labels[:0]


def marked_sums(batch: Batch, columns: Sequence[Coded], values: Floats, is_kept: Array) -> Ledger:
    """Add up rows by their source, and by those of their labels that may stand for every label."""
    marks, sums = {}, Ledger()
    for number, column in enumerate(columns):
        if column.labels.dtype == "str" and (is_mark := column.labels.str.fullmatch(_EVERY_LABEL)).any():
            marks[number] = column.relabelled(column.labels.where(is_mark))
    if not marks and len({name for name, _ in batch.places}) == 1:
        sums.enter((batch.places[0][0], ()), values if is_kept.all() else values[is_kept])
        return sums
    sources = batch.sources()
    is_marked = is_kept & np.any([mark.codes >= 0 for mark in marks.values()], axis=0)
    is_plain, count = is_kept & ~is_marked, len(batch.places)
    sizes, totals = np.bincount(sources, is_plain, count), np.bincount(sources, values * is_plain, count)
    for (name, _), rows, total in zip(batch.places, sizes, totals, strict=True):
        sums.add((name, ()), rows, total)
    if is_marked.any():
        keys = [sources[is_marked], *(mark.codes[is_marked] for mark in marks.values())]
        groups = pd.Series(values[is_marked]).groupby(keys).agg(["size", "sum"])
        for (source, *codes), rows, total in groups.itertuples():
            words = [(at, marks[at].labels[code]) for at, code in zip(marks, codes, strict=True) if code >= 0]
            sums.add((batch.places[source][0], tuple(words)), rows, total)
    return sums


def refuse_totals(by_source: Ledger, options: ReadOptions) -> None:
    """Refuse rows that seem to add up others, in one file or in the whole table, given `marked_sums`."""
    whole = Ledger()
    for (_, words), rows in by_source.rows.items():
        whole.add((None, words), rows, by_source.sums[_, words])
    for sums in (by_source, whole):
        for name, words in sums.rows:
            if words and sums.rows[name, ()] > 1 and _are_totals(sums, name, words, options):
                labels = sorted({word for _, word in words})
                raise ValueError(
                    f"{name or 'The table'} has rows labelled {labels[0]!r}, which seem to be totals of "
                    f"other rows and would count twice. Leave them out with totals={labels} (--totals), "
                    "or give totals=False (--no-totals) if they are data."
                )


def _are_totals(
    sums: Ledger, name: str | None, words: Sequence[tuple[int, str]], options: ReadOptions
) -> bool:
    """Judge the rows that have certain words in certain modes, in one source or, for None, in all."""
    rows, total, plain = sums.rows[name, words], sums.sums[name, words], sums.sums[name, ()]
    is_summed = bool(options.value or options.wide) and options.aggregate == "sum"
    is_everywhere = len(words) == len(options.modes)
    if called := [word.lower() for _, word in words if re.fullmatch(_TOTAL, word, re.IGNORECASE)]:
        # Rounding, and rows that were left out, make the sums differ. Some groups may have no total.
        adds_up = math.isclose(total, plain, rel_tol=0.01) or (
            name is None and rows > 1 and total >= plain / 2
        )
        return is_everywhere or not called[0].startswith("total") or (is_summed and adds_up)
    adds_up = math.isclose(total, plain, rel_tol=1e-6) and (rows > 1 or words[0][0] == 0)
    is_grand = is_everywhere and rows == 1 and total > plain
    return is_summed and rows < sums.rows[name, ()] and (adds_up or is_grand)
