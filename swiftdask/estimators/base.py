"""What SWIFT and the baselines share: their common parameters, `fit` and `update`."""

import copy
import logging
import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval

from swiftdask.cluster.choice import is_client, open_runner
from swiftdask.cp.model import CPModel
from swiftdask.estimators.checkpoints import Checkpoints
from swiftdask.estimators.fitting import Call, Fit, Method, Settings, fit_tensor
from swiftdask.estimators.storing import class_name, draw_seed, stored_parameters, write_model
from swiftdask.estimators.transforming import CPTransformer
from swiftdask.estimators.updating import carried_over, earlier_positions
from swiftdask.io.locations import Url
from swiftdask.io.stores.archive import check_output
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.driver import PATIENCE, Observer
from swiftdask.solver.starts import make_start
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.labels import is_labelled
from swiftdask.tensor.shards import LazyDict, sharded, stored

logger = logging.getLogger(__name__)

Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None
_WarmStart: TypeAlias = Callable[[Tensor, Runner], CPModel]

# An update starts near an optimum, and what is left to gain after a small step is not worth a fit's time.
_WARM_TOLERANCE = 10
# A resumed fit may change these: they say when to stop and where to run, not what an iteration does.
_FREE_ON_RESUMING = ("max_iter", "tol", "n_jobs", "device")


class _Output(NamedTuple):
    url: Url | None = None
    overwrite: bool = False
    samples: bool = True


class CPEstimator(CPTransformer):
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

    rank: int
    n_init: int
    cap: float | None = None
    smoothing: float = 0.0
    max_iter: int
    tol: float
    random_state: Seed
    n_jobs: int | None

    @abstractmethod
    def _settle(self, call: Call, tensor: Tensor, runner: Runner) -> Method:
        """Return what the parameters come to on `tensor`, leaving the estimator as it is."""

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
        output: Url | None = None,
        overwrite: bool = False,
        samples: bool = True,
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
        output, overwrite, samples
            A path or URL at which to `save` the model, after Ctrl-C too, and that method's options. Workers
            that hold the samples' rows write them there, and ``factors_[0]`` is then read when first used.
        """
        if client is None and is_client(y):
            client, y = y, None
        destination = _Output(output, overwrite, samples)
        tensor = self._to_fit(X, destination)
        logger.info("Fitting %s of rank %d to %s", type(self).__name__, self.rank, tensor)
        checkpoints = self._checkpoints(checkpoint, resume, tensor, y=y)
        return self._run(tensor, self._settings(y, destination), client, destination, checkpoints, observers)

    def update(
        self,
        X: Any,
        y: Any = None,
        *,
        client: Any = None,
        checkpoint: Url | None = None,
        resume: bool = False,
        observers: Sequence[Observer] = (),
        output: Url | None = None,
        overwrite: bool = False,
        samples: bool = True,
    ) -> Self:
        """Fit a tensor that has grown, starting from this model. Each component keeps its number and name.

        Labels are matched to the model's, new ones get rows that suit their entries, and the fit goes on from
        there, under the model's parameters. Costs are made again, so that they cover the new labels. It
        stops at the first iteration that gains less than ten times `tol`.

        Parameters
        ----------
        X
            All the data that the model is to describe, earlier and new: more samples, labels or periods.
        y, client, checkpoint, resume, observers, output, overwrite, samples
            As for `fit`.
        """
        rank, destination = len(self.cp_.weights), _Output(output, overwrite, samples)
        tensor = self._to_fit(X, destination)
        if self.rank != rank:
            raise ValueError(
                f"An update keeps the model's {rank} components. For rank={self.rank}, call fit."
            )
        positions = earlier_positions(self, tensor)
        logger.info("Updating %s of rank %d with %s", type(self).__name__, rank, tensor)
        checkpoints = self._checkpoints(checkpoint, resume, tensor, y=y, init=self.factors_[1:])
        settings = self._settings(y, destination, partial(carried_over, self, positions))
        return self._run(tensor, settings, client, destination, checkpoints, observers)

    def with_factors(self, factors: Sequence[Floats], X: Any, y: Any = None, *, client: Any = None) -> Self:
        """Return a copy with other `factors` for the modes after the first, and rows for the samples of `X`.

        `X` has the model's labels in those modes. Nothing is fitted but the rows.
        """
        other, tensor = copy.copy(self), self._to_fit(X, _Output())
        other.factors_ = [np.empty((0, len(self.cp_.weights))), *CPModel.from_factors(factors).factors]
        rows = np.asarray(other.transform(tensor, client=client))
        start = CPModel.from_factors([rows, *other.factors_[1:]])
        settings = replace(other._settings(y, _Output(), lambda *_: start), max_iter=0)
        return other._run(tensor, settings, client, _Output())

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Any:
        """Call `fit` with the options, and then `transform`."""
        tensor, client = as_tensor(X), y if is_client(y) else options.get("client")
        return self.fit(tensor, y, **options).transform(tensor, client=client)

    def _run(
        self,
        tensor: Tensor,
        settings: Settings,
        client: Any,
        output: _Output,
        checkpoints: Checkpoints | None = None,
        observers: Sequence[Observer] = (),
    ) -> Self:
        with open_runner(client, self.n_jobs) as runner:
            fit = fit_tensor(tensor, settings, runner, checkpoints, observers)
            if output.url is not None and fit.is_partitioned:
                self._take_written(fit, tensor, settings, output.url, output)
            else:
                self._take(fit.gathered(), tensor, settings)
                if output.url is not None:
                    self.save(output.url, overwrite=output.overwrite, samples=output.samples)
        if fit.interruption is not None:
            raise fit.interruption
        if settings.tol > 0 and settings.max_iter > 0 and not fit.converged:
            message = f"The fit was still improving after max_iter={self.max_iter} (--max-iter) iterations."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _to_fit(self, X: Any, output: _Output) -> Tensor:
        """Return the data as a tensor, having refused whatever would fail only after the work."""
        self.check_params()
        if output.url is not None:
            check_output(output.url, "model", overwrite=output.overwrite)
        elif not output.samples:
            raise ValueError("samples=False says what output= is to hold. Give both, or neither.")
        tensor = self._as_tensor(X)
        if tensor.shape[1] == 0:
            raise ValueError(
                f"The tensor is empty: it has 0 feature(s) (shape={tensor.shape}) while a minimum of 1 is "
                "required, and no positive entries."
            )
        if tensor.nnz == 0:
            raise ValueError("The tensor is empty: it has no positive entries, so there is nothing to fit.")
        return tensor

    def _settings(self, y: Any, output: _Output, warm: _WarmStart | None = None) -> Settings:
        rank, seed = int(self.rank), draw_seed(self.random_state)

        def start(tensor: Tensor, runner: Runner, partitioned: bool, rng: np.random.Generator) -> CPModel:
            if warm is None:
                return make_start(self.init, tensor, rank, runner, rng, partitioned=partitioned)
            weights, (rows, *others) = warm(tensor, runner)
            return CPModel(weights, [runner.partition(tensor, rows) if partitioned else rows, *others])

        return Settings(
            settle=partial(self._settle, Call(y, seed, output.url is None, is_warm=warm is not None)),
            start=start,
            keeps_order=warm is not None,
            rank=rank,
            n_init=1 if warm else int(self.n_init),
            seed=seed,
            max_iter=int(self.max_iter),
            tol=float(self.tol) * (_WARM_TOLERANCE if warm else 1),
            patience=1 if warm else PATIENCE,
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
        self.modes_, self.attrs_ = tensor.modes, dict(tensor.attrs)
        self.labels_ = _labels_in_shards(tensor) if fit.is_partitioned else dict(tensor.labels)
        self.shape_, self.nnz_, self.totals_ = tensor.shape, tensor.nnz, fit.totals
        self.exposure_, self.has_exposure_ = tensor.exposure, tensor.exposure is not None
        self.counts_ = self.calibrated_ = self.overall_ = None
        for name, value in fit.method.attributes.items():
            setattr(self, name, value)

    def _take_written(self, fit: Fit, tensor: Tensor, settings: Settings, url: Url, output: _Output) -> None:
        """Save a fit whose rows are with the workers, and take the attributes that the store then has."""
        model = copy.copy(self)
        model._take(fit, tensor, settings)
        bare = model.without_samples()
        model.counts_, model.calibrated_, model.overall_ = bare.counts_, bare.calibrated_, bare.overall_
        saved = model if output.samples else bare
        written = write_model(url, saved, saved._fitted(), overwrite=output.overwrite)
        for name, value in written.items():
            setattr(self, name, value)


def _labels_in_shards(tensor: Tensor) -> Any:
    labels, first = LazyDict(tensor.labels), tensor.modes[0]
    return labels | {first: sharded(labels, first)} if is_labelled(stored(labels, first)) else labels
