"""How a source becomes a tensor, and how much of one may be read into memory."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NamedTuple, Self
from zoneinfo import ZoneInfo

CALENDAR_BINS = ("datehour", "day", "week", "month", "quarter", "year")
CYCLE_BINS = ("hour", "weekday", "dayofmonth", "dayofyear", "weekofyear", "monthofyear")
AGGREGATES = ("sum", "count", "binary")
QUOTINGS = ("double", "backslash", "none")

LIMITS = {"rows": 100_000_000, "bytes": 2**32, "dense cells": 50_000_000, "periods": 1_000_000}

# The other options describe one file, or choose which labels to keep, which only a model's own data do.
_KEPT_FOR_NEW_DATA = (
    *("modes", "value", "aggregate", "skip_empty_values", "totals", "split", "wide", "on", "tables"),
    *("along", "window", "decimal", "date_format", "first_year", "timezone", "quoting"),
    *("dated_by", "undated", "whole_periods", "literal_times", "empty_as_zero", "annotations", "ignore_case"),
    *("absent_as_zero", "exposure_unit", "decimal_in_doubt"),
)


def check_limit(
    count: int, unit: str, name: str, remedy: str = "Ingest it, which works out of core."
) -> None:
    """Refuse more of something than is held in memory."""
    if count > LIMITS[unit]:
        raise ValueError(f"{name} has more than {LIMITS[unit]:,} {unit}, which is the limit. {remedy}")


class Mode(NamedTuple):
    """A mode of a table's tensor: its name, the column that labels it, and the bin for its dates."""

    name: str
    column: str
    date_bin: str | None

    @property
    def spec(self) -> str:
        """The mode as a user writes it."""
        return f"{self.column}:{self.date_bin}" if self.date_bin else self.column


@dataclass(frozen=True)
class ReadOptions:
    """The options of `swiftdask.read` and `swiftdask.ingest`.

    Attributes
    ----------
    modes
        The columns that label the modes, the samples' first. ``"time:week"`` bins a column of dates.
        For a tensor file or an array, the modes' names.
    value, aggregate
        The column to add up, and what a cell holds: its ``"sum"``, the ``"count"`` of rows, or, if
        ``"binary"``, one wherever the sum is positive. Without `value`, rows are counted.
    min_count
        Labels in fewer rows than this are left out. One number spares the samples and the periods.
        A dict gives a number for each mode that it names.
    skip_empty_values, empty_as_zero
        An empty value is refused, unless its row is to be left out, or it is to be read as zero. An empty
        cell of a wide table that is left out is unobserved.
    absent_as_zero
        Whether a column that a file of a wide table lacks holds zeros. By default its cells are empty.
    ignore_case
        True, or the columns in which labels that differ only in case are one, in its commonest spelling.
    totals
        The labels of rows that are totals of others, and so are left out, or False if there are none.
        By default a table that seems to have such rows is refused.
    split
        For each column whose cells hold several codes, the text that separates them.
    wide, annotations
        The mode whose labels are the names of all the other columns, whose cells hold the values, and any
        columns that only describe their rows, such as the length of a gene.
    on, tables
        The columns on which tables are joined, and the tables' names, for modes such as ``drugs.CODE``.
    along, window
        The time along which spans, origins and the window lie, and the start and the excluded end of the
        part to keep. By default it is the last mode with calendar bins, or else the last mode. It may also
        be a column that is no mode, as in ``"date:month"``.
    dated_by, undated
        In a join, the columns by which the tables without that column of time are filtered, and whether
        a table that has none of them, or a lookup that has dates, is taken whole rather than refused.
    exposure_unit
        Without a mode of time, the number of periods that make an exposure of 1. By default it is the
        window's length, or else one period. New data take the model's.
    whole_periods
        Whether a period that a span touches counts whole. By default its exposure is the part covered.
    literal_times
        Whether an end that is a day or a month means its first instant, and times that state different zones
        are compared as they are written. Models of release 0.3.0 and earlier read new data so.
    decimal, date_format, first_year, encoding, separator, quoting
        How text is written, where the files do not show it. `date_format` is a ``strptime`` format, or
        ``"unix"``, ``"unix-ms"`` or ``"excel"``, or a dict of those by column. Years of two digits fall in
        the hundred from `first_year`.
    decimal_in_doubt
        Whether `decimal` rests only on values such as ``1.250``, which either mark would explain. A reading
        records this, so that later values such as ``1,250`` are refused unless `decimal` is given.
    timezone
        The zone whose clock bins the times that state a zone of their own, and shows those that do not.
    sheet, variable
        The sheet of a workbook, and the array of a MATLAB or .npz file or the layer of an .h5ad file, where
        several would do.
    index_base, header
        The first index of a tensor file, and whether its first line gives the shape and the number of
        nonzeros, where the file does not show it.
    """

    modes: Sequence[str] = ()
    value: str | None = None
    aggregate: str = "sum"
    min_count: int | Mapping[str, int] = 1
    skip_empty_values: bool = False
    totals: Any = None
    split: Mapping[str, str] = field(default_factory=dict)
    wide: str | None = None
    on: Sequence[str] = ()
    tables: Sequence[str] = ()
    along: str | None = None
    window: Sequence[Any] = ()
    decimal: str | None = None
    date_format: str | Mapping[str, str] | None = None
    first_year: int | None = None
    timezone: str | None = None
    encoding: str | None = None
    separator: str | None = None
    quoting: str | None = None
    sheet: str | None = None
    variable: str | None = None
    index_base: int | None = None
    header: bool | None = None
    ignore_case: bool | Sequence[str] = False
    empty_as_zero: bool = False
    annotations: Sequence[str] | None = None
    dated_by: Sequence[str] = ()
    undated: bool = False
    whole_periods: bool = False
    literal_times: bool = False
    absent_as_zero: bool = False
    exposure_unit: float | None = None
    decimal_in_doubt: bool = False

    def __post_init__(self) -> None:
        for name in ("modes", "on", "tables", "window", "dated_by", "annotations", "ignore_case"):
            if not isinstance(given := getattr(self, name), bool | None):
                vars(self)[name] = _names(given)
        vars(self)["value"] = None if self.value is None else str(self.value)
        vars(self)["totals"] = [self.totals] if isinstance(self.totals, str) else self.totals
        columns = [mode.column for mode in self.table_modes]
        keys = [key.partition("=")[0] for key in self.on]
        unit = self.exposure_unit
        splits = isinstance(self.split, Mapping) and all(self.split.values()) and {*self.split} <= {*columns}
        for name, is_valid, expected in [
            ("modes", len(set(self.modes)) == len(self.modes), "different columns"),
            ("aggregate", self.aggregate in AGGREGATES, f"one of {AGGREGATES}"),
            (
                "totals",
                not self.totals or isinstance(self.totals, list | tuple),
                "a list of labels, or False",
            ),
            ("split", splits, "a dict of the separators within columns that label modes"),
            (
                "wide",
                self.wide in (None, *columns) and not (self.wide and self.value),
                "a mode, without value",
            ),
            (
                "annotations",
                not isinstance(self.annotations, bool) and (self.wide or not self.annotations),
                "columns of a wide table",
            ),
            (
                "ignore_case",
                isinstance(self.ignore_case, bool) or {*self.ignore_case} <= {*columns, *keys},
                "True, or columns of modes",
            ),
            ("along", isinstance(self.along, str | None), "a mode, or a column such as date:month"),
            (
                "exposure_unit",
                unit is None or (isinstance(unit, Real) and unit > 0 and not self.has_time_mode),
                "a number of periods, where along is no mode",
            ),
            ("window", len(self.window) in (0, 2), "a start and an end"),
            ("decimal", self.decimal in (".", ",", None), "'.' or ','"),
            ("date_format", isinstance(self.date_format, str | Mapping | None), "a format or a dict"),
            ("first_year", isinstance(self.first_year, Integral | None), "a year"),
            ("timezone", _is_zone(self.timezone or "UTC"), "the name of a zone, such as Europe/Paris"),
            ("separator", len((self.separator or ",").encode()) == 1, "one ASCII character"),
            ("quoting", self.quoting in (*QUOTINGS, None), f"one of {QUOTINGS}"),
            ("index_base", self.index_base in (0, 1, None), "0 or 1"),
        ]:
            if not is_valid:
                raise ValueError(f"{name} must be {expected}, not {getattr(self, name)!r}.")
        self.least_rows()

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Make options from keywords, where ``None`` stands for the default."""
        known = [option.name for option in fields(cls)]
        if unknown := given.keys() - known:
            raise ValueError(f"There is no option {min(unknown)!r}. The options are {', '.join(known)}.")
        return cls(**{name: value for name, value in given.items() if value is not None})

    @cached_property
    def table_modes(self) -> tuple[Mode, ...]:
        """The modes. Each takes its column's name, unless that column labels several."""
        parts = [split_bin(spec) for spec in self.modes]
        uses = Counter(column for column, _ in parts)
        return tuple(
            Mode(column if uses[column] == 1 else spec, column, date_bin)
            for spec, (column, date_bin) in zip(self.modes, parts, strict=True)
        )

    @property
    def names(self) -> list[str]:
        """The modes' names."""
        return [mode.name for mode in self.table_modes]

    @property
    def columns(self) -> list[str]:
        """The columns that a table must have."""
        named = dict.fromkeys([*(mode.column for mode in self.read_modes), self.value])
        return [column for column in named if column is not None and column != self.wide]

    @property
    def parses_values(self) -> bool:
        """Whether the table has values that matter. A wide table's do even if its cells are counted."""
        return bool(self.wide or (self.value is not None and self.aggregate != "count"))

    @cached_property
    def time_mode(self) -> Mode:
        """The mode along which spans, origins and windows lie. It need not be one of the tensor's."""
        modes = self.table_modes
        if self.along is None:
            return next((mode for mode in reversed(modes) if mode.date_bin in CALENDAR_BINS), modes[-1])
        column, date_bin = split_bin(self.along)
        apart = Mode(self.along if column in self.names else column, column, date_bin)
        return next((mode for mode in modes if self.along in (mode.name, mode.spec)), apart)

    @property
    def has_time_mode(self) -> bool:
        """Whether time is one of the tensor's modes, rather than only a column by which rows are kept."""
        return self.along is None or self.time_mode in self.table_modes

    @property
    def needs_spans(self) -> bool:
        """Whether the exposure is a number of periods, which without a window only spans can give."""
        return self.exposure_unit == 1 and not self.window

    @property
    def read_modes(self) -> tuple[Mode, ...]:
        """The tensor's modes, and then time if it is not one of them."""
        return self.table_modes if self.has_time_mode else (*self.table_modes, self.time_mode)

    def ignores_case(self, column: str) -> bool:
        """Say whether a column's labels are one if they differ only in case."""
        return self.ignore_case if isinstance(self.ignore_case, bool) else column in self.ignore_case

    def format_of(self, column: str) -> str | None:
        """Return the format of a column's dates, if it is known."""
        return self.date_format.get(column) if isinstance(self.date_format, Mapping) else self.date_format

    def least_rows(self) -> dict[Mode, int]:
        """Return, for each mode, the number of rows that a label needs in order to be kept."""
        least = dict.fromkeys(self.table_modes, 1)
        if isinstance(self.min_count, Mapping):
            known = {key: mode for mode in least for key in (mode.name, mode.spec) if not mode.date_bin}
            for key, count in self.min_count.items():
                if key not in known:
                    raise ValueError(f"min_count names {key!r}, but it can only name {', '.join(known)}.")
                least[known[key]] = count
        else:
            least |= {mode: self.min_count for mode in self.table_modes[1:] if not mode.date_bin}
        if not all(isinstance(count, Integral) and count >= 0 for count in least.values()):
            raise ValueError(f"min_count must be a number of rows, not {self.min_count!r}.")
        return least

    def for_new_data(self) -> dict[str, Any]:
        """Return, as JSON values, the options with which to read more data for a model of this tensor."""
        kept = {name: getattr(self, name) for name in _KEPT_FOR_NEW_DATA}
        kept["annotations"] = self.annotations or ()  # A header that passed once needs no second look.
        return {name: list(value) if isinstance(value, tuple) else value for name, value in kept.items()}


def split_bin(spec: str) -> tuple[str, str | None]:
    """Return the column and the date bin, if any, of a mode such as ``time:week``."""
    column, _, date_bin = spec.rpartition(":")
    return (column, date_bin) if column and date_bin in CALENDAR_BINS + CYCLE_BINS else (spec, None)


def _names(given: Any) -> tuple[str, ...]:
    if isinstance(given, str | Integral):
        return tuple(name.strip() for name in str(given).split(",") if name.strip())
    return tuple(map(str, given))


def _is_zone(name: str) -> bool:
    try:
        return bool(ZoneInfo(name))
    except (KeyError, ValueError, TypeError, OSError):
        return False
