"""The outcomes that a report shows: tables from `phenotypes` as text, without figures of little support."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from swiftdask.native.arrays import Floats

logger = logging.getLogger(__name__)

CLASS_COLUMNS = ("rate", "rate_low", "rate_high", "overall_rate", "odds_ratio", "low", "high")
AMOUNT_COLUMNS = ("mean", "mean_low", "mean_high", "overall_mean", "difference", "low", "high")
"""The figures of a table from `phenotypes`, which correspond one to one."""

FEWEST_MEMBERS = 10
"""The fewest samples, or groups of them, of which a report gives any figure."""
FEWEST_CASES = 5
"""A class's figure is shown only if those with it, and those without, each number zero or at least this."""

NOT_ESTIMABLE, WITHHELD = "not estimable", "too few to show"

_MOST_CLASSES = 3
_YES = ("1", "1.0", "true", "yes")
_COUNTS = ("component", "samples", "groups", "overall_samples", "left_out")
_SUPPORTS = ("support", "other_support", "overall_support")


class Finding(NamedTuple):
    """One component's figures for one class or amount, as text.

    Attributes
    ----------
    members, level, effect
        The number of its members, their rate or mean, and its odds ratio or difference.
    rate
        That level as a number, by which classes are ranked. One that is withheld counts as 0 or 1.
    is_clear
        Whether the effect's interval leaves out "no effect".
    """

    members: str
    level: str
    effect: str
    rate: float
    is_clear: bool


class ShownOutcome(NamedTuple):
    """One class or amount, with its findings by component, the largest effect first.

    `variable` is the name that the classes of one outcome share, and `heading` adds the class unless that is
    just "yes" or "1".
    """

    variable: str
    heading: str
    is_class: bool
    overall: str
    samples: int
    left_out: int
    adjusted_for: str
    grouped_by: str
    findings: dict[int, Finding]


def checked_tables(outcomes: Any, shares: Floats) -> list[pd.DataFrame]:
    """Return one table or a dict of them as a list, with numbers as numbers even if a file made them text.

    A dict's keys replace the tables' variables. `shares` are those of the model that they must describe.
    """
    given = {} if outcomes is None else outcomes if isinstance(outcomes, Mapping) else {None: outcomes}
    tables = []
    for name, table in given.items():
        present = set(table.columns) if isinstance(table, pd.DataFrame) else set()
        numeric = [
            *_COUNTS,
            *_SUPPORTS,
            "share",
            "concentration",
            *(CLASS_COLUMNS if "rate" in present else AMOUNT_COLUMNS),
        ]
        if lacking := {"variable", "outcome", "adjusted_for", *numeric} - present:
            raise ValueError(
                f"outcomes takes tables from phenotypes, and this one has no column {min(lacking)!r}."
            )
        checked = table.assign(**{column: pd.to_numeric(table[column]) for column in numeric})
        numbers = checked["component"]
        if not numbers.isin(range(len(shares))).all() or not np.allclose(
            checked["share"], shares[numbers.to_numpy(int)], rtol=1e-3, atol=1e-5
        ):
            raise ValueError("The outcomes are of another model's components. Run phenotypes on this model.")
        tables.append(checked if name is None else checked.assign(variable=str(name)))
    return tables


def shown_outcomes(table: pd.DataFrame, hidden: Collection[int]) -> Iterator[ShownOutcome]:
    """Yield the classes or the amount of a checked table, without the findings of `hidden` components."""
    is_class, is_alone = "rate" in table, table["outcome"].nunique() == 1
    figures = table.rename(columns=dict(zip(AMOUNT_COLUMNS, CLASS_COLUMNS, strict=True)))
    least = FEWEST_CASES if is_class else FEWEST_MEMBERS
    for (variable, name), rows in figures.groupby(["variable", "outcome"], sort=False, dropna=False):
        first = rows.iloc[0]
        if first["overall_support"] < least:
            # Even the name of a rare class may point to one sample.
            logger.warning("Too few samples have %s = %s for the report to show it.", variable, name)
            continue
        shown = rows[~rows["component"].isin(hidden)]
        findings = {int(row["component"]): _finding(row, is_class, least) for _, row in shown.iterrows()}
        names_class = is_class and not (is_alone and str(name).lower() in _YES)
        yield ShownOutcome(
            str(variable),
            f"{variable} = {name}" if names_class else str(variable),
            is_class,
            level_text([first["overall_rate"]], is_class),
            int(first["overall_samples"]),
            int(first["left_out"]),
            text_of(rows, "adjusted_for"),
            text_of(rows, "grouped_by"),
            # Withheld rows go last and by number, as their places would otherwise give their effects away.
            dict(sorted(findings.items(), key=lambda item: (item[1].effect == WITHHELD) * (1 + item[0]))),
        )


def text_of(table: pd.DataFrame, column: str) -> str:
    """Return the text that a column repeats, or nothing if it is absent or a file has made it NaN."""
    return str(table[column].iloc[0]) if column in table and table[column].notna().any() else ""


def of_component(outcomes: Sequence[ShownOutcome], component: int) -> Iterator[ShownOutcome]:
    """Yield each outcome of one component. Of many classes, only the commonest among its members count."""
    for variable in dict.fromkeys(outcome.variable for outcome in outcomes):
        classes = [each for each in outcomes if each.variable == variable and component in each.findings]
        classes.sort(key=lambda each: -each.findings[component].rate)
        yield from classes[:_MOST_CLASSES]


def level_text(figures: Iterable[float], is_class: bool) -> str:
    """Write a rate or a mean, which the ends of its interval may follow.

    >>> level_text([0.4, 0.025, 0.58], True), level_text([1234.6, np.nan, np.nan], False)
    ('40% (2.5% to 58%)', '1,235 (interval not estimable)')
    """
    return _with_interval(figures, _percent if is_class else _number)


def effect_text(figures: Iterable[float], is_class: bool) -> str:
    """Write an odds ratio or a difference, and the ends of its interval.

    >>> effect_text([6, 1.17, 30.7], True), effect_text([2.5, -1, 6], False), effect_text([np.nan] * 3, True)
    ('6.00 (1.17 to 30.7)', '+2.50 (-1.00 to +6.00)', 'not estimable')
    """
    return _with_interval(figures, partial(_number, sign="" if is_class else "+"))


def _finding(row: pd.Series, is_class: bool, least: int) -> Finding:
    neutral, level, effect = float(is_class), WITHHELD, WITHHELD
    has_members = row["groups"] >= FEWEST_MEMBERS
    shows_level = has_members and row["support"] >= least
    shows_effect = shows_level and row["other_support"] >= least
    if shows_level:
        level = level_text(row[["rate", "rate_low", "rate_high"]], is_class)
    elif has_members:
        level = f"fewer than {FEWEST_CASES} {'with' if row['rate'] < 0.5 else 'without'} it"
    if shows_effect:
        effect = effect_text(row[["odds_ratio", "low", "high"]], is_class)
    return Finding(
        f"{row['samples']:,.0f}" if has_members else "few",
        level,
        effect,
        row["rate"] if shows_level else float(has_members and row["rate"] >= 0.5),
        shows_effect and (row["low"] > neutral or row["high"] < neutral),
    )


def _with_interval(figures: Iterable[float], write: Callable[[float], str]) -> str:
    value, *ends = figures
    if np.isnan(value):
        return NOT_ESTIMABLE
    interval = f"interval {NOT_ESTIMABLE}" if np.isnan(ends).any() else " to ".join(map(write, ends))
    return f"{write(value)} ({interval})" if ends else write(value)


def _percent(rate: float) -> str:
    """Write a rate with the decimals that it takes to tell it from 0 and from 1."""
    nearest = min(rate, 1 - rate)
    decimals = 0 if nearest < 1e-9 else -math.floor(math.log10(nearest) + 1e-9) - 1
    return f"{rate:.{decimals}%}"


def _number(value: float, sign: str = "") -> str:
    return f"{value:{sign},.0f}" if abs(value) >= 99.95 else f"{value:{sign}#.{3 if abs(value) >= 1 else 2}g}"
