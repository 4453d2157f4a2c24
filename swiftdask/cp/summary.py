"""A fitted model's leading labels, for a notebook and for other summaries."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.base import html_table

if TYPE_CHECKING:
    from swiftdask.estimators.base import CPEstimator

_TOP, _MOST_COMPONENTS = 3, 20
# A label with under this share of the largest loading says nothing about a component.
_NEGLIGIBLE = 0.005


def leading(loadings: Floats, top: int) -> Array:
    """Return the positions of the `top` loadings that are largest in size, without negligible ones."""
    sizes = np.abs(loadings)
    candidates = np.flatnonzero(sizes >= _NEGLIGIBLE * sizes.max(initial=0))
    return candidates[pd.Series(sizes[candidates]).nlargest(top).index]


def model_html(model: "CPEstimator") -> str:
    """Return a table of the largest components. It names no sample, as notebooks get passed around."""
    counts = model.calibrated().weights
    rows = []
    for component, count in enumerate(counts[:_MOST_COMPONENTS]):
        row = [str(component), f"{count / counts.sum():.1%}"]
        for mode, factor in zip(model.modes_[1:], model.factors_[1:], strict=True):
            top = leading(factor[:, component], _TOP)
            pairs = zip(model.labels_[mode][top].astype("str"), factor[top, component], strict=True)
            row.append(", ".join(f"{label} ({loading:.0%})" for label, loading in pairs))
        rows.append(row)
    caption = f"{type(model).__name__} of rank {len(counts)}, after {model.n_iter_:,} iterations"
    if len(counts) > _MOST_COMPONENTS:
        caption += f": the first {_MOST_COMPONENTS} components"
    return html_table(caption, ["component", "share", *model.modes_[1:]], rows)
