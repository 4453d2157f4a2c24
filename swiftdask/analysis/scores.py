"""How alike the components of two models are."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from swiftdask.estimators.base import CPEstimator
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.labels import locate
from swiftdask.tensor.parts import mode_range


def congruences(first: Sequence[Floats], second: Sequence[Floats]) -> Floats:
    """Return, for every pair of components from two lists of factors, the product of their modes' cosines."""
    shapes = [[len(factor) for factor in factors] for factors in (first, second)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"The factors must be of the same modes, but their sizes are {shapes}.")
    cosines = [
        _unit_columns(ours).T @ _unit_columns(theirs) for ours, theirs in zip(first, second, strict=True)
    ]
    return np.prod(cosines, axis=0)


def paired(first: Sequence[Floats], second: Sequence[Floats]) -> tuple[Array, Array, Floats]:
    """Pair components one to one, for the largest sum of congruences. Return numbers and congruences."""
    scores = congruences(first, second)
    ours, theirs = linear_sum_assignment(scores, maximize=True)
    return ours, theirs, np.minimum(scores[ours, theirs], 1)


def factor_match_score(first: Sequence[Floats], second: Sequence[Floats]) -> float:
    """Return how well two models' components agree: 1 if they are the same but for order and scale.

    It is the product of the modes' cosines, averaged over the best pairing of components. If the ranks
    differ, the larger model's spare components do not count.

    Parameters
    ----------
    first, second
        A (size, rank) matrix for each mode, such as a model's ``factors_``.

    Examples
    --------
    >>> factor_match_score([np.eye(2), np.eye(2)], [np.eye(2)[::-1], 3 * np.eye(2)[::-1]])
    1.0
    """
    return float(paired(first, second)[2].mean())


def _unit_columns(factor: Floats) -> Floats:
    lengths = np.linalg.norm(factor, axis=0)
    return factor / np.where(lengths > 0, lengths, 1)


def align(a: CPEstimator, b: CPEstimator, *, modes: Sequence[str | int] | None = None) -> pd.DataFrame:
    """Pair the components of two models, on the labels that both have.

    The models may differ in estimator, rank, samples, labels and periods. A pair's score is the product of
    the modes' cosines, from 0 to 1, and the pairing is the one with the largest sum of scores.

    Parameters
    ----------
    a, b
        Fitted models.
    modes
        The modes or parts to compare. By default, every mode but the samples' in which the models share
        labels.

    Returns
    -------
    DataFrame
        ``a`` and ``b`` are component numbers, in the order of the first, beside their ``score``. The spare
        components of the larger model are left out.
    """
    if modes is None:
        # Two stacked models are compared on all their parts at once, as their fits saw them.
        names = list(a.modes_ if a.fitted_.parts and b.fitted_.parts else a.fitted_.named_modes)[1:]
    else:
        axes = [mode_range(mode, a.modes_, a.shape_, a.fitted_.parts)[0] for mode in modes]
        names = [
            mode if isinstance(mode, str) else a.modes_[axis] for mode, axis in zip(modes, axes, strict=True)
        ]
    ours, theirs = [], []
    for name in names:
        found = np.array([-1])
        if name in (*b.modes_, *b.fitted_.parts):
            first, second = (model.factor(name, raw=False) for model in (a, b))
            found = locate(first.index, second.index)
        if (found >= 0).any():
            ours.append(first.to_numpy()[found >= 0])
            theirs.append(second.to_numpy()[found[found >= 0]])
        elif modes is not None:
            raise ValueError(f"The models share no label of {name}. Leave it out of modes.")
    if not ours:
        raise ValueError(
            f"The models share no label of {', '.join(names)}, so their components cannot be compared. "
            "Read both tensors with the same names for their modes."
        )
    return pd.DataFrame(dict(zip(["a", "b", "score"], paired(ours, theirs), strict=True)))
