"""The SWIFT estimator."""

import logging
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from swiftdask.cluster.choice import open_runner
from swiftdask.costs.resolve import resolve_costs
from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.plan import Plan, make_plan
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.capping import capped
from swiftdask.solver.diagnosis import Diagnosis, diagnose
from swiftdask.solver.driver import Progress, Step
from swiftdask.solver.encoder import Encoder, SemanticSpace, encoded_rows
from swiftdask.solver.factor_prior import regressed_rows
from swiftdask.solver.multiplicative import MultiplicativeStep
from swiftdask.solver.paper import PaperStep
from swiftdask.solver.projection import project
from swiftdask.solver.restarts import under_present_loss
from swiftdask.solver.smoothing import RowPrior
from swiftdask.solver.updates import Update
from swiftdask.solver.wasserstein import WassersteinLoss
from swiftdask.tensor.base import Tensor, mode_number
from swiftdask.tensor.conversion import as_tensor
from swiftdask.transport.relaxation import Relaxation

logger = logging.getLogger(__name__)

_LAM, _FIRM_LAM = (1.0, 10.0), (1.0, 100.0)
_SMOOTHING = 200.0


class SWIFT(CPEstimator):
    """Nonnegative CP factorization under a Wasserstein loss.

    The loss sums, over every fibre of every mode that has a cost, the relaxed entropic cost of transport
    between the model's fibre and the data's. A model that puts mass on a near label loses less than one
    that puts it on a far one.

    Parameters
    ----------
    rank
        The number of components.
    rho
        The inverse weight of the entropy. The larger it is, the less the plans blur.
    lam
        How firmly plans keep to the model's mass and to the data's. One number sets both, as the paper does.
        ``"auto"`` is (1, 10), or (1, 100) if the events look independent, or if most nonzeros are alone in
        their fibres and none is capped.
    costs
        ``"auto"``, ``"cosine"``, a list, or a dict by mode. An entry is a matrix, a labelled DataFrame, a
        recipe from `swiftdask.costs` or its name, or None for no transport along that mode.
    init
        ``"auto"`` for the topics of the tensor's marginals, ``"random"``, a list of factor matrices, or
        (weights, factors).
    n_init
        The number of starts. The fit with the lowest objective is kept, with its own `history_`.
    method
        ``"newton"``, or ``"paper"`` for the published iteration, which is far slower.
    sinkhorn_steps
        The Sinkhorn steps in each iteration of ``method="paper"``.
    sparsity
        A penalty on the entropy of each component, which concentrates it on fewer labels: one strength for
        all modes but the samples', or a dict by mode. Try 0.05 to 0.5.
    cap
        A value to which larger ones are lowered, in `fit` and `transform`, or None. ``"auto"`` caps counts
        at one event if much of the mass is in isolated large counts, and otherwise leaves them alone.
    smoothing
        How many nonzeros' worth `transform` gives to a prior from the labels that a sample holds. ``"auto"``
        is 200 if the samples' nonzeros come in clumps, as in documents or claims, and otherwise 0.

        The data decide `lam`, `cap` and `smoothing` only if `costs` is ``"auto"`` or a dict, and `lam` is not
        one number. Otherwise ``"auto"`` is (1, 10), None and 0: the plain loss, on the data as given.
    fixed_modes
        The modes whose factors stay as `init` gives them.
    max_iter, tol
        The fit stops after `max_iter` iterations, or once each of the last three gained less than `tol`
        times λ₁ΣΔ.
    random_state
        The seed of the start.
    n_jobs
        The number of threads, when no Dask client is in use. -1 is every core.
    device
        ``"cpu"``.

    Attributes
    ----------
    costs_
        The cost that each mode got, or None.
    encoder_
        The map from a sample's labels to its prior, or None without smoothing.
    lam_, cap_, smoothing_
        What those parameters came to. `CPEstimator` lists the other attributes.

    Examples
    --------
    >>> counts = np.kron(np.diag([3.0, 1.0]), np.ones((4, 3)))  # Two groups of samples and of features.
    >>> model = SWIFT(rank=2).fit(counts)
    >>> model.factors_[1].argmax(axis=1)
    array([0, 0, 0, 1, 1, 1])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = CPEstimator._parameter_constraints | {
        "method": [StrOptions({"newton", "paper"})],
        "sinkhorn_steps": [Interval(Integral, 1, None, closed="left")],
        "sparsity": [Interval(Real, 0, None, closed="left"), Mapping],
        "cap": [StrOptions({"auto"}), Interval(Real, 0, None, closed="neither"), None],
        "smoothing": [StrOptions({"auto"}), Interval(Real, 0, None, closed="left")],
        "fixed_modes": [list, tuple],
        "device": [StrOptions({"cpu"})],
    }

    encoder_: Encoder | None = None

    def __init__(
        self,
        rank: int = 10,
        *,
        rho: float = 10.0,
        lam: float | tuple[float, float] | str = "auto",
        costs: Any = "auto",
        init: Any = "auto",
        n_init: int = 1,
        method: str = "newton",
        sinkhorn_steps: int = 25,
        sparsity: float | Mapping[str | int, float] = 0.0,
        cap: float | str | None = "auto",
        smoothing: float | str = "auto",
        fixed_modes: tuple[str | int, ...] = (),
        max_iter: int = 200,
        tol: float = 1e-4,
        random_state: int | None = 0,
        n_jobs: int | None = -1,
        device: str = "cpu",
    ) -> None:
        self.rank = rank
        self.rho = rho
        self.lam = lam
        self.costs = costs
        self.init = init
        self.n_init = n_init
        self.method = method
        self.sinkhorn_steps = sinkhorn_steps
        self.sparsity = sparsity
        self.cap = cap
        self.smoothing = smoothing
        self.fixed_modes = fixed_modes
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    @property
    def _relaxation(self) -> Relaxation:
        return Relaxation.of(self.rho, self.lam_)

    def _prepared(self, tensor: Tensor, runner: Runner) -> Tensor:
        has_auto_lam = isinstance(self.lam, str) and self.lam == "auto"
        self.lam_: Any = _LAM if has_auto_lam else self.lam
        relaxation, _ = self._relaxation, self._update(tensor.modes)  # Both refuse bad parameters.
        self._plan(tensor, runner).enforce()

        has_auto_costs = (
            self.costs == "auto" if isinstance(self.costs, str) else isinstance(self.costs, Mapping)
        )
        is_open = has_auto_costs and not isinstance(self.lam, Real)
        found = diagnose(tensor, int(self.rank), runner) if is_open else Diagnosis()
        self.cap_ = found.cap if isinstance(self.cap, str) else self.cap and float(self.cap)
        self.smoothing_ = _SMOOTHING * found.is_clumped if self.smoothing == "auto" else float(self.smoothing)
        if self.cap_ is not None:
            logger.info("Larger values count as %g. Give cap=None (--cap none) to keep them.", self.cap_)
        # A low λ on the data's side discards isolated counts: right if they are noise, wrong if they are all.
        if has_auto_lam and (found.is_independent or (found.is_scattered and found.cap is None)):
            self.lam_ = _FIRM_LAM
            logger.info("Isolated counts are evidence here, not noise, so lam is %s.", self.lam_)
        if found.is_independent:
            logger.info(
                "The events look independent, so an automatic cost moves mass only between near twins."
            )

        tensor = capped(tensor, self.cap_, runner)
        scale = {"rho": relaxation.rho, "lam": relaxation.lam_model}
        self.costs_ = resolve_costs(self.costs, tensor, runner, **scale, is_sparing=found.is_independent)
        self._space = SemanticSpace.of(tensor, int(self.rank), runner) if self.smoothing_ else None
        if self._space is None:
            self.smoothing_ = 0.0
        return tensor

    def plan(self, X: Any, *, client: Any = None) -> Plan:
        """Estimate the memory and the time that `fit` would take on `client`, without computing anything."""
        self._validate_params()
        with open_runner(client, self.n_jobs) as runner:
            return self._plan(as_tensor(X), runner)

    def _plan(self, tensor: Tensor, runner: Runner) -> Plan:
        steps = int(self.sinkhorn_steps) if self.method == "paper" else 0
        return make_plan(tensor, runner, int(self.rank), self.costs, steps)

    def _step(self, tensor: Tensor, y: Any, runner: Runner) -> Step:
        relaxation, update = [self._relaxation] * tensor.ndim, self._update(tensor.modes)
        if self.method == "paper":
            return PaperStep(tensor, self.costs_, relaxation, runner, int(self.sinkhorn_steps))
        return MultiplicativeStep(WassersteinLoss(tensor, self.costs_, relaxation, runner), update)

    def _resumed(self, step: Step, progress: Progress) -> Progress:
        return under_present_loss(step, progress)

    def _project(self, tensor: Tensor, mode: int, runner: Runner) -> Floats:
        tensor = capped(tensor, self.cap_, runner)
        prior = self._prior(tensor, runner) if self.smoothing_ and mode == 0 and tensor.nnz else None
        loss = WassersteinLoss.across(mode, tensor, self.costs_, [self._relaxation] * tensor.ndim, runner)
        return project(loss, self._model, mode, prior=prior)

    def _prior(self, tensor: Tensor, runner: Runner) -> RowPrior:
        if self.encoder_ is None:
            rows = regressed_rows(self._model, tensor, runner)
        else:
            rows = encoded_rows(self.encoder_, tensor, runner)
        return RowPrior.of(rows, self.smoothing_, tensor, runner)

    def _adopt(self, tensor: Tensor, progress: Progress) -> None:
        super()._adopt(tensor, progress)
        self.encoder_ = self._space and self._space.encoder(self._model)
        del self._space  # It holds a row for each sample.

    def _update(self, modes: tuple[str, ...]) -> Update:
        given = (
            self.sparsity if isinstance(self.sparsity, Mapping) else dict.fromkeys(modes[1:], self.sparsity)
        )
        if not all(
            isinstance(strength, Real) and 0 <= float(strength) < np.inf for strength in given.values()
        ):
            raise ValueError(f"Each strength in sparsity must be a nonnegative number, not {self.sparsity}.")
        sparsity = {mode_number(modes, mode): float(strength) for mode, strength in given.items() if strength}
        fixed = {mode_number(modes, mode) for mode in self.fixed_modes}
        if fixed and isinstance(self.init, str):
            raise ValueError("fixed_modes keeps factors as init gives them, so init must give factors.")
        if (fixed or sparsity) and self.method == "paper":
            raise ValueError("The published iteration has no sparsity or fixed_modes. Use method='newton'.")
        return Update(fixed, sparsity)
