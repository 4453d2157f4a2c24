"""A weak prior that keeps rates finite where nothing was observed.

Under an exposure, mass in unobserved cells is free. A component that lies almost wholly in such cells can
then explain one stray event with a rate of millions. The prior charges for that mass as if each unobserved
cell had a small share of the mean exposure. Those cells still send no mass along a plan, and a tensor whose
cells were all observed has no prior.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from swiftdask.cp.observed import denominator
from swiftdask.native.arrays import Floats
from swiftdask.tensor.exposure import Exposure, ExposureTable

RATE_PRIOR = 0.003
"""The prior's strength δ. Mass in an unobserved cell costs δ times as much as in an average cell."""

# A component can lie almost wholly in one part of a stack. For a slice that lacks that part, the component's
# stray remainder in the others would fit a few events, and be scaled up a hundredfold. So a component is
# charged as if the slice had seen at least this fraction of the share that it saw of the average one.
_LEAST_SEEN = 0.2


def charged_exposure(exposure: Exposure | None, strength: float) -> Exposure | None:
    """Return the weight with which the objective charges for the model's mass in each cell."""
    if exposure is None or not strength:
        return exposure
    # Each part of a stacked tensor has its own unit of exposure, and so its own mean.
    return exposure.map_tables(partial(_with_unobserved_at, strength))


def charged_denominator(exposure: Exposure, strength: float, factors: Sequence[Floats], mode: int) -> Floats:
    """Return what a loading of one is charged, for each slice of `mode` and each component.

    The mean exposure here is the slice's own, averaged over the components. So a row does not depend on the
    slices that come with it, and the rates of a slice that was observed only briefly are not shrunk.
    """
    observed = denominator(exposure, factors, mode)
    if not strength:
        return observed
    unobserved = denominator(exposure.map_tables(partial(_where, np.equal)), factors, mode)
    charged = observed + strength * observed.mean(axis=1, keepdims=True) * unobserved
    if len(exposure.tables) == 1:
        return charged
    # The parts' exposures can have different units, so shares of cells are compared, and not their weights.
    seen = denominator(exposure.map_tables(partial(_where, np.greater)), factors, mode)
    mean_weights = np.divide(observed, seen, out=np.zeros(seen.shape), where=seen > 0)
    return np.maximum(charged, mean_weights * _LEAST_SEEN * seen.mean(axis=1, keepdims=True))


def _with_unobserved_at(share: float, table: ExposureTable) -> ExposureTable:
    weight = share * table.mean()
    weights = np.where(table.weights > 0, table.weights, weight)
    return replace(table, weights=weights, fill=table.fill or weight)


def _where(compare: np.ufunc, table: ExposureTable) -> ExposureTable:
    """Return a table of ones where the weight compares so with zero, and of zeros elsewhere."""
    return replace(table, weights=compare(table.weights, 0).astype(float), fill=float(compare(table.fill, 0)))
