"""How a table writes its labels: their types, and the spellings that are one, such as 101 and 101.00."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from swiftdask.io.tables.labels import (
    TEXT,
    Coded,
    cast,
    common_type,
    folded,
    refuse_respelling,
    refuse_rounded,
    without_zero_decimals,
)


class Tally(NamedTuple):
    """What one batch shows of how a column's labels are written.

    Attributes
    ----------
    is_typed
        Whether they are integers or decimals, rather than text.
    has_points, has_fractions
        Whether any has a decimal point, and whether the digits after one matter.
    counts
        The number of rows of each spelling, if case is ignored.
    """

    is_typed: bool
    has_points: bool
    has_fractions: bool
    counts: pd.Series | None

    @classmethod
    def of(cls, column: Coded, known: pd.Index, *, ignores_case: bool) -> Self:
        """Tally a column. The labels that are `known` from earlier data keep their spelling."""
        texts, earlier = (index if index.dtype == "str" else TEXT for index in (column.labels, known))
        pointed = texts[texts.str.contains(".", regex=False)]
        has_fractions = not pointed.str.fullmatch(r"-?\d+\.0+").all() or earlier.str.contains(r"\d\.\d").any()
        counts = None
        if ignores_case and len(texts):
            counts = column.take(column.codes >= 0).counts()
            counts = pd.concat([counts, pd.Series(np.inf, earlier[folded(earlier).isin(folded(texts))])])
        return cls(column.is_exact_number, len(pointed) > 0, bool(has_fractions), counts)


@dataclass(frozen=True)
class Spelling:
    """How the labels of a column are written, once that is settled for the whole table.

    Attributes
    ----------
    is_whole
        Whether they are whole numbers, some with a zero fraction, as a database's identifiers may be.
    has_points
        Whether any is left with a decimal point.
    preferred
        If case is ignored, the commonest spelling of each label, by its folded form.
    """

    is_whole: bool = False
    has_points: bool = True
    preferred: pd.Series | None = None

    @classmethod
    def of(cls, tallies: Sequence[Tally]) -> Self:
        """Settle a column from the tallies of all its batches."""
        is_typed, has_points, has_fractions = np.any([tally[:3] for tally in tallies], axis=0).tolist()
        is_whole, preferred = is_typed and has_points and not has_fractions, None
        if counts := [tally.counts for tally in tallies if tally.counts is not None]:
            ranked = (
                pd.concat(counts).groupby(level=0).sum().sort_values(ascending=False, kind="stable").index
            )
            preferred = pd.Series(ranked, folded(ranked))
            preferred = preferred[~preferred.index.duplicated()]
        return cls(is_whole, has_points and not is_whole, preferred)

    def of_data(self, column: Coded) -> Coded:
        """Respell a column of the table itself."""
        return self._respelt(column, is_whole=self.is_whole)

    def of_side_table(self, column: Coded) -> Coded:
        """Respell the keys of another table as the data's labels are spelt."""
        return self._respelt(column, is_whole=not self.has_points)

    def _respelt(self, column: Coded, *, is_whole: bool) -> Coded:
        if column.labels.dtype != "str" or not (is_whole or self.preferred is not None):
            return column
        labels = without_zero_decimals(column.labels) if is_whole else column.labels
        if self.preferred is not None:
            preferred = pd.Index(self.preferred.reindex(folded(labels)))
            labels = preferred.where(preferred.notna(), labels)
        return column.relabelled(labels)


@dataclass(frozen=True)
class Conventions:
    """How a whole table writes its labels and times, which its side tables are then read to match.

    Attributes
    ----------
    types, spellings, examples
        By column: an empty index of its labels' type, their spelling, and a float or a date of one file that
        has to become text because another's labels are.
    zones
        The zones that its times state.
    """

    types: Mapping[str, pd.Index]
    spellings: Mapping[str, Spelling] = field(default_factory=dict)
    examples: Mapping[str, pd.Index] = field(default_factory=dict)
    zones: Set[str] = frozenset()

    @classmethod
    def of(
        cls,
        labels: Mapping[str, Sequence[pd.Index]],
        tallies: Mapping[str, Sequence[Tally]],
        zones: Iterable[Set[str]],
    ) -> Self:
        """Settle them from each batch's telling labels and tallies, by column, and its zones."""
        types, examples = {column: common_type(parts) for column, parts in labels.items()}, {}
        for column, parts in labels.items():
            typed = [part for part in parts if len(part) and part.dtype.kind in "fM"]
            if typed and types[column].dtype == "str":
                examples[column] = typed[0]
        spellings = {column: Spelling.of(own) for column, own in tallies.items()}
        return cls(types, spellings, examples, set[str]().union(*zones))

    def __or__(self, other: "Conventions") -> "Conventions":
        """Return the conventions of two joined tables. The second's hold where both have a column."""
        types, spellings = {**self.types, **other.types}, {**self.spellings, **other.spellings}
        return Conventions(types, spellings, zones=self.zones | other.zones)

    def labels(self, column: Coded, name: str) -> Coded:
        """Return a batch's column in the type and the spelling of the whole table's."""
        column = self.spellings[name].of_data(column)
        if name in self.examples and column.labels.dtype == "str":
            refuse_respelling(column.labels, self.examples[name])
        refuse_rounded(column.labels, name)
        return cast(column, self.types[name])
