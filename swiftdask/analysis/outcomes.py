"""The samples' outcomes: matching them and their covariates to a tensor, and dividing them into folds."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import orth
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.keying import in_pandas, keyed, matching, one_each, without_words
from swiftdask.tensor.labels import as_numbers, as_times, is_labelled, listing, locate

logger = logging.getLogger(__name__)

# Whole numbers that take no more values than this are read as the codes of classes.
_MOST_CODES = 10


class Split(NamedTuple):
    """The positions of the samples that train, that choose a setting, and that are scored."""

    train: Array
    validation: Array
    test: Array


class Outcomes(NamedTuple):
    """The samples that have an outcome.

    Attributes
    ----------
    samples
        Their positions in the tensor.
    classes, names
        Each one's class, as a position in `names`. Of two classes, the second is the rarer.
    groups
        Each one's group, as a number, or None.
    """

    samples: Array
    classes: Array
    names: pd.Index
    groups: Array | None

    @classmethod
    def of(cls, y: Any, groups: Any, labels: pd.Index) -> "Outcomes":
        """Match `y` and `groups` to the samples' labels. A sample whose outcome is missing is left out."""
        outcomes = outcomes_by_sample(y, labels)
        classes, names = classes_of(outcomes)
        samples = outcomes.index.to_numpy()
        if groups is None:
            return cls(samples, classes, names, None)
        return cls(samples, classes, names, group_numbers(groups, labels, samples))

    def splits(self, count: int, seed: int | None) -> list[Split]:
        """Let each fold in turn be the test set, the next the validation set, and the rest train."""
        folds = self.folds(count, seed)
        turns = [(folds - fold) % count for fold in range(count)]
        return [Split(*map(np.flatnonzero, (turn > 1, turn == 1, turn == 0))) for turn in turns]

    def splits_in_time(self, count: int, times: Array) -> list[Split]:
        """Cut time into periods of about equal size. Test on each but the first two, and train on the past.

        The period before the test set validates. A sample is in neither set if its group occurs in an earlier
        period.
        """
        earlier = np.searchsorted(np.sort(times), times)
        periods = earlier * (count + 2) // len(times)
        groups = np.arange(len(times)) if self.groups is None else self.groups
        is_new = periods == pd.Series(periods).groupby(groups).transform("min").to_numpy()
        parts = [np.flatnonzero(is_new & (periods == period)) for period in range(count + 2)]
        for period, part in enumerate(parts, 1):
            if len(lacking := np.setdiff1d(self.classes, self.classes[part])):
                raise ValueError(
                    f"{count} folds cut time into {count + 2} periods, and period {period} has no new sample "
                    f"of {listing(self.names[lacking])}. Use fewer folds, or finer times."
                )
        return [Split(np.flatnonzero(periods <= fold), *parts[fold + 1 : fold + 3]) for fold in range(count)]

    def folds(self, count: int, seed: int | None) -> Array:
        """Return each sample's fold. Every fold holds every class, and a group stays in one fold."""
        sizes = np.bincount(self.classes)
        if (sizes < count).any():
            raise ValueError(
                f"{count} folds need as many samples of each class, but there are fewer of "
                f"{listing(self.names[sizes < count])}. Merge rare classes, or bin a numeric outcome."
            )
        if self.groups is not None and (found := len(np.unique(self.groups))) < count:
            raise ValueError(f"{count} folds need as many groups, but there are {found}. Use fewer folds.")
        kind = StratifiedKFold if self.groups is None else StratifiedGroupKFold
        state = np.random.default_rng(seed).integers(2**32)
        folds = np.empty(len(self.classes), int)
        splits = kind(count, shuffle=True, random_state=state).split(self.classes, self.classes, self.groups)
        for fold, (_, held_out) in enumerate(splits):
            folds[held_out] = fold
            if len(lacking := np.setdiff1d(self.classes, self.classes[held_out])):
                raise ValueError(
                    f"Too few groups hold {listing(self.names[lacking])} for {count} folds. Use fewer folds."
                )
        return folds


def outcomes_by_sample(y: Any, labels: pd.Index, covariates: pd.DataFrame | None = None) -> pd.Series:
    """Return outcomes by the samples' positions, without the samples that lack one or lack a covariate."""
    outcomes = by_sample(y, labels, "outcomes")
    gaps = {"outcome": outcomes.isna()} | ({} if covariates is None else dict(covariates.isna().items()))
    for name, is_gap in gaps.items():
        if is_gap.any():
            counts = f"{is_gap.sum():,}", f"{len(labels):,}"
            logger.warning("Left out %s of %s samples, which have no %s.", *counts, name)
            outcomes = outcomes.mask(is_gap)
    if outcomes.isna().all():
        raise ValueError(f"No sample has a value for {' and '.join(map(str, gaps))}. Fill in the gaps.")
    return outcomes.dropna()


def classes_of(outcomes: pd.Series) -> tuple[Array, pd.Index]:
    """Return each sample's class as a position in the classes' names. Of two, the second is the rarer."""
    classes, distinct = outcomes.factorize(sort=True)
    names = pd.Index(np.asarray(distinct))
    if len(names) < 2:
        raise ValueError(f"The outcomes must hold at least two classes, but they hold {names.tolist()}.")
    return (1 - classes, names[::-1]) if len(names) == 2 and classes.mean() > 0.5 else (classes, names)


def amounts_of(outcomes: pd.Series, kind: str) -> Floats | None:
    """Return outcomes as numbers if they are amounts, or None if they are classes."""
    if kind not in ("auto", "classes", "amounts"):
        raise ValueError(f"kind must be 'auto', 'classes' or 'amounts', not {kind!r}.")
    if kind == "classes" or (kind == "auto" and outcomes.dtype == "category"):
        return None
    numbers = _numbers(outcomes, "outcomes", required=kind == "amounts")
    if numbers is None or kind == "amounts":
        return numbers
    distinct = np.unique(numbers)
    are_codes = len(distinct) <= 2 or (len(distinct) <= _MOST_CODES and not (distinct % 1).any())
    return None if are_codes else numbers


def covariates_by_sample(table: Any, labels: pd.Index) -> pd.DataFrame:
    """Return a table of covariates by the samples' positions. Without a table, it has no column."""
    if table is None:
        return pd.DataFrame(index=range(len(labels)))
    if isinstance(table, Mapping) and all(map(pd.api.types.is_list_like, table.values())):
        columns = dict(table)
    else:
        try:
            columns = dict(keyed(table, labels).items())
        except ValueError as error:
            raise ValueError(f"adjust cannot be used: {error}") from None
    found = {name: by_sample(column, labels, f"values of {name}") for name, column in columns.items()}
    return pd.DataFrame({name: without_words(column) for name, column in found.items()}, range(len(labels)))


def numbers_if_written(cells: pd.Series) -> pd.Series:
    """Return a file's column as numbers, unless a cell holds a word or a code such as 007."""
    cells = without_words(cells)
    numbers = pd.to_numeric(cells, errors="coerce")
    return numbers if numbers.count() == cells.count() and not _has_codes(pd.Index(cells)) else cells


def design_matrix(covariates: pd.DataFrame) -> tuple[Floats, list[str]]:
    """Return independent columns that span the constant and the covariates, and how each one was taken."""
    columns, taken = [np.ones((len(covariates), 1))], []
    for name, values in covariates.items():
        numbers = None if values.dtype == "category" else _numbers(values, f"values of {name}")
        if numbers is None or (pd.api.types.infer_dtype(values) == "string" and _may_be_classes(values)):
            columns.append(pd.get_dummies(values).to_numpy(float))
            taken.append(f"{name} (as classes)")
        else:
            columns.append((numbers - numbers.mean())[:, None] / (numbers.std() or 1))
            taken.append(f"{name} (as a number)")
    return orth(np.hstack(columns)) * np.sqrt(len(covariates)), taken


def _numbers(values: pd.Series, what: str, *, required: bool = False) -> Floats | None:
    """Read values as numbers, or return None if they are the names of classes. Refuse what is neither."""
    codes, found = values.factorize()
    distinct = pd.Index(found)
    numbers = as_numbers(distinct).to_numpy()
    is_number = np.isfinite(numbers) & (required or not _has_codes(distinct))
    if is_number.all():
        return numbers[codes]
    # One value such as ">89" among ages must not turn every age into a class.
    if required or is_number.sum() > max(_MOST_CODES, (~is_number).sum()):
        raise ValueError(
            f"The {what} hold {listing(distinct[~is_number])} where finite numbers are expected. Replace or "
            "empty those cells, or make them categorical if they are classes (--kind, --adjust-classes)."
        )
    if not _may_be_classes(values):
        raise ValueError(
            f"The {what} are neither numbers nor classes: {len(values):,} samples have {len(distinct):,} "
            f"different ones, such as {listing(distinct)}. Give numbers, or merge them into a few classes."
        )
    return None


def _has_codes(values: pd.Index) -> bool:
    """Say whether any value has a leading zero, as a ZIP code may and an amount does not."""
    return bool(values.astype(str).str.match(r"0\d").any())


def _may_be_classes(values: pd.Series) -> bool:
    return values.nunique() <= max(_MOST_CODES, len(values) / 2)


def group_numbers(groups: Any, labels: pd.Index, samples: Array | slice = slice(None)) -> Array:
    """Return a number from zero for the group of each of some samples."""
    return _required(groups, labels, samples, "group").factorize()[0]


def group_name(groups: Any) -> str:
    """Return what one of some groups is called, such as "person", or nothing if there are no groups."""
    return "" if groups is None else str(getattr(groups, "name", None) or "group")


def time_ranks(times: Any, labels: pd.Index, samples: Array) -> Array:
    """Return the place in time of each of some samples, given numbers or dates. Equal times share one."""
    given = pd.Index(_required(times, labels, samples, "time").infer_objects())
    if given.dtype.kind not in "iufmM" and not isinstance(given, pd.PeriodIndex):
        numbers, dates = as_numbers(given), as_times(given)
        if numbers.hasnans and dates.hasnans:
            raise ValueError(f"Times must be numbers or ISO dates, unlike {listing(given[dates.isna()])}.")
        given = dates if numbers.hasnans else numbers
    return given.factorize(sort=True)[0]


def _required(values: Any, labels: pd.Index, samples: Array | slice, what: str) -> pd.Series:
    found = by_sample(values, labels, f"{what}s").iloc[samples]
    if found.hasnans:
        raise ValueError(
            f"No {what} is given for {listing(labels[found.index[found.isna()]])}. Give each one."
        )
    return found


def _only_column(table: pd.DataFrame, what: str) -> pd.Series:
    if table.shape[1] != 1:
        raise ValueError(f"The {what} must be one column beside the samples', not {listing(table.columns)}.")
    return table.iloc[:, 0]


def _are_row_numbers(index: pd.Index, labels: pd.Index) -> bool:
    """Say whether an index is pandas' default one, and would match numbered samples only by chance."""
    if is_labelled(index) or index.name is not None or not index.equals(pd.RangeIndex(len(index))):
        return False
    # Samples that are numbered from zero, and that all have a row, are taken to be numbered by row.
    return bool(locate(labels, index).min() != 0)


def by_sample(values: Any, labels: pd.Index, what: str) -> pd.Series:
    """Return values by the samples' positions: by label if both sides have labels, and otherwise in order."""
    is_dict, values = isinstance(values, Mapping), in_pandas(values)
    if isinstance(values, pd.DataFrame):
        values = _only_column(keyed(values, labels), what)
    if not (isinstance(values, pd.Series) and is_labelled(labels)):
        if np.shape(values) != (len(labels),):
            raise ValueError(
                f"The {what} have shape {np.shape(values)}. Give one for each of {len(labels):,} samples."
            )
        return pd.Series(values).reset_index(drop=True)
    found = one_each(matching(values, labels, f"The {what}"), labels, f"The {what}")
    if not is_dict and _are_row_numbers(values.index, labels):
        raise ValueError(
            f"The {what} are indexed by row number, but the samples are {listing(labels)}. Index them by "
            f"sample, as with set_index({labels.name!r}), or give an array in the samples' order. If the row "
            f"numbers are the samples' labels, say so with rename_axis({labels.name!r})."
        )
    # Reindexing would turn whole numbers into floats.
    return (found if found.dtype == "category" else found.astype(object)).reindex(range(len(labels)))
