"""A model's components, as text for a terminal."""

from collections.abc import Sequence
from typing import Any

from swiftdask.cli.messages import printable

_TOP = 5
_LEAST_LOADING = 0.0005  # Anything smaller would be printed as zero.


def list_components(model: Any, modes: Sequence[str]) -> str:
    """Return each component's share of the weight, and its leading labels in `modes` with their loadings."""
    import numpy as np

    width = max(map(len, modes))
    lines = []
    for component, share in enumerate(model.weights_ / (model.weights_.sum() or 1)):
        lines.append(f"Component {component}: {share:.1%} of the weight")
        for mode in modes:
            loadings = model.factors_[model.modes_.index(mode)][:, component]
            sizes = np.abs(loadings)
            top = np.argsort(-sizes, kind="stable")[: np.clip((sizes >= _LEAST_LOADING).sum(), 1, _TOP)]
            labels = model.labels_[mode][top].astype("str").str.replace("\n", " ")
            listed = (
                f"{label} ({loading:.1%})" for label, loading in zip(labels, loadings[top], strict=True)
            )
            lines.append(f"  {mode:<{width}}  {', '.join(listed)}")
    return printable("\n".join(lines))
