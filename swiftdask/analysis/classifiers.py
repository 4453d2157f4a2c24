"""The classifiers by which models are compared, and the features that they are given."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, Normalizer, StandardScaler, normalize

from swiftdask.analysis.outcomes import Split
from swiftdask.cp.marginals import marginal
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.ordering import lexical_order, run_starts
from swiftdask.tensor.sparse_tensor import SparseTensor

LASSO_STRENGTHS = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
"""Values of C, from the sparsest model to the fullest."""
# liblinear shuffles with one generator for the whole process, so concurrent fits would not be repeatable.
_liblinear_lock = threading.Lock()


class _Lasso(LogisticRegression):  # type: ignore[misc]
    def fit(self, X: Any, y: Any) -> Any:
        with _liblinear_lock:
            return super().fit(X, y)


def lasso(strength: float) -> Any:
    """Return logistic regression with an L1 penalty, of each class against the rest."""
    # liblinear penalises the intercept too, but hardly at all at this scaling.
    options = {"solver": "liblinear", "intercept_scaling": 10, "tol": 1e-3, "random_state": 0}
    return OneVsRestClassifier(_Lasso(C=strength, l1_ratio=1, **options))


def root_shares(rows: Any) -> Floats:
    """Return the square roots of each row's shares. A negative loading keeps its sign."""
    shares = normalize(np.asarray(rows), "l1")
    return np.sign(shares) * np.sqrt(np.abs(shares))


def unfolded(tensor: SparseTensor) -> scipy.sparse.csr_array:
    """Return a row for each sample, and a column for each cell of a slice that any sample holds."""
    order = lexical_order(list(tensor.coords.T[1:]))
    starts = run_starts(list(tensor.coords[order].T[1:]))
    entries = tensor.values[order], tensor.coords[order, 0], np.append(starts, tensor.nnz).astype(np.int32)
    return scipy.sparse.csc_array(entries, shape=(len(tensor), len(starts))).tocsr()


def marginal_shares(tensor: SparseTensor) -> scipy.sparse.csr_array:
    """Return the square roots of each sample's shares by label, with the modes side by side."""
    marginals = [marginal(tensor, 0, mode) for mode in range(1, tensor.ndim)]
    return normalize(scipy.sparse.hstack(marginals, format="csr"), "l1").sqrt()


class Classifier(NamedTuple):
    """A classifier of the data itself: its features, and the settings from which validation picks one."""

    features: Callable[[SparseTensor], scipy.sparse.csr_array]
    candidates: Sequence[Any]


ON_LOADINGS = [make_pipeline(StandardScaler(), lasso(strength)) for strength in LASSO_STRENGTHS]
ON_DATA = {
    "lasso": Classifier(
        unfolded,
        [make_pipeline(Normalizer(), lasso(c)) for c in (1, 10, 100, 1000)]
        + [make_pipeline(Normalizer(), StandardScaler(with_mean=False), lasso(c)) for c in (0.03, 0.3, 3)],
    ),
    "forest": Classifier(unfolded, [RandomForestClassifier(300, random_state=0)]),
    "perceptron": Classifier(
        unfolded, [make_pipeline(MaxAbsScaler(), MLPClassifier(64, alpha=0.1, max_iter=50, random_state=0))]
    ),
    "neighbours": Classifier(
        unfolded, [KNeighborsClassifier(k, weights="distance", metric="cosine") for k in (1, 5, 15, 45)]
    ),
    "marginals": Classifier(
        marginal_shares, [make_pipeline(StandardScaler(with_mean=False), lasso(c)) for c in LASSO_STRENGTHS]
    ),
}
METRICS: dict[str, Callable[[Array, Floats], Any]] = {
    "accuracy": lambda classes, chances: np.mean(chances.argmax(axis=1) == classes),
    "pr-auc": lambda classes, chances: average_precision_score(classes, chances[:, 1]),
    "roc-auc": lambda classes, chances: roc_auc_score(classes, chances[:, 1]),
}


def tested_score(
    candidates: Sequence[Any], features: Any, classes: Array, split: Split, metric: str
) -> float:
    """Train every candidate, and return the test score of the one that is best on validation."""

    def score(classifier: Any, samples: Array) -> float:
        return float(METRICS[metric](classes[samples], classifier.predict_proba(features[samples])))

    trained = (
        clone(candidate).fit(features[split.train], classes[split.train])
        for candidate in candidates
        if getattr(candidate, "n_neighbors", 0) <= len(split.train)
    )
    return score(max(trained, key=lambda classifier: score(classifier, split.validation)), split.test)
