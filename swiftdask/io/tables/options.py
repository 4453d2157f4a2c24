"""How a source becomes a tensor."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, Self

CALENDAR_BINS = ("datehour", "day", "week", "month", "quarter", "year")
CYCLE_BINS = ("hour", "weekday", "dayofmonth", "dayofyear", "weekofyear", "monthofyear")
AGGREGATES = ("sum", "count", "binary")

# The rest describe one file, or choose among labels, which a model has done once and for all.
_KEPT_FOR_NEW_DATA = ("modes", "value", "aggregate", "skip_empty_values", "on", "decimal", "date_format")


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
    value
        The column to add up. By default rows are counted.
    aggregate
        What a cell holds: the ``"sum"`` of `value`, the ``"count"`` of its rows, or, if ``"binary"``,
        one wherever the sum is positive.
    min_count
        Labels in fewer rows than this are left out. One number spares the samples and binned dates.
        A dict gives a number for each mode that it names.
    skip_empty_values
        Whether to leave out rows with an empty `value`, rather than refuse them.
    on
        The columns on which tables are joined. By default the first mode's.
    decimal, date_format, encoding, separator
        How text is written, where the file does not show it. `date_format` is a ``strptime`` format, or
        ``"unix"``, ``"unix-ms"`` or ``"excel"`` for dates that are numbers.
    sheet, variable
        The sheet of a workbook, and the variable of a MATLAB file, where several would do.
    index_base, header
        The first index of a tensor file, and whether its first line gives the shape and the number of
        nonzeros, where the file does not show it.
    """

    modes: Sequence[str] = ()
    value: str | None = None
    aggregate: str = "sum"
    min_count: int | Mapping[str, int] = 1
    skip_empty_values: bool = False
    on: Sequence[str] = ()
    decimal: str | None = None
    date_format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    variable: str | None = None
    index_base: int | None = None
    header: bool | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "modes", _names(self.modes))
        object.__setattr__(self, "on", _names(self.on))
        if self.value is not None:
            object.__setattr__(self, "value", str(self.value))
        for name, allowed in [
            ("aggregate", AGGREGATES),
            ("decimal", (".", ",", None)),
            ("index_base", (0, 1, None)),
        ]:
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}.")
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise ValueError(f"separator must be one ASCII character, not {self.separator!r}.")
        if len(set(self.modes)) < len(self.modes):
            raise ValueError(f"modes names a column twice: {', '.join(self.modes)}.")
        self.least_rows()

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Make options from keywords, where ``None`` stands for the default."""
        known = [field.name for field in fields(cls)]
        if unknown := given.keys() - known:
            raise ValueError(f"There is no option {min(unknown)!r}. The options are {', '.join(known)}.")
        return cls(**{name: value for name, value in given.items() if value is not None})

    @cached_property
    def table_modes(self) -> tuple[Mode, ...]:
        """The modes. Each takes its column's name, unless that column labels several."""
        parts = [_split(spec) for spec in self.modes]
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
        values = [] if self.value is None else [self.value]
        return list(dict.fromkeys([mode.column for mode in self.table_modes] + values))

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
        options = asdict(self) | {"modes": list(self.modes), "on": list(self.on)}
        return {name: options[name] for name in _KEPT_FOR_NEW_DATA}


def _names(given: str | Sequence[str]) -> tuple[str, ...]:
    if isinstance(given, str):
        return tuple(name.strip() for name in given.split(",") if name.strip())
    return tuple(map(str, given))


def _split(spec: str) -> tuple[str, str | None]:
    column, _, date_bin = spec.rpartition(":")
    return (column, date_bin) if column and date_bin in CALENDAR_BINS + CYCLE_BINS else (spec, None)
