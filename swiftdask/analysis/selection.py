"""Choosing the rank, ρ, λ, the resolution and the costs' strengths, by held-out fit and by stability."""

import itertools
import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from swiftdask.analysis.refitting import STABLE, check_template, side_by_side, with_observed_rows
from swiftdask.analysis.scores import paired
from swiftdask.cluster.choice import open_runner
from swiftdask.costs import Scaled
from swiftdask.costs.parts import PartsCost
from swiftdask.costs.resolve import entries_by_mode, recipes_by_name, resolve_costs
from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.baselines import CPAPR
from swiftdask.estimators.storing import draw_seed
from swiftdask.estimators.swift import SWIFT
from swiftdask.native.arrays import Floats
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver.holdout import dispersion, information_gain, split
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.parts import STACKED_MODE, mode_range, mode_ranges

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

# A larger model must predict better by at least this share of the gain, and by this many bits.
_LEAST_RELATIVE_GAIN, _LEAST_GAIN = 0.01, 0.001
_PILOT_ITERATIONS = 30
# Restarts are compared on this many evenly spread rows of a longer mode, so that few are held at once.
_MOST_COMPARED_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class Selection:
    """What `select` found.

    Attributes
    ----------
    table
        A row for each setting: its parameters, the held-out ``gain`` in bits with its standard ``error``,
        the components' mean ``stability`` and that of the ``weakest``, and whether it is ``recommended``.
    best_params, estimator
        The parameters of the recommended setting, and an unfitted estimator that has them.
    recommendation
        The choice and its reasons, in words.
    """

    table: pd.DataFrame
    best_params: dict[str, Any]
    estimator: CPEstimator
    recommendation: str

    def plot(self) -> "Figure":
        """Plot held-out gain and stability against the rank."""
        from swiftdask.analysis.plots import plot_selection

        return plot_selection(self.table, STABLE)

    def __repr__(self) -> str:
        shown = self.table.assign(recommended=self.table["recommended"].map({True: "*", False: ""}))
        formats = dict.fromkeys(["gain", "error", "stability", "weakest"], "{:.3f}".format)
        return f"{shown.to_string(index=False, formatters=formats)}\n\n{self.recommendation}"


def select(
    X: Any,
    ranks: Iterable[int],
    *,
    y: Any = None,
    rhos: Iterable[float] | None = None,
    lams: Iterable[float | tuple[float, float] | str] | None = None,
    strengths: Iterable[float] | Mapping[str | int, Iterable[float]] | None = None,
    resolutions: Iterable[int | Mapping[str | int, int | None] | None] | None = None,
    estimator: CPEstimator | None = None,
    restarts: int = 3,
    client: Any = None,
) -> Selection:
    """Fit every setting several times, and recommend one.

    Each restart has its own seed, and holds out its own random quarter of the data. Among the settings whose
    components are all stable, the smallest rank that predicts that quarter as well as any is recommended.

    Parameters
    ----------
    X
        A tensor, in memory or in a store, or an array.
    ranks, rhos, lams, resolutions
        The values to try, in every combination. By default ρ, λ and the resolution are the estimator's. Among
        the resolutions, None is a row for every label. Held-out data compare them all, as objectives cannot.
    strengths
        The numbers to divide the costs by, so that 2 makes moves twice as easy: a list for all of the
        estimator's costs, or a dict of lists by mode or part. Zero, which is no cost, is always tried too.
    y
        The samples' outcomes, for an estimator that needs them. They play no part in the scores.
    estimator
        Gives all other parameters: the costs, say, or a baseline. By default, ``SWIFT()``. A fitted one takes
        only data that it could be updated with.
    restarts
        The number of fits of each setting.
    client
        The Dask client on which to run the fits side by side. By default the current one, or else the
        estimator's `n_jobs` threads.
    """
    template = SWIFT() if estimator is None else estimator
    tensor = as_tensor(X)
    check_template(template, tensor)
    choices = {"rank": ranks, "rho": rhos, "lam": lams, "resolution": resolutions}
    grid, scaled = _grid(template, choices, strengths, tensor)
    if not isinstance(restarts, Integral) or restarts < 2:
        raise ValueError(f"restarts must be at least 2, as stability compares them, not {restarts!r}.")
    rng = np.random.default_rng(draw_seed(template.random_state))
    seeds = rng.choice(2**31, restarts, replace=False).tolist()
    # The largest ranks go first, so that the threads finish together.
    jobs = [(number, seed) for number in reversed(range(len(grid))) for seed in seeds]
    logger.info("Fitting %d settings, %d times each", len(grid), restarts)
    piece = _held_out_piece_size(tensor, grid[-1]["rank"], client, template.n_jobs)
    prepared = _with_built_costs(template, tensor, client)
    estimators = [clone(prepared).set_params(**_parameters(prepared, each, scaled, tensor)) for each in grid]
    trials = side_by_side(partial(_trial, estimators, tensor, y, piece), jobs, client, template.n_jobs)
    by_setting = [trials[start : start + restarts] for start in range(0, len(trials), restarts)][::-1]

    gains = np.array([[trial.gain for trial in row] for row in by_setting])
    stabilities = [_stabilities(row) for row in by_setting]
    weakest = np.array([each.min() for each in stabilities])
    chosen, recommendation = recommend(grid, gains, weakest)
    table = pd.DataFrame(grid).assign(
        gain=gains.mean(axis=1),
        error=_standard_errors(gains),
        stability=[each.mean() for each in stabilities],
        weakest=weakest,
        recommended=np.arange(len(grid)) == chosen,
    )
    if resolutions is not None:  # Among numbers, None would turn into NaN.
        table["resolution"] = pd.Series([setting["resolution"] for setting in grid], dtype=object)
    recommendation = " ".join([recommendation, *_worth_of_costs(grid, gains, chosen)])
    best = _parameters(template, grid[chosen], scaled, tensor)
    return Selection(table, best, clone(template).set_params(**best), recommendation)


def recommend(grid: Sequence[dict[str, Any]], gains: Floats, stabilities: Floats) -> tuple[int, str]:
    """Return the number of the setting to use, and why.

    `gains` is (settings, restarts), and `stabilities` are those of each setting's weakest component.
    """
    ranks, means = np.array([setting["rank"] for setting in grid]), gains.mean(axis=1)
    is_stable = stabilities >= min(STABLE, stabilities.max())
    best = np.where(is_stable, means, -np.inf).argmax()
    # All settings share the held-out entries, so their differences are far steadier than their gains.
    negligible = max(_LEAST_RELATIVE_GAIN * means[best], _LEAST_GAIN)
    tolerance = np.maximum(_standard_errors(gains - gains[best]), negligible)
    as_good = np.flatnonzero(is_stable & (means >= means[best] - tolerance))
    chosen = int(min(as_good, key=lambda number: (ranks[number], -means[number])))

    named = ", ".join(f"{name} {value}" for name, value in grid[chosen].items())
    if stabilities[chosen] < STABLE:
        reason = "No setting is stable in every component, and this one comes nearest. Try smaller ranks."
    elif means[chosen] < _LEAST_GAIN:
        reason = "No stable setting predicts better than the labels' overall shares."
    else:
        reason = "It is the smallest stable setting that predicts held-out data as well as any stable one."
        if (means[~is_stable] > means[best] + tolerance[~is_stable]).any():
            reason += " Others predict better, but some of their components change between restarts."
        elif ranks.min() < ranks[chosen] == ranks.max():
            reason += " It is also the largest rank tried, so try larger ones."
    return chosen, f"Recommended: {named}. {reason}"


def _worth_of_costs(grid: Sequence[dict[str, Any]], gains: Floats, chosen: int) -> Iterator[str]:
    """Compare the best strength of each cost with none, all else being as in the chosen setting."""
    for name in filter(lambda name: name.endswith("strength"), grid[chosen]):
        alike = [n for n, setting in enumerate(grid) if setting | {name: 0} == grid[chosen] | {name: 0}]
        none, *others = sorted(alike, key=lambda number: grid[number][name])
        best = max(others, key=lambda number: gains[number].mean())
        differences = gains[[best]] - gains[none]
        worth, error = differences.mean(), _standard_errors(differences)[0]
        verdict = "helps" if worth > max(2 * error, _LEAST_GAIN) else "does not clearly help"
        yield (
            f"The {name.removesuffix('strength')}cost {verdict}: at strength {grid[best][name]:g} it is "
            f"worth {worth:+.3f} ± {error:.3f} bits against no cost."
        )


def _held_out_piece_size(tensor: Tensor, rank: int, client: Any, n_jobs: int | None) -> float:
    """Return the size of the pieces to hold out: twice the noise that a quick Poisson fit leaves."""
    rank = min(rank, tensor.nnz // (2 * sum(tensor.shape)))
    if rank == 0:
        return np.inf
    pilot = CPAPR(rank, max_iter=_PILOT_ITERATIONS, n_jobs=n_jobs)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        pilot.fit(tensor, client=client)
    with open_runner(client, n_jobs) as runner:
        left = dispersion(pilot.calibrated(), tensor, runner)
    # Each fitted parameter absorbs some noise, so the residual is corrected for its degrees of freedom.
    return 2 * left / (1 - rank * sum(tensor.shape) / tensor.nnz)


class _Trial(NamedTuple):
    gain: float
    factors: list[Floats]


def _trial(
    estimators: list[CPEstimator], tensor: Tensor, y: Any, piece: float, job: tuple[int, int]
) -> _Trial:
    number, seed = job
    with ThreadRunner(1) as runner:
        kept, held_out = split(tensor, seed, runner, piece)
        model = clone(estimators[number]).set_params(random_state=seed, n_jobs=1).fit(kept, y)
        calibrated = model.calibrated()
        gain = information_gain(calibrated, held_out, runner)
    factors = with_observed_rows(calibrated.factors, tensor.exposure)
    return _Trial(gain, [f[:: 1 + len(f) // _MOST_COMPARED_ROWS].copy() for f in factors])


def _with_built_costs(template: CPEstimator, tensor: Tensor, client: Any) -> CPEstimator:
    """Build the costs once for all the fits, unless one is learnt from data that a fit must hold out."""
    if not isinstance(template, SWIFT):
        return template
    recipes = recipes_by_name(template.costs, tensor.modes, tensor.parts)
    if not all(recipe.is_outside for recipe in recipes.values() if recipe):
        return template
    with open_runner(client, template.n_jobs) as runner:
        built = dict(zip(tensor.modes, resolve_costs(template.costs, tensor, runner), strict=True))
    if isinstance(stacked := built[tensor.modes[STACKED_MODE]], PartsCost):
        built |= stacked.parts
    costs = {name: recipe and built[name] for name, recipe in recipes.items()}
    return clone(template).set_params(costs=costs)


def _grid(
    template: CPEstimator, choices: dict[str, Any], strengths: Any, tensor: Tensor
) -> tuple[list[dict[str, Any]], dict[str, list[str]]]:
    """Return every combination by rising rank, and the modes of each strength that it names."""
    if not isinstance(template.init, str):
        raise ValueError("Restarts need starts of their own, so give an estimator with init='auto'.")
    given = {}
    for name, values in choices.items():
        if values is None and name != "rank":
            continue
        if name not in template.get_params():
            raise ValueError(f"{type(template).__name__} has no {name}. Leave out {name}s (--{name}).")
        given[name] = _distinct_values(values, name)
        for value in given[name]:
            clone(template).set_params(**{name: value}).check_params()
    given["rank"].sort()

    scaled = {}
    for column, names, values in [] if strengths is None else _strengths(template, strengths, tensor):
        scaled[column], given[column] = names, sorted({0, *values})
    return [dict(zip(given, values, strict=True)) for values in itertools.product(*given.values())], scaled


def _strengths(
    template: CPEstimator, strengths: Any, tensor: Tensor
) -> Iterator[tuple[str, list[str], list[float]]]:
    """Yield, for each list of strengths, its column in the table, its modes or parts, and its values."""
    if not isinstance(template, SWIFT):
        raise ValueError(f"{type(template).__name__} moves no mass. Leave out strengths (--strength).")
    recipes = recipes_by_name(template.costs, tensor.modes, tensor.parts)
    with_cost = [name for name, recipe in recipes.items() if recipe]
    ranges = mode_ranges(tensor.modes, tensor.shape, tensor.parts)
    for key, values in strengths.items() if isinstance(strengths, Mapping) else [(None, strengths)]:
        column, names = "strength", with_cost
        if key in tensor.parts:
            column, names = f"{key} strength", [name for name in with_cost if name == key]
        elif key is not None:
            axis, _ = mode_range(key, tensor.modes, tensor.shape, tensor.parts)
            column = f"{tensor.modes[axis]} strength"
            names = [name for name in with_cost if ranges[name][0] == axis]
        listed = _distinct_values(values, "strength")
        if not (all(isinstance(each, int | float) and 0 <= each < np.inf for each in listed) and any(listed)):
            raise ValueError(f"strengths must be nonnegative numbers, and not all zero, unlike {listed}.")
        if not names:
            raise ValueError(f"There is no cost to try the {column} of. Give one in costs (--cost).")
        yield column, names, listed


def _parameters(
    template: CPEstimator, setting: dict[str, Any], scaled: dict[str, list[str]], tensor: Tensor
) -> dict[str, Any]:
    """Return a setting with costs in place of its strengths."""
    parameters = {name: value for name, value in setting.items() if name not in scaled}
    if scaled:
        costs = recipes_by_name(template.get_params()["costs"], tensor.modes, tensor.parts)
        for column, names in scaled.items():
            costs |= {name: Scaled(costs[name], setting[column]) for name in names}
        parameters["costs"] = entries_by_mode(costs, tensor.modes, tensor.parts)
    return parameters


def _distinct_values(values: Any, name: str) -> list[Any]:
    listed = [_python_value(value) for value in values] if isinstance(values, Iterable) else []
    if not listed:
        raise ValueError(f"{name}s must be a list of one or more values, not {values!r}.")
    return [value for number, value in enumerate(listed) if value not in listed[:number]]


def _python_value(value: Any) -> Any:
    """Return a NumPy number as a Python one, and a pair as a tuple."""
    plain = np.asarray(value).tolist()
    return tuple(plain) if isinstance(plain, list) else plain


def _stabilities(trials: Sequence[_Trial]) -> Floats:
    """Return each component's mean congruence with the other restarts, for the most typical restart.

    Restarts share most of their data, and so agree more than resamples do. The product over all modes makes
    up for that, being stricter than the bootstrap's `agreements`.
    """
    by_trial = [
        np.mean([paired(ours.factors, theirs.factors)[2] for theirs in trials if theirs is not ours], axis=0)
        for ours in trials
    ]
    return max(by_trial, key=np.sum)


def _standard_errors(gains: Floats) -> Floats:
    return gains.std(axis=1, ddof=1) / np.sqrt(gains.shape[1])
