"""The samples' outcomes: matching them to a tensor, and dividing them into folds."""

import logging
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from swiftdask.native.arrays import Array
from swiftdask.tensor.base import is_labelled
from swiftdask.tensor.labels import listing, locate

logger = logging.getLogger(__name__)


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
        outcomes = _by_sample(y, labels, "outcomes").dropna()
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
        numbers = _by_sample(groups, labels, "groups").factorize()[0][samples]
        if (numbers < 0).any():
            raise ValueError(f"No group is given for {listing(labels[samples[numbers < 0]])}. Give each one.")
        return cls(samples, classes, names, numbers)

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


def _by_sample(values: Any, labels: pd.Index, what: str) -> pd.Series:
    """Return values by the samples' positions: by label if both sides have labels, and otherwise in order."""
    if not (isinstance(values, pd.Series) and is_labelled(labels)):
        if np.shape(values) != (len(labels),):
            raise ValueError(
                f"The {what} have shape {np.shape(values)}. Give one for each of {len(labels):,} samples."
            )
        return pd.Series(values).reset_index(drop=True)
    positions = locate(values.index, labels)
    if (positions < 0).all():
        raise ValueError(
            f"The {what} are for {listing(values.index)}, but the samples are {listing(labels)}. "
            "Index them by the samples' labels."
        )
    pairs = pd.DataFrame({"position": positions, "value": values.array})[positions >= 0]
    found = pairs.dropna().drop_duplicates().set_index("position")["value"]
    if not found.index.is_unique:
        repeated = labels[found.index[found.index.duplicated()]]
        raise ValueError(f"The {what} of {listing(repeated)} disagree. Keep one for each sample.")
    # Reindexing would turn whole numbers into floats.
    return found.astype(object).reindex(range(len(labels)))
