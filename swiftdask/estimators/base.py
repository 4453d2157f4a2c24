"""What SWIFT and the baselines share: their common parameters, `fit` and `update`."""

import logging
import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval

from swiftdask.cluster.choice import is_client, open_runner
from swiftdask.cp.model import CPModel
from swiftdask.estimators.carrying import carried_over
from swiftdask.estimators.checkpoints import Checkpoints
from swiftdask.estimators.fitted_model import FittedModel
from swiftdask.estimators.fitting import FitArguments, FitSettings, Method, fit_tensor
from swiftdask.estimators.released.models import ReleasedModel, with_released_defaults
from swiftdask.estimators.storing import class_name, draw_seed, stored_parameters, write_model
from swiftdask.estimators.transforming import CPTransformer
from swiftdask.estimators.updating import check_refit, earlier_positions, fixed_rows
from swiftdask.io.locations import Url
from swiftdask.io.stores.archive import check_output
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.driver import PATIENCE, Observer
from swiftdask.solver.starts import make_start
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.conversion import as_tensor

logger = logging.getLogger(__name__)

Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None
_WarmStart: TypeAlias = Callable[[Tensor, Runner, bool], CPModel]

# An update starts near an optimum, so it stops at the first gain below this multiple of `tol`.
_WARM_TOL_FACTOR = 10
# A resumed fit may change these: they say when to stop and where to run, not what an iteration does.
_FREE_ON_RESUMING = ("max_iter", "tol", "n_jobs", "device")


class _Output(NamedTuple):
    url: Url | None = None
    overwrite: bool = False
    samples: bool = True


@dataclass(eq=False, repr=False)
class CPEstimator(CPTransformer):
    """A CP factorization, with the methods that `SWIFT` and every baseline share.

    `FittedCP` lists the attributes of a fitted model. A subclass gives its parameters, as dataclass fields or
    by a constructor of its own, its method, and its projection of new slices.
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

    rank: int = 10
    _: KW_ONLY
    init: Any = "auto"
    n_init: int = 1
    cap: float | None = None
    smoothing: float = 0.0
    max_iter: int = 200
    tol: float = 1e-4
    random_state: Seed = 0
    n_jobs: int | None = -1

    def __dask_tokenize__(self) -> Any:
        from dask.tokenize import normalize_token

        # Dask would know a dataclass by its fields alone, and so take two fitted models for the same.
        return type(self), normalize_token(vars(self))

    @abstractmethod
    def _settle(self, arguments: FitArguments, tensor: Tensor, runner: Runner) -> Method:
        """Resolve the parameters that depend on `tensor`, without changing the estimator."""

    def check_params(self) -> None:
        """Raise ValueError if a parameter is wrong whatever the data."""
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
        settings = self._settings(y, destination, checkpoints)
        return self._run(tensor, settings, client, destination, checkpoints, observers)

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
        stops at the first iteration that gains less than ten times `tol`. A component whose labels the data
        have lost is left empty, until an update brings labels that it can explain.

        Parameters
        ----------
        X
            All the data that the model is to describe, earlier and new: more samples, labels or periods.
        y, client, checkpoint, resume, observers, output, overwrite, samples
            As for `fit`.
        """
        rank, destination = self.fitted_.rank, _Output(output, overwrite, samples)
        tensor = self._to_fit(X, destination)
        if self.rank != rank:
            raise ValueError(
                f"An update keeps the model's {rank} components. For rank={self.rank}, call fit."
            )
        check_refit(self, tensor)
        positions = earlier_positions(self, tensor)
        logger.info("Updating %s of rank %d with %s", type(self).__name__, rank, tensor)
        # A checkpoint identifies an update by its starting factors, which an unfinished one has replaced.
        origin = self.fitted_.update_start or self.factors_[1:]
        checkpoints = self._checkpoints(checkpoint, resume, tensor, y=y, init=origin)
        warm = partial(carried_over, self.fitted_, positions, fixed_rows(self, tensor))
        settings = self._settings(y, destination, checkpoints, warm)
        return self._run(tensor, settings, client, destination, checkpoints, observers, origin)

    def with_factors(self, factors: Sequence[Floats], X: Any, y: Any = None, *, client: Any = None) -> Self:
        """Return a copy with other `factors` for the modes after the first, and rows for the samples of `X`.

        `X` has the model's labels in those modes. Nothing is fitted but the rows. The copy of a model
        without its samples has none either.
        """
        tensor, no_rows = self._to_fit(X, _Output()), np.empty((0, self.fitted_.rank))
        check_refit(self, tensor)
        given = CPModel(self.weights_, [no_rows, *CPModel.from_factors(factors).factors])
        rows = self._holding(self.fitted_.for_projection(given)).embed(tensor, client=client)
        other = self._holding(self.fitted_)
        start = CPModel.from_factors([np.asarray(rows), *given.factors[1:]])

        def place(tensor: Tensor, runner: Runner, partitioned: bool) -> CPModel:
            rows = runner.partition(tensor, start.factors[0]) if partitioned else start.factors[0]
            return CPModel(start.weights, [rows, *start.factors[1:]])

        other._run(tensor, replace(other._settings(y, _Output(), None, place), max_iter=0), client, _Output())
        return other if self.fitted_.samples else other.without_samples()

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Any:
        """Call `fit` with the options, and then `transform`."""
        tensor, client = as_tensor(X), y if is_client(y) else options.get("client")
        return self.fit(tensor, y, **options).transform(tensor, client=client)

    def _run(
        self,
        tensor: Tensor,
        settings: FitSettings,
        client: Any,
        output: _Output,
        checkpoints: Checkpoints | None = None,
        observers: Sequence[Observer] = (),
        update_start: list[Floats] | None = None,
    ) -> Self:
        with open_runner(client, self.n_jobs) as runner:
            fitted, interruption = fit_tensor(tensor, settings, runner, checkpoints, observers)
            if checkpoints is not None and checkpoints.is_released:
                fitted = ReleasedModel.of(fitted)
            if interruption is not None or not fitted.convergence.converged:
                fitted = replace(fitted, update_start=update_start)
            names = self.names_ if settings.keeps_order else {}
            if output.url is not None and fitted.is_partitioned:
                self._write_partitioned(fitted, names, output.url, output)
            else:
                self.fitted_, self.names_ = fitted.gathered(), names
                if output.url is not None:
                    self.save(output.url, overwrite=output.overwrite, samples=output.samples)
        if interruption is not None:
            raise interruption
        if settings.tol > 0 and settings.max_iter > 0 and not self.converged_:
            message = f"The fit was still improving after max_iter={self.max_iter} (--max-iter) iterations."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _to_fit(self, X: Any, output: _Output) -> Tensor:
        """Return the data as a tensor, and refuse now what would otherwise fail after the fit."""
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

    def _settings(
        self, y: Any, output: _Output, checkpoints: Checkpoints | None, warm: _WarmStart | None = None
    ) -> FitSettings:
        rank, seed = int(self.rank), draw_seed(self.random_state)
        estimator, arguments = self, FitArguments(y, seed, output.url is None, self.fitted_ if warm else None)
        if checkpoints is not None:
            arguments = arguments._replace(pools=checkpoints.pools)
            if checkpoints.is_released:
                parameters = with_released_defaults(self.get_params(deep=False), checkpoints.modes)
                estimator = type(self)(**parameters)
                arguments = arguments._replace(rate_prior=0.0)

        def start(tensor: Tensor, runner: Runner, partitioned: bool, rng: np.random.Generator) -> CPModel:
            if warm is None:
                return make_start(self.init, tensor, rank, runner, rng, partitioned=partitioned)
            return warm(tensor, runner, partitioned)

        return FitSettings(
            settle=partial(estimator._settle, arguments),
            start=start,
            is_start_given=warm is not None or not isinstance(self.init, str),
            keeps_order=warm is not None,
            rank=rank,
            n_init=1 if warm else int(self.n_init),
            seed=seed,
            max_iter=int(self.max_iter),
            tol=float(self.tol) * (_WARM_TOL_FACTOR if warm else 1),
            patience=1 if warm else PATIENCE,
            cap=None if self.cap is None else float(self.cap),
            smoothing=float(self.smoothing),
        )

    def _checkpoints(
        self, url: Url | None, resume: bool, tensor: Tensor, *, y: Any, **changes: Any
    ) -> Checkpoints | None:
        """Open the checkpoint, with every setting that affects the iterates."""
        if url is None:
            if resume:
                raise ValueError("resume=True needs checkpoint=, the path or URL to go on from.")
            return None
        parameters = stored_parameters(self)
        settings = {name: value for name, value in parameters.items() if name not in _FREE_ON_RESUMING}
        outcomes = y if y is None or isinstance(y, pd.Series) else np.asarray(y)
        settings = {"estimator": class_name(type(self)), **settings, **changes, "y": outcomes}
        return Checkpoints(url, tensor, settings, resume=resume)

    def _write_partitioned(
        self, fitted: FittedModel, names: dict[int, str], url: Url, output: _Output
    ) -> None:
        """Save a model whose rows are on the workers, and keep a version that reads them from the store."""
        model = self._holding(fitted)
        model.names_ = names
        try:
            model = model if output.samples else model.without_samples()
            written = write_model(url, model, overwrite=output.overwrite)
        except BaseException as error:
            # The rows last only as long as the runner. If they cannot be fetched either, the rest is kept.
            self.fitted_, self.names_ = replace(fitted, samples=None), names
            self.fitted_ = fitted.gathered()
            error.add_note("The estimator is fitted all the same, and can be saved elsewhere.")
            raise
        self.fitted_, self.names_ = written, names
