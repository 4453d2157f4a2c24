"""What SWIFT and the baselines share: input, the runner, the driver, and the fitted attributes."""

import logging
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from swiftdask.cluster.choice import is_client, open_runner
from swiftdask.cp.calibration import calibrated, is_signed, label_totals
from swiftdask.cp.model import CPModel
from swiftdask.cp.reconstruction import reconstruct
from swiftdask.cp.summary import model_html
from swiftdask.estimators import persistence
from swiftdask.estimators.alignment import aligned
from swiftdask.estimators.checkpoints import Checkpoints
from swiftdask.io.locations import Url
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.driver import Observer, Progress, Step, drive
from swiftdask.solver.holdout import gain_on_new_samples
from swiftdask.solver.restarts import best_so_far, drive_restarts
from swiftdask.solver.starts import make_start
from swiftdask.tensor.base import Tensor, is_labelled, mode_number
from swiftdask.tensor.conversion import as_tensor

logger = logging.getLogger(__name__)

# A resumed fit may change these: they say when to stop and where to run, not what an iteration does.
_FREE_ON_RESUMING = ("max_iter", "tol", "n_jobs", "device")


class CPEstimator(TransformerMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A CP factorization. A subclass gives its parameters, its step, and its projection of new slices.

    Attributes
    ----------
    weights_
        (rank,) weights of the components, largest first.
    counts_
        Only in a model saved without its samples: the weights that `calibrated` gave with them.
    factors_
        One (size, rank) array for each mode, with columns that sum to one.
    objective_
        The estimator's loss at the returned model.
    n_iter_, converged_
        The number of iterations taken, and whether the fit stopped as they gained less than `tol`.
    history_
        The ``objective`` and the elapsed ``seconds``. Row k is after k iterations, and row 0 is the start.
    modes_, labels_
        The names of the modes, and each one's labels by its name.
    shape_, nnz_
        The shape of the fitted tensor, and its number of nonzeros.
    totals_
        For each mode, the data's sum at each label.
    attrs_
        The ``attrs`` of the fitted tensor, such as how its table was read.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "rank": [Interval(Integral, 1, None, closed="left")],
        "init": [str, "array-like"],
        "n_init": [Interval(Integral, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "random_state": [Interval(Integral, 0, None, closed="left"), None],
        "n_jobs": [
            Interval(Integral, None, -1, closed="right"),
            Interval(Integral, 1, None, closed="left"),
            None,
        ],
    }

    rank: int
    init: Any
    n_init: int
    max_iter: int
    tol: float
    random_state: int | None
    n_jobs: int | None
    counts_: Floats

    def _prepared(self, tensor: Tensor, runner: Runner) -> Tensor:
        """Make the choices that depend on the data, and return the tensor that the loss is to see."""
        return tensor

    @abstractmethod
    def _step(self, tensor: Tensor, y: Any, runner: Runner) -> Step:
        """Prepare the method's iteration on `tensor`, and set the fitted attributes that are its own."""

    def _resumed(self, step: Step, progress: Progress) -> Progress:
        """Return the progress to go on from, given a checkpoint's."""
        return progress

    @abstractmethod
    def _project(self, tensor: Tensor, mode: int, runner: Runner) -> Floats:
        """Fit one row for each index of `mode`, with the other factors fixed and unweighted.

        `tensor` matches the model in the other modes. A row may not depend on the other rows.
        """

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
        self._validate_params()
        if client is None and is_client(y):
            client, y = y, None
        if resume and checkpoint is None:
            raise ValueError(
                "resume=True needs checkpoint=, the path or URL of the checkpoint to go on from."
            )
        if self.n_init > 1 and not isinstance(self.init, str):
            raise ValueError(f"n_init={self.n_init} would repeat the start that init gives. Leave one out.")
        tensor = as_tensor(X)
        if tensor.nnz == 0:
            raise ValueError("The tensor is empty: it has no positive entries, so there is nothing to fit.")
        logger.info("Fitting %s of rank %d to %s", type(self).__name__, self.rank, tensor)
        checkpoints = None if checkpoint is None else Checkpoints(checkpoint, tensor, self._settings(y))
        # The deque holds the only reference to a resumed state, which a long mode makes worth freeing.
        latest: deque[Progress] = deque(maxlen=1)
        watchers: list[Observer] = [latest.append]
        if checkpoints is not None:
            latest.extend(filter(None, [checkpoints.open(resume=resume)]))
            watchers.append(checkpoints.write_when_due)
        try:
            self._iterate(tensor, y, client, latest, [*watchers, *observers])
        finally:
            if checkpoints is not None and latest:
                checkpoints.write(latest[0])
        if self.tol > 0 and self.max_iter > 0 and not self.converged_:
            message = f"The fit was still improving after max_iter={self.max_iter} iterations."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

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
        check_is_fitted(self, "factors_")
        number = mode_number(self.modes_, mode)
        with open_runner(client, self.n_jobs) as runner:
            tensor = aligned(as_tensor(X), self, number, runner)
            rows = self._project(tensor, number, runner)
        labels = tensor.labels[tensor.modes[number]]
        return pd.DataFrame(rows, labels).rename_axis(columns="component") if is_labelled(labels) else rows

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
            return gain_on_new_samples(model, aligned(as_tensor(X), self, 0, runner), runner)

    def reconstruct(self, at: Any) -> Floats | pd.Series:
        """Return what the model expects at some cells, in the data's own units.

        Parameters
        ----------
        at
            A (cells, modes) array of positions, such as ``X.coords``. Or a DataFrame or a dict with a column
            of labels for each mode, which gives a Series. The modes that it leaves out are summed over.
        """
        # A signed model is one of least squares, which is in the data's units as it is.
        return reconstruct(self._model if is_signed(self._model) else self.calibrated(), self.labels_, at)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return names for the columns of `transform`: component_0, component_1 and so on."""
        return np.array([f"component_{number}" for number in range(len(self._model.weights))], dtype=object)

    def save(self, url: Url, *, overwrite: bool = False, samples: bool = True) -> None:
        """Save the fitted model as Zarr, for `swiftdask.load_model`.

        Parameters
        ----------
        url
            A local path or an object-store URL.
        overwrite
            Whether to replace a model that is there. It stays whole until the new one is.
        samples
            Whether to keep the first mode: its labels, its factor, its cost, and a given `init`. A model
            without them is smaller and names no sample, and it still transforms new ones.
        """
        check_is_fitted(self, "factors_")
        persistence.save_model(self, url, overwrite=overwrite, samples=samples)

    def _html_repr(self) -> str:
        """Show a fitted model's components in a notebook, and otherwise scikit-learn's diagram."""
        return model_html(self) if hasattr(self, "factors_") else str(super()._html_repr())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags

    def _settings(self, y: Any) -> dict[str, Any]:
        """Return all that decides the iterates, apart from the tensor."""
        parameters = persistence.parameters_of(self)
        settings = {name: value for name, value in parameters.items() if name not in _FREE_ON_RESUMING}
        outcomes = y if y is None or isinstance(y, pd.Series) else np.asarray(y)
        return {"estimator": persistence.class_name(type(self)), **settings, "y": outcomes}

    def _iterate(
        self, tensor: Tensor, y: Any, client: Any, latest: deque[Progress], observers: Sequence[Observer]
    ) -> None:
        """Run from the `latest` progress, if any, which `observers` keep up to date, and adopt the result."""
        earlier = dict(vars(self))
        step = None
        try:
            with open_runner(client, self.n_jobs) as runner:
                fitted = self._prepared(tensor, runner)
                step = self._step(fitted, y, runner)
                if latest:
                    latest.append(self._resumed(step, latest[0]))
                self.totals_ = label_totals(tensor, runner)
                rng = np.random.default_rng(self.random_state)
                start = partial(make_start, self.init, fitted, int(self.rank), runner)
                starts = [partial(start, each) for each in (rng, *rng.spawn(self.n_init - 1))]
                drive_from = partial(drive, step, max_iter=self.max_iter, tol=self.tol)
                progress = drive_restarts(drive_from, starts, latest, observers)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and step is not None and latest:
                self._adopt(tensor, best_so_far(latest[0]))
            else:  # The costs of this fit must not stay beside the factors of an earlier one.
                self.__dict__ = earlier
            raise
        self._adopt(tensor, progress)
        # The last objective is measured anew, which may hide the small gain at which the fit stopped.
        self.converged_ |= progress.iteration < self.max_iter

    def _adopt(self, tensor: Tensor, progress: Progress) -> None:
        self.modes_, self.labels_, self.attrs_ = tensor.modes, dict(tensor.labels), dict(tensor.attrs)
        self.shape_, self.nnz_ = tensor.shape, tensor.nnz
        self.weights_, self.factors_ = progress.iterate.model.largest_first()
        self.objective_ = progress.iterate.objective
        self.n_iter_, self.converged_ = progress.iteration, progress.has_converged(self.tol)
        history = {"objective": progress.objectives, "seconds": progress.seconds}
        self.history_ = pd.DataFrame(history).rename_axis("iteration")

    @property
    def _model(self) -> CPModel:
        check_is_fitted(self, "factors_")
        return CPModel(self.weights_, self.factors_)

    def calibrated(self) -> CPModel:
        """Return (weights, factors) in the data's own units: the model with the data's total at every label.

        The weights say how much of the data each component holds, which `weights_` need not.
        """
        model = self._model
        return calibrated(model, self.totals_, None if len(model.factors[0]) else self.counts_)

    def factor(self, mode: str | int) -> pd.DataFrame:
        """Return one mode's factor, with a row for each label and a column for each component."""
        factors = self._model.factors
        number = mode_number(self.modes_, mode)
        return pd.DataFrame(factors[number], self.labels_[self.modes_[number]]).rename_axis(
            columns="component"
        )

    def components(self, top: int = 10) -> pd.DataFrame:
        """Return each component's `top` labels in every mode: component, mode, label and loading."""
        if top < 1:
            raise ValueError(f"top must be at least 1, not {top}.")
        listed = []
        for component in range(len(self._model.weights)):
            for mode, factor in zip(self.modes_, self.factors_, strict=True):
                largest = pd.Series(factor[:, component], self.labels_[mode]).nlargest(top)
                listed += [(component, mode, label, loading) for label, loading in largest.items()]
        return pd.DataFrame(listed, columns=["component", "mode", "label", "loading"])
