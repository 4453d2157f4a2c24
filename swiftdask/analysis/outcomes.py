"""The samples' outcomes: matching them to a tensor, and dividing them into folds."""

import logging
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from swiftdask.native.arrays import Array
from swiftdask.tensor.keying import matching, one_each
from swiftdask.tensor.labels import as_numbers, as_times, is_labelled, listing

logger = logging.getLogger(__name__)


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
        outcomes = by_sample(y, labels, "outcomes").dropna()
        if len(outcomes) < len(labels):
            missing = len(labels) - len(outcomes)
            logger.warning(
                "Left out %s of %s samples, which have no outcome.", f"{missing:,}", f"{len(labels):,}"
            )
        classes, distinct = outcomes.factorize(sort=True)
        names = pd.Index(distinct)
        if len(names) < 2:
            raise ValueError(f"The outcomes must hold at least two classes, but they hold {names.tolist()}.")
        if len(names) == 2 and classes.mean() > 0.5:
            classes, names = 1 - classes, names[::-1]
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

        The period before the test set validates. A sample is left out of both if its group came earlier.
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


def group_numbers(groups: Any, labels: pd.Index, samples: Array | slice = slice(None)) -> Array:
    """Return a number from zero for the group of each of some samples."""
    return _required(groups, labels, samples, "group").factorize()[0]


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


def by_sample(values: Any, labels: pd.Index, what: str) -> pd.Series:
    """Return values by the samples' positions: by label if both sides have labels, and otherwise in order."""
    if not (isinstance(values, pd.Series) and is_labelled(labels)):
        if np.shape(values) != (len(labels),):
            raise ValueError(
                f"The {what} have shape {np.shape(values)}. Give one for each of {len(labels):,} samples."
            )
        return pd.Series(values).reset_index(drop=True)
    found = one_each(matching(values, labels, f"The {what}"), labels, f"The {what}")
    # Reindexing would turn whole numbers into floats.
    return found.astype(object).reindex(range(len(labels)))
