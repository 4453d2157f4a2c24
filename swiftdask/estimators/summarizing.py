"""A fitted model as it is read. Tables, titles, plots, reports and exports all start here.

That is the calibrated model, except along a line or a cycle. There the factor is sharper than the data, which
is the purpose of such a cost, and calibration would put the smear back. So those modes keep the factor's
shape.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from swiftdask.cp.levels import Level
from swiftdask.cp.mode_summary import ModeSummary
from swiftdask.cp.model import CPModel
from swiftdask.cp.summary import Summary
from swiftdask.estimators.fitted_model import FittedModel, NamedMode
from swiftdask.native.arrays import Floats
from swiftdask.tensor.shards import lazy_list, stored


def as_read(fitted: FittedModel, *, samples: bool) -> CPModel:
    """Return the weights and factors to show. Samples' rows that are in a store stay in shards."""
    weights, calibrated = fitted.calibrated if samples else fitted.calibration.model
    factors = [stored(calibrated, axis) for axis in range(len(calibrated))]
    for mode in filter(_is_on_line, fitted.named_modes.values()):
        if samples or mode.axis:
            factors[mode.axis] = factor = np.array(factors[mode.axis])
            factor[mode.span] = _with_sums_of(factor[mode.span], fitted.factors[mode.axis][mode.span])
    return CPModel(weights, lazy_list(factors))


def summary_of(fitted: FittedModel, names: Mapping[int, str], *, samples: bool) -> Summary:
    """Return the summary of a model whose components have these `names`."""
    calibration, shown = fitted.calibration, as_read(fitted, samples=samples)
    nonzeros = fitted.nnz * calibration.sizes / calibration.sizes.sum()
    modes = []
    for name, mode in fitted.named_modes.items():
        loadings = shown.factors[mode.axis][mode.span]
        if len(loadings) == 0:
            modes.append(ModeSummary.of(name, fitted.for_projection().labels[name], loadings, nonzeros))
            continue
        calibrated = calibration.model if mode.axis else fitted.calibrated
        summary = ModeSummary.of(
            name,
            fitted.labels_of(name),
            loadings,
            nonzeros,
            smeared=calibrated.factors[mode.axis][mode.span] if _is_on_line(mode) else None,
            levels=tuple(Level(*level) for level in mode.cost.knowledge.categories()) if mode.cost else (),
            names=_display_names(mode),
            axis=mode.axis,
            span=mode.span,
            is_part=name in fitted.parts,
            n_samples=fitted.shape[0],
        )
        modes.append(summary)
    has_rates = not np.allclose(calibration.sizes, calibration.model.weights, atol=0)
    return Summary(calibration.sizes, tuple(modes), dict(names), has_rates, calibration.concentrations)


def _display_names(mode: NamedMode) -> pd.Series | None:
    names = mode.cost.knowledge.display_names if mode.cost else None
    return None if names is None else names.reindex(range(mode.size))


def _is_on_line(mode: NamedMode) -> bool:
    return mode.cost is not None and mode.cost.knowledge.is_ordered


def _with_sums_of(calibrated: Floats, factor: Floats) -> Floats:
    """Scale the columns of `factor`, so that a part of a mode keeps its share of each component."""
    return factor * (calibrated.sum(axis=0) / np.maximum(factor.sum(axis=0), np.finfo(float).tiny))
