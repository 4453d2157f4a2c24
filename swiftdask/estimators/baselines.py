"""The CP methods that SWIFT is compared with. They take the same input and give the same attributes."""

from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions

from swiftdask.costs.base import Cost
from swiftdask.costs.resolve import resolve_costs
from swiftdask.costs.structure import Groups
from swiftdask.cp.model import CPModel
from swiftdask.estimators.alignment import Matched
from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.fitting import FitArguments, Method
from swiftdask.native.arrays import Floats, Offsets
from swiftdask.runners.base import Runner
from swiftdask.solver.baselines import least_squares
from swiftdask.solver.baselines.cell_sampling import typical_entries
from swiftdask.solver.baselines.generalised import LOSSES, GeneralisedStep, project_generalised
from swiftdask.solver.baselines.penalised import OutcomePenalty, PenalisedStep, SimilarityPenalty
from swiftdask.solver.multiplicative import MultiplicativeStep
from swiftdask.solver.poisson import PoissonLoss
from swiftdask.solver.projection import Prior, blended, project
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.labels import is_labelled, positions_in

_STRENGTH = [Interval(Real, 0, np.inf, closed="left")]


class _NonnegativeLeastSquares(CPEstimator):
    """A baseline whose new rows are the nonnegative ones of least squared error."""

    def _fit_rows(self, matched: Matched, mode: int, runner: Runner, prior: Prior | None) -> Floats:
        solve = least_squares.solve_nonnegative
        rows = least_squares.project(matched.model, matched.tensor, mode, runner, solve)
        return blended(rows, prior)


@dataclass(eq=False, repr=False, kw_only=True)
class CPALS(CPEstimator):
    """CP under the squared error, by alternating least squares with momentum.

    The factors may be negative: the absolute values in each column sum to one. `objective_` is ‖X − X̂‖².

    Parameters
    ----------
    rank, init, n_init, max_iter, tol, random_state, n_jobs
        As for `SWIFT`. `tol` is relative to ‖X̂‖².
    """

    # These two are not parameters here, so the constructor leaves them out.
    cap: float | None = field(default=None, init=False)
    smoothing: float = field(default=0.0, init=False)

    def _settle(self, arguments: FitArguments, tensor: Tensor, runner: Runner) -> Method:
        return Method(least_squares.ExtrapolatedStep)

    def _fit_rows(self, matched: Matched, mode: int, runner: Runner, prior: Prior | None) -> Floats:
        return least_squares.project(matched.model, matched.tensor, mode, runner, least_squares.solve)


class CPNMU(_NonnegativeLeastSquares):
    """Nonnegative CP under the squared error, by the multiplicative updates of Lee and Seung.

    `objective_` is ‖X − X̂‖².

    Parameters
    ----------
    rank, init, n_init, cap, smoothing, max_iter, tol, random_state, n_jobs
        As for `SWIFT`. `tol` is relative to ‖X̂‖².
    """

    def _settle(self, arguments: FitArguments, tensor: Tensor, runner: Runner) -> Method:
        return Method(partial(least_squares.AlternatingStep, update=least_squares.multiply))


class CPAPR(CPEstimator):
    """Nonnegative CP under the Poisson loss, for counts.

    `objective_` is the generalised KL divergence Σ x log(x/m) − x + m, where m is the model's value.
    Under an exposure, it adds 0.003 times the mean exposure times the model's sum over unobserved cells.

    Parameters
    ----------
    rank, init, n_init, cap, smoothing, max_iter, tol, random_state, n_jobs
        As for `SWIFT`. `tol` is relative to ΣX, or to five times `objective_` if that is less, but to no less
        than ΣX / 100.

    Examples
    --------
    >>> CPAPR(rank=1).fit(np.array([[1, 2], [3, 6]])).factors_[0].round(3)
    array([[0.25],
           [0.75]])
    """

    fits_masses = True

    def _settle(self, arguments: FitArguments, tensor: Tensor, runner: Runner) -> Method:
        def make_step(tensor: Tensor, runner: Runner) -> MultiplicativeStep:
            return MultiplicativeStep(PoissonLoss(tensor, runner), rate_prior=arguments.rate_prior)

        return Method(make_step, is_by_sample=True)

    def _fit_rows(self, matched: Matched, mode: int, runner: Runner, prior: Prior | None) -> Floats:
        loss, rate_prior = PoissonLoss(matched.tensor, runner), self.fitted_.rate_prior
        return project(loss, matched.model, mode, sizes=matched.sizes, prior=prior, rate_prior=rate_prior)


@dataclass(eq=False, repr=False, kw_only=True)
class GCP(CPEstimator):
    """Nonnegative generalised CP, under the Bernoulli or the gamma loss.

    The loss has a term at every cell, so the zeros are sampled: `objective_` and `history_` are estimates.

    Parameters
    ----------
    loss
        With m the model's value and ε = 1e-10, ``"bernoulli"`` is Σ log(m + 1) − [x > 0] log(m + ε). It
        models the odds that a cell is not zero, so all positive values count alike. ``"gamma"`` is
        Σ x / (m + ε) + log(m + ε).
    rank, init, n_init, cap, smoothing, max_iter, tol, random_state, n_jobs
        As for `SWIFT`. An iteration is ten stochastic steps, and `tol` is relative to the sampled part of
        the loss, or to the number of cells if that is less.

    Attributes
    ----------
    loss_
        The loss of the fit, which `transform` uses.
    typical_rows_
        (modes, rank) loadings of a typical slice along each mode, for which `transform` samples its cells.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = CPEstimator._parameter_constraints | {
        "loss": [StrOptions(set(LOSSES))]
    }
    fitted_names = ("loss_", "typical_rows_")

    loss: str = "bernoulli"

    loss_: str = field(init=False)
    typical_rows_: Floats = field(init=False)

    def _settle(self, arguments: FitArguments, tensor: Tensor, runner: Runner) -> Method:
        make_step = partial(GeneralisedStep, loss=LOSSES[self.loss], seed=arguments.seed)
        return Method(make_step, attributes={"loss_": self.loss}, derive=_typical_rows)

    def _fit_rows(self, matched: Matched, mode: int, runner: Runner, prior: Prior | None) -> Floats:
        factors = [np.ones((1, f.shape[1])) if m == mode else f for m, f in enumerate(matched.model.factors)]
        typical_slice = CPModel(self.typical_rows_[mode, self.fitted_.projected_components], factors)
        rows = project_generalised(typical_slice, matched.tensor, mode, runner, LOSSES[self.loss_])
        return blended(rows, prior)


@dataclass(eq=False, repr=False, kw_only=True)
class SupervisedCP(_NonnegativeLeastSquares):
    """Nonnegative CP under the squared error, with a penalty that makes the samples' rows predict a class.

    `objective_` is ‖X − X̂‖² plus `omega` times the mean loss of a softmax regression of y on the rows.
    `fit` needs y: an array in the samples' order, or a Series indexed by their labels. A sample whose
    outcome is missing is fitted without one. `transform` uses no outcome.

    Parameters
    ----------
    omega
        The weight of the regression's loss.
    rank, init, n_init, cap, smoothing, max_iter, tol, random_state, n_jobs
        As for `SWIFT`. `tol` is relative to ‖X̂‖².
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = CPEstimator._parameter_constraints | {
        "omega": _STRENGTH
    }

    omega: float = 0.1

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _settle(self, arguments: FitArguments, tensor: Tensor, runner: Runner) -> Method:
        classes = _class_numbers(arguments.y, tensor.labels[tensor.modes[0]])
        known = np.flatnonzero(classes >= 0)
        penalty = OutcomePenalty(known, classes[known], float(self.omega))
        return Method(partial(PenalisedStep, penalties={0: penalty}))


@dataclass(eq=False, repr=False, kw_only=True)
class SimilarityCP(_NonnegativeLeastSquares):
    """Nonnegative CP under the squared error, with a penalty that gives similar indices similar rows.

    `objective_` is ‖X − X̂‖² plus `mu` times ‖S − BBᵀ‖² for each factor B whose mode has a cost. S holds
    each index's ⌊log₂ size⌋ + 2 largest similarities, symmetrised and normalised by their sums. The columns
    of B have scales of their own in the fit, which `weights_` then absorbs. `transform` uses no similarity.

    Parameters
    ----------
    mu
        The weight of the penalties.
    costs
        As for `SWIFT`. A similarity is 1 − cost, or zero if that is negative. A mode with no cost or a
        uniform one has no penalty.
    rank, init, n_init, cap, smoothing, max_iter, tol, random_state, n_jobs
        As for `SWIFT`. `tol` is relative to ‖X̂‖².
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = CPEstimator._parameter_constraints | {"mu": _STRENGTH}

    mu: float = 10.0
    costs: Any = "auto"

    def _settle(self, arguments: FitArguments, tensor: Tensor, runner: Runner) -> Method:
        penalties = {
            mode: SimilarityPenalty.from_cost(cost, float(self.mu), runner)
            for mode, cost in enumerate(resolve_costs(self.costs, tensor, runner, shaped=False))
            if cost is not None and not _is_uniform(cost)
        }
        return Method(partial(PenalisedStep, penalties=penalties))


def _typical_rows(model: CPModel) -> dict[str, Floats]:
    """Return what `GCP.transform` needs of every factor, since a model may be saved without its samples."""
    return {"typical_rows_": model.weights * np.array([typical_entries(factor) for factor in model.factors])}


def _is_uniform(cost: Cost) -> bool:
    return isinstance(cost.structure, Groups) and cost.structure.count == 1


def _class_numbers(y: Any, samples: pd.Index) -> Offsets:
    """Return the number of each sample's class, or -1 where its outcome is missing."""
    if y is None:
        raise ValueError(
            "SupervisedCP requires y to be passed, but the target y is None. Call fit(X, y), or use CPNMU."
        )
    if isinstance(y, pd.Series) and is_labelled(samples):
        y = y.iloc[positions_in(y.index, samples, "The outcomes in y")]
    y = np.asarray(y) if hasattr(y, "__array__") and not isinstance(y, pd.Series) else y
    if np.shape(y) != (len(samples),):
        raise ValueError(
            f"y must have one outcome for each of {len(samples):,} samples, not shape {np.shape(y)}."
        )
    numbers, classes = pd.Series(y).factorize()
    if len(classes) < 2:
        raise ValueError(f"y must hold at least two classes, not one class or none: {classes.tolist()}.")
    if classes.dtype.kind == "f" and np.mod(np.asarray(classes), 1).any():
        raise ValueError("y must hold classes, but it holds fractions. Bin the outcome first.")
    return numbers.astype(np.int64)
