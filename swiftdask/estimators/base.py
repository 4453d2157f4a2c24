"""What SWIFT and the baselines share: their parameters, and fitting, updating, transforming and scoring."""

import copy
import logging
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval

from swiftdask.cluster.choice import is_client, open_runner
from swiftdask.cp.model import CPModel
from swiftdask.estimators.alignment import aligned
from swiftdask.estimators.checkpoints import Checkpoints
from swiftdask.estimators.fitted import FittedCP, class_name, draw_seed, stored_parameters
from swiftdask.estimators.fitting import Fit, Method, Settings, fit_tensor
from swiftdask.estimators.updating import carried_over, earlier_positions
from swiftdask.io.locations import Url
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.driver import Observer
from swiftdask.solver.holdout import gain_on_new_samples
from swiftdask.solver.projection import Prior
from swiftdask.solver.smoothing import row_prior
from swiftdask.solver.starts import make_start
from swiftdask.tensor import views
from swiftdask.tensor.base import Tensor, is_labelled, mode_number
from swiftdask.tensor.conversion import as_tensor

logger = logging.getLogger(__name__)

Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None

# A resumed fit may change these: they say when to stop and where to run, not what an iteration does.
_FREE_ON_RESUMING = ("max_iter", "tol", "n_jobs", "device")


class Matched(NamedTuple):
    """New data in the model's indices."""

    tensor: Tensor
    costs: Any
    model: CPModel


class CPEstimator(TransformerMixin, FittedCP, ABC):  # type: ignore[misc]
    """A CP factorization. A subclass gives its parameters, its method, and its projection of new slices.

    `FittedCP` lists the attributes of a fitted model.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "rank": [Interval(Integral, 1, None, closed="left")],
        "init": [str, "array-like"],
        "n_init": [Interval(Integral, 1, None, closed="left")],
        "cap": [Interval(Real, 0, None, closed="neither"), None],
        "smoothing": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "random_state": ["random_state", np.random.Generator, Interval(Integral, 0, None, closed="left")],
        "n_jobs": [
            Interval(Integral, None, -1, closed="right"),
            Interval(Integral, 1, None, closed="left"),
            None,
        ],
    }

    # Whether the loss tells unobserved cells from zeros. If not, a tensor that has an exposure is refused.
    honours_exposure: ClassVar[bool] = False

    rank: int
    n_init: int
    cap: float | None = None
    smoothing: float = 0.0
    max_iter: int
    tol: float
    random_state: Seed
    n_jobs: int | None

    @abstractmethod
    def _settle(self, tensor: Tensor, runner: Runner, *, y: Any, seed: int | None) -> Method:
        """Return what the parameters come to on `tensor`, leaving the estimator as it is."""

    @abstractmethod
    def _fit_rows(self, matched: Matched, mode: int, runner: Runner, prior: Prior | None) -> Floats:
        """Fit one row for each index of `mode`, with the other factors fixed and unweighted.

        The tensor is not empty. A row may depend neither on the other rows nor on a parameter, which may have
        changed since the fit.
        """

    def check_params(self) -> None:
        """Raise ValueError if a parameter is wrong whatever the data."""
        for name, neutral in {"cap": None, "smoothing": 0}.items():
            if isinstance(getattr(self, name), str):
                raise ValueError(
                    f"{name} (--{name}) must be a number, not {getattr(self, name)!r}. "
                    f"The default, {neutral}, leaves the data as they are."
                )
        self._validate_params()
        if self.n_init > 1 and not isinstance(self.init, str):
            raise ValueError(f"n_init={self.n_init} would repeat the start that init gives. Leave one out.")

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        client: Any = None,
        checkpoint: Url | None = None,
        resume: bool = False,
        observers: Sequence[Observer] = (),
    ) -> Self:
        """Factorize a tensor.

        Ctrl-C leaves the estimator fitted at the last whole iteration, and then raises as usual.

        Parameters
        ----------
        X
            A tensor, or an array from NumPy, SciPy or ``sparse``.
        y
            One outcome for each sample. Only supervised estimators use it.
        client
            The Dask client to run on. By default the current one, or else local threads.
        checkpoint
            A path or URL at which to keep the fit's progress: from time to time, and when it ends or fails.
        resume
            Whether to go on from that checkpoint, if it exists. The data and the parameters must be the
            same, but for `max_iter`, `tol` and `n_jobs`.
        observers
            Functions that are given the fit's progress, at the start and after every iteration.
        """
        self.check_params()
        if client is None and is_client(y):
            client, y = y, None
        tensor = self._checked(X, to_fit=True)
        logger.info("Fitting %s of rank %d to %s", type(self).__name__, self.rank, tensor)
        checkpoints = self._checkpoints(checkpoint, resume, tensor, y=y)
        return self._run(tensor, self._settings(y), client, checkpoints, observers)

    def update(
        self,
        X: Any,
        y: Any = None,
        *,
        client: Any = None,
        checkpoint: Url | None = None,
        resume: bool = False,
        observers: Sequence[Observer] = (),
    ) -> Self:
        """Fit a tensor that has grown, starting from this model. Each component keeps its number and name.

        Labels are matched to the model's, new ones get rows that suit their entries, and the fit goes on from
        there, under the model's parameters. Costs are made again, so that they cover the new labels.

        Parameters
        ----------
        X
            All the data that the model is to describe, earlier and new: more samples, labels or periods.
        y, client, checkpoint, resume, observers
            As for `fit`.
        """
        rank = len(self.cp_.weights)
        self.check_params()
        if self.rank != rank:
            raise ValueError(
                f"An update keeps the model's {rank} components. For rank={self.rank}, call fit."
            )
        tensor = self._checked(X, to_fit=True)
        positions = earlier_positions(self, tensor)
        logger.info("Updating %s of rank %d with %s", type(self).__name__, rank, tensor)
        checkpoints = self._checkpoints(checkpoint, resume, tensor, y=y, init=self.factors_[1:])

        def start(tensor: Tensor, runner: Runner, rng: np.random.Generator) -> CPModel:
            return carried_over(self, positions, tensor, runner)

        settings = replace(self._settings(y), start=start, n_init=1, keeps_order=True)
        return self._run(tensor, settings, client, checkpoints, observers)

    def with_factors(self, factors: Sequence[Floats], X: Any, y: Any = None, *, client: Any = None) -> Self:
        """Return a copy with other `factors` for the modes after the first, and rows for the samples of `X`.

        `X` has the model's labels in those modes. Nothing is fitted but the rows.
        """
        other, tensor = copy.copy(self), self._checked(X, to_fit=True)
        other.factors_ = [np.empty((0, len(self.cp_.weights))), *CPModel.from_factors(factors).factors]
        start = CPModel.from_factors(
            [np.asarray(other.transform(tensor, client=client)), *other.factors_[1:]]
        )
        settings = replace(other._settings(y), start=lambda *_: start, n_init=1, keeps_order=True, max_iter=0)
        return other._run(tensor, settings, client, None, ())

    def transform(self, X: Any, *, mode: str | int = 0, client: Any = None) -> Floats | pd.DataFrame:
        """Return the loadings of new samples on the components, with the other factors fixed.

        Each row is fitted by itself, and is zero for a sample without data. Labelled data is matched to the
        model by label. Labels that the model has not seen are left out, with a warning that gives their mass.

        Parameters
        ----------
        X
            A tensor, or an array, with the model's modes.
        mode
            The mode whose slices are new: the samples by default, or dates, say.
        client
            The Dask client to run on. By default the current one, or else local threads.

        Returns
        -------
        A (slices, rank) array, or a DataFrame indexed by label if `mode` has labels.
        """
        columns = self.component_index()
        number = mode_number(self.modes_, mode)
        with open_runner(client, self.n_jobs) as runner:
            matched = self.match(X, runner, number)
            rows = self.project(matched, runner, number)
        labels = matched.tensor.labels[matched.tensor.modes[number]]
        return pd.DataFrame(rows, labels, columns) if is_labelled(labels) else rows

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Floats | pd.DataFrame:
        """Call `fit` with the options, and then `transform`."""
        tensor, client = as_tensor(X), y if is_client(y) else options.get("client")
        return self.fit(tensor, y, **options).transform(tensor, client=client)

    def score(self, X: Any, y: Any = None) -> float:
        """Return how well the components predict new samples, in bits for each unit of their data.

        A quarter of each sample's entries is predicted from the rest. Zero is no better than the labels'
        overall shares. Scores on the same data compare any ranks, settings and estimators.
        """
        model = self.calibrated()
        with open_runner(None, self.n_jobs) as runner:
            return gain_on_new_samples(
                model, self.overall_shares(), self.shape_, self.match(X, runner, capped=False).tensor, runner
            )

    def match(self, X: Any, runner: Runner, mode: int = 0, *, capped: bool = True) -> Matched:
        """Return new data in the model's indices but for `mode`, under `cap_` if it is to be `capped`."""
        model, tensor = self.cp_, self._checked(X)
        is_bare_matrix = tensor.ndim == len(self.modes_) == 2 and not is_labelled(
            tensor.labels[tensor.modes[1]]
        )
        if is_bare_matrix and mode == 0 and tensor.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {tensor.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Without labels to match by, they must be as many."
            )
        tensor = views.capped(tensor, self.cap_ if capped else None, runner.fold)
        return Matched(aligned(tensor, self, mode, runner), self.costs_, model)

    def project(self, matched: Matched, runner: Runner, mode: int = 0) -> Floats:
        """Return the rows that `transform` gives to the slices of data that `match` has prepared."""
        tensor = matched.tensor
        if tensor.nnz == 0:
            return np.zeros((tensor.shape[mode], len(self.weights_)))
        prior = None
        if self.smoothing_ and mode == 0:
            prior = row_prior(self.encoder_, self.cp_, self.smoothing_, tensor, runner)
        return self._fit_rows(matched, mode, runner, prior)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags

    def _run(
        self,
        tensor: Tensor,
        settings: Settings,
        client: Any,
        checkpoints: Checkpoints | None,
        observers: Sequence[Observer],
    ) -> Self:
        with open_runner(client, self.n_jobs) as runner:
            fit = fit_tensor(tensor, settings, runner, checkpoints, observers)
        self._take(fit, tensor, settings)
        if fit.interruption is not None:
            raise fit.interruption
        if settings.tol > 0 and settings.max_iter > 0 and not fit.converged:
            message = f"The fit was still improving after max_iter={self.max_iter} (--max-iter) iterations."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _checked(self, X: Any, *, to_fit: bool = False) -> Tensor:
        tensor = as_tensor(X)
        if to_fit and tensor.shape[1] == 0:
            raise ValueError(
                f"The tensor is empty: it has 0 feature(s) (shape={tensor.shape}) while a minimum of 1 is "
                "required, and no positive entries."
            )
        if to_fit and tensor.nnz == 0:
            raise ValueError("The tensor is empty: it has no positive entries, so there is nothing to fit.")
        if tensor.exposure is not None and not self.honours_exposure:
            raise ValueError(
                f"This {type(self).__name__} would take unobserved cells for zeros, and the tensor has an "
                "exposure. Use CPAPR, or SWIFT with its default method."
            )
        return tensor

    def _settings(self, y: Any) -> Settings:
        rank, seed = int(self.rank), draw_seed(self.random_state)

        def start(tensor: Tensor, runner: Runner, rng: np.random.Generator) -> CPModel:
            return make_start(self.init, tensor, rank, runner, rng)

        return Settings(
            settle=partial(self._settle, y=y, seed=seed),
            start=start,
            keeps_order=False,
            rank=rank,
            n_init=int(self.n_init),
            seed=seed,
            max_iter=int(self.max_iter),
            tol=float(self.tol),
            cap=None if self.cap is None else float(self.cap),
            smoothing=float(self.smoothing),
        )

    def _checkpoints(
        self, url: Url | None, resume: bool, tensor: Tensor, *, y: Any, **changes: Any
    ) -> Checkpoints | None:
        """Open the checkpoint, which is told all that decides the iterates."""
        if url is None:
            if resume:
                raise ValueError("resume=True needs checkpoint=, the path or URL to go on from.")
            return None
        parameters = stored_parameters(self)
        settings = {name: value for name, value in parameters.items() if name not in _FREE_ON_RESUMING}
        outcomes = y if y is None or isinstance(y, pd.Series) else np.asarray(y)
        settings = {"estimator": class_name(type(self)), **settings, **changes, "y": outcomes}
        return Checkpoints(url, tensor, settings, resume=resume)

    def _take(self, fit: Fit, tensor: Tensor, settings: Settings) -> None:
        """Set every fitted attribute."""
        self.weights_, self.factors_ = fit.model
        self.names_ = self.names_ if settings.keeps_order else {}
        self.objective_, self.n_iter_ = fit.progress.iterate.objective, fit.progress.iteration
        self.converged_ = fit.converged
        history = {"objective": fit.progress.objectives, "seconds": fit.progress.seconds}
        self.history_ = pd.DataFrame(history).rename_axis("iteration")
        self.costs_ = fit.method.costs or [None] * tensor.ndim
        self.cap_, self.removed_mass_ = settings.cap, fit.removed_mass
        self.smoothing_, self.encoder_ = 0.0 if fit.encoder is None else settings.smoothing, fit.encoder
        self.modes_, self.labels_, self.attrs_ = tensor.modes, dict(tensor.labels), dict(tensor.attrs)
        self.shape_, self.nnz_, self.totals_ = tensor.shape, tensor.nnz, fit.totals
        self.exposure_ = tensor.exposure
        self.counts_ = self.calibrated_ = self.overall_ = None
        for name, value in fit.method.attributes.items():
            setattr(self, name, value)

    # Until analysis and the service use the public names.
    @property
    def _model(self) -> CPModel:
        return self.cp_

    def _project(self, tensor: Tensor, mode: int, runner: Runner) -> Floats:
        return self.project(self.match(tensor, runner, mode), runner, mode)
