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
    unobserved = denominator(exposure.map_tables(_is_unobserved), factors, mode)
    return observed + strength * observed.mean(axis=1, keepdims=True) * unobserved


def _with_unobserved_at(share: float, table: ExposureTable) -> ExposureTable:
    weight = share * table.mean()
    weights = np.where(table.weights > 0, table.weights, weight)
    return replace(table, weights=weights, fill=table.fill or weight)


def _is_unobserved(table: ExposureTable) -> ExposureTable:
    return replace(table, weights=(table.weights == 0).astype(float), fill=float(table.fill == 0))
