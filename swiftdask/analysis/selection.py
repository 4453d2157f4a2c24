"""Choosing the rank, ρ and λ, by held-out fit and by stability between restarts."""

import itertools
import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from swiftdask.analysis.scores import factor_match_score
from swiftdask.cluster.choice import open_runner
from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.baselines import CPAPR
from swiftdask.estimators.swift import SWIFT
from swiftdask.native.arrays import Floats
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver.holdout import dispersion, information_gain, split
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.conversion import as_tensor
from swiftdask.transport.relaxation import Relaxation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

STABLE = 0.7
"""The factor match score from which restarts count as agreeing."""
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
        the ``stability``, and whether it is the one ``recommended``.
    best_params, estimator
        The recommended setting, and an unfitted estimator that has it.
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
        formats = dict.fromkeys(["gain", "error", "stability"], "{:.3f}".format)
        return f"{shown.to_string(index=False, formatters=formats)}\n\n{self.recommendation}"


def select(
    X: Any,
    ranks: Iterable[int],
    *,
    y: Any = None,
    rhos: Iterable[float] | None = None,
    lams: Iterable[float | tuple[float, float] | str] | None = None,
    estimator: CPEstimator | None = None,
    restarts: int = 3,
    client: Any = None,
) -> Selection:
    """Fit every setting several times, and recommend one.

    Each restart has its own seed, and holds out its own random quarter of the data. Among the settings whose
    restarts agree, the recommendation is the smallest rank that predicts that quarter as well as any.

    Parameters
    ----------
    X
        A tensor, in memory or in a store, or an array.
    ranks, rhos, lams
        The values to try, in every combination. By default ρ and λ are the estimator's.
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
    template = SWIFT() if estimator is None else estimator
    grid = _grid(template, {"rank": ranks, "rho": rhos, "lam": lams})
    if not isinstance(restarts, Integral) or restarts < 2:
        raise ValueError(f"restarts must be at least 2, as stability compares them, not {restarts!r}.")
    seeds = np.random.default_rng(template.random_state).choice(2**31, restarts, replace=False).tolist()
    # The largest ranks go first, so that the threads finish together.
    jobs = [(setting, seed) for setting in reversed(grid) for seed in seeds]
    logger.info("Fitting %d settings, %d times each", len(grid), restarts)
    tensor = as_tensor(X)
    with each_warning_once():
        piece = _piece(tensor, grid[-1]["rank"], client, template.n_jobs)
        with open_runner(client, template.n_jobs) as runner:
            trials = runner.map(partial(_trial, clone(template), tensor, y, piece), jobs)
    by_setting = [trials[start : start + restarts] for start in range(0, len(trials), restarts)][::-1]

    gains = np.array([[trial.gain for trial in row] for row in by_setting])
    stabilities = np.array([_stability(row) for row in by_setting])
    chosen, recommendation = recommend(grid, gains, stabilities)
    table = pd.DataFrame(grid).assign(
        gain=gains.mean(axis=1),
        error=_standard_errors(gains),
        stability=stabilities,
        recommended=np.arange(len(grid)) == chosen,
    )
    return Selection(table, grid[chosen], clone(template).set_params(**grid[chosen]), recommendation)


def recommend(grid: Sequence[dict[str, Any]], gains: Floats, stabilities: Floats) -> tuple[int, str]:
    """Return the number of the setting to use, and why. `gains` is (settings, restarts)."""
    ranks, means = np.array([setting["rank"] for setting in grid]), gains.mean(axis=1)
    is_stable = stabilities >= min(STABLE, stabilities.max())
    best = np.where(is_stable, means, -np.inf).argmax()
    # All settings share the held-out entries, so their differences are far steadier than their gains.
    slack = np.maximum(_standard_errors(gains - gains[best]), max(_WORTHWHILE * means[best], _LEAST_GAIN))
    as_good = np.flatnonzero(is_stable & (means >= means[best] - slack))
    chosen = int(min(as_good, key=lambda number: (ranks[number], -means[number])))

    named = ", ".join(f"{name} {value}" for name, value in grid[chosen].items())
    if stabilities[chosen] < STABLE:
        reason = "No setting is stable, and this one comes nearest. Try smaller ranks."
    elif means[chosen] < _LEAST_GAIN:
        reason = "No stable setting predicts better than the labels' overall shares."
    else:
        reason = "It is the smallest stable setting that predicts held-out data as well as any stable one."
        if (means[~is_stable] > means[best] + slack[~is_stable]).any():
            reason += " Others predict better, but their components change between restarts."
        elif ranks.min() < ranks[chosen] == ranks.max():
            reason += " It is also the largest rank tried, so try larger ones."
    return chosen, f"Recommended: {named}. {reason}"


@contextmanager
def each_warning_once() -> Iterator[None]:
    """Hold back the fits' warnings, and then give one of each kind. They differ only after a colon."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield
    for found in {str(warning.message).partition(":")[0]: warning for warning in caught}.values():
        warnings.warn_explicit(found.message, found.category, found.filename, found.lineno)


def _piece(tensor: Tensor, rank: int, client: Any, n_jobs: int | None) -> float:
    """Return the size of the pieces to hold out: twice the noise that a quick Poisson fit leaves."""
    rank = min(rank, tensor.nnz // (2 * sum(tensor.shape)))
    if rank == 0:
        return np.inf
    pilot = CPAPR(rank, max_iter=_PILOT_ITERATIONS, n_jobs=n_jobs).fit(tensor, client=client)
    with open_runner(client, n_jobs) as runner:
        left = dispersion(pilot.calibrated(), tensor, runner)
    # The fit takes up some of the noise with each of its parameters.
    return 2 * left / (1 - rank * sum(tensor.shape) / tensor.nnz)


class _Trial(NamedTuple):
    gain: float
    factors: list[Floats]


def _trial(
    template: CPEstimator, tensor: Tensor, y: Any, piece: float, job: tuple[dict[str, Any], int]
) -> _Trial:
    setting, seed = job
    with ThreadRunner(1) as runner:
        kept, held_out = split(tensor, seed, runner, piece)
        model = clone(template).set_params(**setting, random_state=seed, n_jobs=1).fit(kept, y)
        gain = information_gain(model.calibrated(), held_out, runner)
    logger.info("Fitted %s: %.3f bits", ", ".join(f"{name} {value}" for name, value in setting.items()), gain)
    return _Trial(gain, [f[:: 1 + len(f) // _MOST_COMPARED_ROWS].copy() for f in model.factors_])


def _grid(template: CPEstimator, choices: dict[str, Any]) -> list[dict[str, Any]]:
    """Return every combination by rising rank, having checked them all before any is fitted."""
    if not isinstance(template.init, str):
        raise ValueError("Restarts need starts of their own, so give an estimator with init='auto'.")
    given = {}
    for name, values in choices.items():
        if values is None and name != "rank":
            continue
        if name not in template.get_params():
            raise ValueError(f"{type(template).__name__} has no {name}. Leave out {name}s.")
        listed = [_plain(value) for value in values] if isinstance(values, Iterable) else []
        if not listed:
            raise ValueError(f"{name}s must be a list of one or more values, not {values!r}.")
        given[name] = list(dict.fromkeys(listed))
    grid = [dict(zip(given, values, strict=True)) for values in itertools.product(*given.values())]
    for setting in grid:
        type(template)().set_params(rank=setting["rank"])._validate_params()
        lam = setting.get("lam", "auto")
        Relaxation.of(setting.get("rho", 1), 1 if lam == "auto" else lam)
    return sorted(grid, key=lambda setting: setting["rank"])


def _plain(value: Any) -> Any:
    """Return a NumPy number as a Python one, and a pair as a tuple."""
    plain = np.asarray(value).tolist()
    return tuple(plain) if isinstance(plain, list) else plain


def _stability(trials: Sequence[_Trial]) -> float:
    pairs = itertools.combinations(trials, 2)
    return float(np.mean([factor_match_score(first.factors, second.factors) for first, second in pairs]))


def _standard_errors(gains: Floats) -> Floats:
    errors: Floats = gains.std(axis=1, ddof=1) / np.sqrt(gains.shape[1])
    return errors
