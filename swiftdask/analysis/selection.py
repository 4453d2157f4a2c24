"""Choosing the rank, ρ, λ and the costs' strengths, by held-out fit and by stability between restarts."""

import itertools
import logging
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from swiftdask.analysis.scores import paired, with_observed_rows
from swiftdask.cluster.choice import open_runner
from swiftdask.costs import Scaled
from swiftdask.costs.resolve import recipes_by_mode
from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.baselines import CPAPR
from swiftdask.estimators.swift import SWIFT
from swiftdask.native.arrays import Floats
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver.holdout import dispersion, information_gain, split
from swiftdask.tensor.base import Tensor, mode_number
from swiftdask.tensor.conversion import as_tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

STABLE = 0.7
"""The mean congruence with its partners in other fits from which a component counts as stable."""
# A larger model must predict better by at least this share of the gain, and by this many bits.
_WORTHWHILE, _LEAST_GAIN = 0.01, 0.001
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
    ranks, rhos, lams
        The values to try, in every combination. By default ρ and λ are the estimator's.
    strengths
        The numbers to divide the costs by, so that 2 makes moves twice as easy: a list for all of the
        estimator's costs, or a dict of lists by mode. Zero, which is no cost, is always tried too.
    y
        The samples' outcomes, for an estimator that needs them. They play no part in the scores.
    estimator
        Gives all other parameters: the costs, say, or a baseline. By default, ``SWIFT()``.
    restarts
        The number of fits of each setting.
    client
        The Dask client on which to run the fits side by side. By default the current one, or else the
        estimator's `n_jobs` threads.
    """
    template, tensor = SWIFT() if estimator is None else estimator, as_tensor(X)
    grid, parameters = _grid(template, {"rank": ranks, "rho": rhos, "lam": lams}, strengths, tensor.modes)
    if not isinstance(restarts, Integral) or restarts < 2:
        raise ValueError(f"restarts must be at least 2, as stability compares them, not {restarts!r}.")
    seeds = np.random.default_rng(template.random_state).choice(2**31, restarts, replace=False).tolist()
    # The largest ranks go first, so that the threads finish together.
    jobs = [(number, seed) for number in reversed(range(len(grid))) for seed in seeds]
    logger.info("Fitting %d settings, %d times each", len(grid), restarts)
    piece = _piece(tensor, grid[-1]["rank"], client, template.n_jobs)
    estimators = [clone(template).set_params(**each) for each in parameters]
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
    recommendation = " ".join([recommendation, *_worth_of_costs(grid, gains, chosen)])
    return Selection(table, parameters[chosen], estimators[chosen], recommendation)


def recommend(grid: Sequence[dict[str, Any]], gains: Floats, stabilities: Floats) -> tuple[int, str]:
    """Return the number of the setting to use, and why.

    `gains` is (settings, restarts), and `stabilities` are those of each setting's weakest component.
    """
    ranks, means = np.array([setting["rank"] for setting in grid]), gains.mean(axis=1)
    is_stable = stabilities >= min(STABLE, stabilities.max())
    best = np.where(is_stable, means, -np.inf).argmax()
    # All settings share the held-out entries, so their differences are far steadier than their gains.
    slack = np.maximum(_standard_errors(gains - gains[best]), max(_WORTHWHILE * means[best], _LEAST_GAIN))
    as_good = np.flatnonzero(is_stable & (means >= means[best] - slack))
    chosen = int(min(as_good, key=lambda number: (ranks[number], -means[number])))

    named = ", ".join(f"{name} {value}" for name, value in grid[chosen].items())
    if stabilities[chosen] < STABLE:
        reason = "No setting is stable in every component, and this one comes nearest. Try smaller ranks."
    elif means[chosen] < _LEAST_GAIN:
        reason = "No stable setting predicts better than the labels' overall shares."
    else:
        reason = "It is the smallest stable setting that predicts held-out data as well as any stable one."
        if (means[~is_stable] > means[best] + slack[~is_stable]).any():
            reason += " Others predict better, but some of their components change between restarts."
        elif ranks.min() < ranks[chosen] == ranks.max():
            reason += " It is also the largest rank tried, so try larger ones."
    return chosen, f"Recommended: {named}. {reason}"


class _Source(NamedTuple):
    """A job in the form in which a runner streams its work."""

    job: Any

    def load(self) -> Any:
        return self.job


def side_by_side(
    fit: Callable[[Any], Result], jobs: Sequence[Any], client: Any, n_jobs: int | None
) -> list[Result]:
    """Run whole fits in parallel. Give each kind of their warnings once: they differ only after a colon."""
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        open_runner(client, n_jobs) as runner,
    ):
        warnings.simplefilter("ignore", ConvergenceWarning)
        finished = runner.stream(fit, [_Source(job) for job in jobs])
        results = list(tqdm(finished, "Fits", len(jobs), leave=False, disable=None, unit="fit"))
    for found in {str(warning.message).partition(":")[0]: warning for warning in caught}.values():
        warnings.warn_explicit(found.message, found.category, found.filename, found.lineno)
    return results


def _worth_of_costs(grid: Sequence[dict[str, Any]], gains: Floats, chosen: int) -> Iterable[str]:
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


def _piece(tensor: Tensor, rank: int, client: Any, n_jobs: int | None) -> float:
    """Return the size of the pieces to hold out: twice the noise that a quick Poisson fit leaves."""
    rank = min(rank, tensor.nnz // (2 * sum(tensor.shape)))
    if rank == 0:
        return np.inf
    pilot = CPAPR(rank, max_iter=_PILOT_ITERATIONS, n_jobs=n_jobs)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        pilot.fit(tensor, client=client)
    with open_runner(client, n_jobs) as runner:
        left = dispersion(pilot.calibrated(), tensor, runner)
    # The fit takes up some of the noise with each of its parameters.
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


def _grid(
    template: CPEstimator, choices: dict[str, Any], strengths: Any, modes: tuple[str, ...]
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Return every combination by rising rank, as it is shown and as parameters, having checked them all."""
    if not isinstance(template.init, str):
        raise ValueError("Restarts need starts of their own, so give an estimator with init='auto'.")
    given = {
        name: _listed(values, name)
        for name, values in choices.items()
        if values is not None or name == "rank"
    }
    for name in given.keys() - template.get_params().keys():
        raise ValueError(f"{type(template).__name__} has no {name}. Leave out {name}s (--{name}).")
    entries, scaled = [], {}
    if strengths is not None:
        if not isinstance(template, SWIFT):
            raise ValueError(f"{type(template).__name__} moves no mass. Leave out strengths (--strength).")
        entries = recipes_by_mode(template.costs, modes)
        for name, (numbers, values) in _scaled_modes(strengths, entries, modes).items():
            scaled[name], given[name] = numbers, sorted({0, *values})

    grid = [dict(zip(given, values, strict=True)) for values in itertools.product(*given.values())]
    settings = []
    for shown in grid:
        parameters = {name: value for name, value in shown.items() if name not in scaled}
        clone(template).set_params(**parameters).check_params()
        if scaled:
            by_mode = {number: shown[name] for name, numbers in scaled.items() for number in numbers}
            parameters["costs"] = [
                Scaled(entry, by_mode[number]) if number in by_mode else entry
                for number, entry in enumerate(entries)
            ]
        settings.append((shown, parameters))
    settings.sort(key=lambda pair: pair[0]["rank"])
    return [shown for shown, _ in settings], [parameters for _, parameters in settings]


def _scaled_modes(strengths: Any, entries: list[Any], modes: tuple[str, ...]) -> dict[str, Any]:
    """Return, by its column in the table, the modes that a list of strengths is for, and that list."""
    with_cost = [number for number, entry in enumerate(entries) if entry is not None]
    found = {"strength": (with_cost, strengths)}
    if isinstance(strengths, Mapping):
        numbered = {mode_number(modes, mode): values for mode, values in strengths.items()}
        found = {f"{modes[number]} strength": ([number], values) for number, values in numbered.items()}
    for name, (numbers, values) in found.items():
        listed = _listed(values, "strength")
        if not (all(isinstance(each, Real) and 0 <= each < np.inf for each in listed) and any(listed)):
            raise ValueError(f"strengths must be nonnegative numbers, and not all zero, unlike {listed}.")
        if not numbers or set(numbers) - set(with_cost):
            raise ValueError(
                f"There is no cost to try the {name} of. Give the estimator one in costs (--cost)."
            )
        found[name] = numbers, listed
    return found


def _listed(values: Any, name: str) -> list[Any]:
    listed = [_plain(value) for value in values] if isinstance(values, Iterable) else []
    if not listed:
        raise ValueError(f"{name}s must be a list of one or more values, not {values!r}.")
    return [value for number, value in enumerate(listed) if value not in listed[:number]]


def _plain(value: Any) -> Any:
    """Return a NumPy number as a Python one, and a pair as a tuple."""
    plain = np.asarray(value).tolist()
    return tuple(plain) if isinstance(plain, list) else plain


def _stabilities(trials: Sequence[_Trial]) -> Floats:
    """Return each component's mean congruence with the other restarts, for the most typical restart."""
    by_trial = [
        np.mean([paired(ours.factors, theirs.factors)[2] for theirs in trials if theirs is not ours], axis=0)
        for ours in trials
    ]
    most_typical: Floats = max(by_trial, key=np.sum)
    return most_typical


def _standard_errors(gains: Floats) -> Floats:
    errors: Floats = gains.std(axis=1, ddof=1) / np.sqrt(gains.shape[1])
    return errors
