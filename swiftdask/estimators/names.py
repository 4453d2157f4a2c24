"""The estimators by their short names. The command line's help imports this, so it loads none of them."""

from typing import TYPE_CHECKING, Any

import swiftdask

if TYPE_CHECKING:
    from swiftdask.estimators.base import CPEstimator

ESTIMATORS: dict[str, tuple[str, dict[str, Any]]] = {
    "swift": ("SWIFT", {}),
    "cp-als": ("CPALS", {}),
    "cp-nmu": ("CPNMU", {}),
    "cp-apr": ("CPAPR", {}),
    "gcp-gamma": ("GCP", {"loss": "gamma"}),
    "gcp-bernoulli": ("GCP", {"loss": "bernoulli"}),
    "supervised-cp": ("SupervisedCP", {}),
    "similarity-cp": ("SimilarityCP", {}),
}


def named_estimator(name: str) -> "CPEstimator":
    """Return a new estimator for one of the names in `ESTIMATORS`."""
    public_name, parameters = ESTIMATORS[name]
    return getattr(swiftdask, public_name)(**parameters)
