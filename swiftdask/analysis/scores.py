"""How alike the components of two models are."""

from collections.abc import Sequence

import numpy as np

from swiftdask.native.arrays import Floats


def congruences(first: Sequence[Floats], second: Sequence[Floats]) -> Floats:
    """Return, for every pair of components from two lists of factors, the product of their modes' cosines."""
    shapes = [[len(factor) for factor in factors] for factors in (first, second)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"The factors must be of the same modes, but their sizes are {shapes}.")
    cosines = [_unit(ours).T @ _unit(theirs) for ours, theirs in zip(first, second, strict=True)]
    products: Floats = np.prod(cosines, axis=0)
    return products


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
    from scipy.optimize import linear_sum_assignment

    scores = congruences(first, second)
    return float(scores[linear_sum_assignment(scores, maximize=True)].mean())


def _unit(factor: Floats) -> Floats:
    lengths = np.linalg.norm(factor, axis=0)
    return factor / np.where(lengths > 0, lengths, 1)
