"""What a fitted model makes of new data: their rows, their score, and how much of them it could use."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from swiftdask.cluster.choice import open_runner
from swiftdask.cp.model import CPModel
from swiftdask.estimators import alignment
from swiftdask.estimators.alignment import Matched
from swiftdask.estimators.fitted import FittedCP
from swiftdask.io.exchange import export
from swiftdask.io.locations import Url
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner
from swiftdask.runners.progress import with_progress
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver.holdout import gain_on_new_samples
from swiftdask.solver.projection import Prior
from swiftdask.solver.smoothing import blind_to, prior_towards
from swiftdask.tensor import views
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.labels import is_labelled
from swiftdask.tensor.parts import mode_range
from swiftdask.tensor.shards import stored

Modes: TypeAlias = str | int | Sequence[str | int] | None

# A projection holds a dozen copies of its rows, so more samples than this are taken a batch at a time.
_MOST_ROWS_AT_ONCE = 2**17


class _InChosenContainer(TransformerMixin):  # type: ignore[misc]
    """Scikit-learn wraps this `transform`, so that it puts rows in the container that `set_output` chose.

    Wrapping the public one would also put the None of ``output=`` in a container.
    """

    def transform(self, X: Any, *, rows: Any) -> Any:
        return rows


class CPTransformer(_InChosenContainer, FittedCP, ABC, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A fitted model that takes new data. It reads its fitted attributes, and no parameter but `n_jobs`."""

    # Whether the loss is one of masses, as the Poisson and Wasserstein losses are. Only such a loss can take
    # an exposure, or count an entry with an unknown label through its other labels.
    fits_masses: ClassVar[bool] = False

    n_jobs: int | None

    @abstractmethod
    def _fit_rows(self, matched: Matched, mode: int, runner: Runner, prior: Prior | None) -> Floats:
        """Fit one row for each index of `mode`, with the other factors fixed and unweighted.

        The tensor is not empty. A row may not depend on the other rows.
        """

    def transform(  # type: ignore[override]
        self,
        X: Any,
        *,
        mode: str | int = 0,
        over: Modes = None,
        client: Any = None,
        output: Url | None = None,
        overwrite: bool = False,
    ) -> Any:
        """Return the loadings of new samples on the components, with the other factors fixed.

        Each row is fitted by itself, and is zero for a sample without data. Labelled data is matched to the
        model by label, and a label that the model has not seen is used wherever its mode's cost can price it.
        `coverage` says how much of each sample that was.

        Parameters
        ----------
        X
            A tensor, or an array, with the model's modes.
        mode
            The mode whose slices are new: the samples by default, or dates, say.
        over
            A mode, or several, in which the data's labels are not matched to the model's, such as periods
            that came after the fit. Every component is taken to be even along it.
        client
            The Dask client to run on. By default the current one, or else local threads.
        output, overwrite
            A table file or URL, such as ``rows.parquet``, to which the rows are written as they are found,
            and whether to replace one that is there.

        Returns
        -------
        ndarray, DataFrame or None
            A (slices, rank) array, or a DataFrame indexed by label if `mode` has labels. None with `output`.
        """
        with self._embedding(X, mode, over, client) as (tables, is_named):
            if output is not None:
                export(tables, output, overwrite=overwrite)
                return None
            table = pd.concat(tables)
        return super().transform(X, rows=table if is_named else table.to_numpy(copy=True))

    def embed(self, X: Any, *, mode: str | int = 0, over: Modes = None, client: Any = None) -> pd.DataFrame:
        """Return the rows of `transform` as a DataFrame, whatever their labels and `set_output` say."""
        with self._embedding(X, mode, over, client) as (tables, _):
            return pd.concat(tables)

    def coverage(self, X: Any, *, mode: str | int = 0, over: Modes = None, client: Any = None) -> pd.Series:
        """Return how much of each sample's data the model can interpret, from 0 to 1.

        An entry counts fully if the model knows its labels. One with an unseen label counts by how well the
        cost prices that label, from 0 to 1. One that is left out does not count. The arguments are those of
        `transform`.
        """
        X, number = self._free_mode(X, mode)
        with open_runner(client, self.n_jobs) as runner:
            matched = self.match(X, runner, number, over=over, capped=False)
            shares = matched.coverage(runner)
        return pd.Series(shares, matched.tensor.labels[matched.tensor.modes[number]], name="coverage")

    def score(self, X: Any, y: Any = None, *, over: Modes = None, client: Any = None) -> float:
        """Return how well the components predict new samples, in bits for each unit of their data.

        A quarter of each sample's entries is predicted from the rest. Zero is no better than the labels'
        overall shares. Entries that the model cannot use are left out, so scores on the same data compare
        any ranks, settings and estimators that have the same `coverage`. `over` and `client` are as for
        `transform`.
        """
        weights, (_, *factors) = self.calibrated(samples=False)
        # The overall shares go as one more component, so that they too get rows for unseen labels.
        rank, pairs = len(weights), zip(factors, self.overall_shares(), strict=True)
        stacked = CPModel(np.append(weights, 1), [np.empty((0, rank + 1)), *map(np.column_stack, pairs)])
        both = self._holding(self.fitted_.for_projection(stacked))
        with open_runner(client, self.n_jobs) as runner:
            matched = alignment.match(self._as_tensor(X), both, runner, over=self._mode_numbers(over))
            if matched.tensor.nnz == 0:
                raise ValueError("Nothing can be scored, as the model can use none of these data's entries.")
            model = CPModel(weights, [factor[:, :rank] for factor in matched.model.factors])
            overall = [factor[:, rank] for factor in matched.model.factors[1:]]
            return gain_on_new_samples(model, overall, matched.sizes, matched.tensor, runner)

    def match(
        self, X: Any, runner: Runner, mode: int = 0, *, over: Modes = None, capped: bool = True
    ) -> Matched:
        """Return new data in the model's indices but for `mode`, under `cap_` if it is to be `capped`."""
        check_is_fitted(self)
        tensor, unmatched = self._as_tensor(X), self._mode_numbers(over)
        if mode in unmatched:
            raise ValueError(f"over (--over) names {self.modes_[mode]}, whose rows are wanted. Name another.")
        tensor = views.capped(tensor, self.cap_ if capped else None, runner.fold)
        model = self._holding(self.fitted_.for_projection()) if mode == 0 else self
        drops = not self.fits_masses
        return alignment.match(tensor, model, runner, mode, over=unmatched, drops_unpriced=drops)

    def project(self, matched: Matched, runner: Runner, mode: int = 0) -> Floats:
        """Return the rows that best explain the observed cells of data that `match` has prepared."""
        tensor, live = matched.tensor, self.fitted_.projected_components
        rows = np.zeros((tensor.shape[mode], self.fitted_.rank))
        if tensor.nnz == 0:
            return rows
        prior = None
        if self.smoothing_ and mode == 0:
            shares = self.fitted_.prior_rows(tensor, runner)[:, live]
            prior = prior_towards(shares, self.smoothing_, tensor, runner)
        matched = replace(matched, model=matched.model.reordered(live))
        rows[:, live] = self._fit_rows(matched, mode, runner, prior)
        return rows

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags

    @contextmanager
    def _embedding(
        self, X: Any, mode: str | int, over: Modes, client: Any
    ) -> Iterator[tuple[Iterator[pd.DataFrame], bool]]:
        """Yield the tables of rows, which are found as they are read, and whether they have labels."""
        X, number = self._free_mode(X, mode)
        with open_runner(client, self.n_jobs) as runner:
            matched = self.match(X, runner, number, over=over)
            is_named = is_labelled(stored(matched.tensor.labels, matched.tensor.modes[number]))
            yield self._blind_to(over, matched)._tables(matched, number, runner), is_named

    def _as_tensor(self, X: Any) -> Tensor:
        tensor = as_tensor(X)
        if tensor.exposure is not None and not self.fits_masses:
            raise ValueError(
                f"The tensor has an exposure, and {type(self).__name__} would take its unobserved cells for "
                "zeros. Use SWIFT or CPAPR (--model cp-apr)."
            )
        return tensor

    def _free_mode(self, X: Any, mode: str | int) -> tuple[Tensor, int]:
        """Return the data, cut to one part if that is what `mode` names, and the mode's number."""
        fitted, tensor = self.fitted_, self._as_tensor(X)
        number, _ = mode_range(mode, fitted.modes, fitted.shape, fitted.parts)
        return tensor.part(mode) if isinstance(mode, str) and mode in tensor.parts else tensor, number

    def _mode_numbers(self, modes: Modes) -> set[int]:
        listed = [] if modes is None else [modes] if isinstance(modes, str | int | np.integer) else modes
        if parts := [mode for mode in listed if mode in self.fitted_.parts]:
            raise ValueError(
                f"over (--over) names the part {parts[0]}. To take no account of it, leave its table out of "
                "the new data."
            )
        return {mode_range(mode, self.modes_, self.shape_, {})[0] for mode in listed}

    def _blind_to(self, over: Modes, matched: Matched) -> Self:
        """Return a copy that is small enough to send to workers, and whose prior ignores the modes `over`."""
        light = self.fitted_.for_projection()
        factors, encoder = list(light.factors), light.encoder
        for mode in self._mode_numbers(over) - {0}:
            factors[mode] = matched.model.factors[mode]
            encoder = encoder and blind_to(encoder, mode, matched.sizes[mode])
        return self._holding(replace(light.for_projection(CPModel(light.weights, factors)), encoder=encoder))

    def _tables(self, matched: Matched, mode: int, runner: Runner) -> Iterator[pd.DataFrame]:
        """Yield the rows in order, in one table or in several."""
        tensor = matched.tensor
        if mode > 0 or len(tensor) <= _MOST_ROWS_AT_ONCE:
            yield self._table(matched, mode, runner)
            return
        batches = views.batches(tensor)
        tables = runner.stream(partial(self._batch_table, matched.without_data()), batches)
        for batch, table in zip(batches, with_progress(tables, len(batches), "batches"), strict=True):
            is_numbered = not is_labelled(table.index)
            yield table.set_axis(table.index + batch.samples.start) if is_numbered else table

    def _batch_table(self, matched: Matched, batch: Tensor) -> pd.DataFrame:
        with ThreadRunner(1) as runner:
            return self._table(replace(matched, tensor=batch), 0, runner)

    def _table(self, matched: Matched, mode: int, runner: Runner) -> pd.DataFrame:
        name = matched.tensor.modes[mode]
        labels = matched.tensor.labels[name].rename(name)
        rows = self.project(matched, runner, mode)
        rows = self.fitted_.reported_rows(rows, matched.model, mode, matched.tensor.exposure)
        return pd.DataFrame(rows, labels, self.component_index())
