"""The paper's evaluation: how well each model's loadings predict an outcome for samples it has not seen."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.stats
from sklearn import config_context
from sklearn.base import clone

from swiftdask.analysis import classifiers
from swiftdask.analysis.classifiers import Classifier
from swiftdask.analysis.noise import with_noise
from swiftdask.analysis.outcomes import Outcomes, Split, time_ranks
from swiftdask.analysis.refitting import check_template, side_by_side
from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.names import ESTIMATORS, named_estimator
from swiftdask.native.arrays import Array
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.sparse_tensor import SparseTensor, in_memory

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

MODELS: dict[str, CPEstimator | Classifier] = {
    **{name: named_estimator(name) for name in ESTIMATORS},
    **classifiers.ON_DATA,
}
"""What each name in `compare`'s `models` stands for."""
_SETTING = ["model", "rank", "noise"]
_CONFIDENCE = 0.95


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` found.

    Attributes
    ----------
    table
        A row for each ``model``, ``rank`` and ``noise``: the mean ``score``, and its ``difference`` from the
        first model's on the same folds, each with the ``margin`` of a 95% interval. A classifier of the data
        itself has no rank, and is paired with the first model at its largest.
    scores
        The ``score`` on each ``fold``.
    metric
        What the score is.
    """

    table: pd.DataFrame
    scores: pd.DataFrame
    metric: str

    def plot(self) -> "Figure":
        """Plot each model's score against the noise if several levels were tried, or else the rank."""
        from swiftdask.analysis.plots import plot_comparison

        return plot_comparison(self.table, self.metric)

    def __repr__(self) -> str:
        table = self.table
        first, margins = table["model"].iloc[0], table["difference_margin"].map("{:.3f}".format)
        differences = table["difference"].map("{:+.3f} ± ".format) + margins
        shown = {
            "model": table["model"],
            "rank": table["rank"].astype("str").fillna(""),
            "noise": table["noise"].map("{:g}".format),
            self.metric: table["score"].map("{:.3f} ± ".format) + table["margin"].map("{:.3f}".format),
            f"against {first}": differences.where(table["model"] != first, ""),
        }
        hidden = [] if table["noise"].any() else ["noise"]
        return pd.DataFrame(shown).drop(columns=hidden).to_string(index=False)


def compare(
    X: Any,
    y: Any,
    ranks: Iterable[int] = (10,),
    *,
    models: Iterable[str | CPEstimator] | Mapping[str, str | CPEstimator] = ("swift", "cp-apr", "marginals"),
    groups: Any = None,
    times: Any = None,
    noise: Iterable[float] = (0.0,),
    folds: int = 5,
    metric: str = "auto",
    random_state: int | None = 0,
    n_jobs: int | None = -1,
    client: Any = None,
) -> Comparison:
    """Score models by how well a lasso predicts `y` from their loadings of held-out samples.

    Each fold in turn is the test set, the next chooses the lasso's strength, and only the rest reach the fit
    and its costs. The lasso sees the standardised square roots of each row's shares.

    Parameters
    ----------
    X
        A tensor or an array. One in a store is loaded into memory.
    y, groups
        Each sample's class and, optionally, a group that must stay in one fold. A Series is joined by the
        samples' labels, and anything else is taken in order. Samples without an outcome are left out.
    times
        Each sample's date or time, given as `y` is. Time is then cut into ``folds + 2`` periods. Each of the
        last `folds` is a test set, the period before it validates, and only earlier ones train.
    ranks, noise
        The ranks to fit, and the chances of injected noise, as for `with_noise`.
    models
        Estimators or names, in a list or in a dict by the name to show. The names are swift, cp-als, cp-nmu,
        cp-apr, gcp-gamma, gcp-bernoulli, supervised-cp and similarity-cp; lasso, forest, perceptron and
        neighbours, which classify the unfolded tensor; and marginals, a lasso on the totals by label.
    metric
        ``"accuracy"``, ``"pr-auc"`` or ``"roc-auc"``. By default, PR-AUC of the rarer of two classes, and
        accuracy for more.
    random_state
        The seed of the folds and the noise.
    n_jobs, client
        Where the fits run side by side: on the Dask client, or the current one, or else on threads.
    """
    if not isinstance(folds, Integral) or folds < 3:
        raise ValueError(f"folds must be at least 3, to train, validate and test, not {folds!r}.")
    named = _models_by_name(models)
    settings = _models_at_ranks(named, _nonempty_list(ranks, "ranks"))
    tensor = in_memory(as_tensor(X))
    for model in named.values():
        if isinstance(model, CPEstimator):
            check_template(model, tensor)
    labels = tensor.labels[tensor.modes[0]]
    outcomes = Outcomes.of(y, groups, labels)
    metric = _checked_metric(metric, outcomes)
    if times is None:
        splits = outcomes.splits(folds, random_state)
    else:
        splits = outcomes.splits_in_time(folds, time_ranks(times, labels, outcomes.samples))
    if tensor.nnz == 0 or (tensor := tensor[outcomes.samples]).nnz == 0:
        raise ValueError(
            "The samples that have an outcome hold no positive entries, so there is nothing to fit."
        )
    tensors = {
        float(chance): with_noise(tensor, chance, random_state) for chance in _nonempty_list(noise, "noise")
    }

    jobs = [
        _FoldFit(*setting, chance, fold)
        for chance in tensors
        for setting in settings
        for fold in range(folds)
    ]
    logger.info(
        "Scoring %d settings on %d folds of %s samples", len(jobs) // folds, folds, f"{len(tensor):,}"
    )
    found = side_by_side(partial(_score, tensors, outcomes.classes, splits, metric), jobs, client, n_jobs)
    scores = pd.DataFrame(jobs).drop(columns="method").astype({"rank": "Int64"}).assign(score=found)
    described = metric if metric == "accuracy" else f"{metric} of {outcomes.names[1]}"
    return Comparison(tabulated(scores), scores, described)


def tabulated(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the table of a `Comparison`, given its scores."""
    settings = scores.loc[scores["fold"] == 0, _SETTING].reset_index(drop=True)
    by_fold = scores["score"].to_numpy().reshape(len(settings), -1)
    first = settings[settings["model"] == settings["model"].iloc[0]]
    partners = []
    for rank, noise in zip(settings["rank"], settings["noise"], strict=True):
        ranks = first.loc[first["noise"] == noise, "rank"]
        is_same = ranks.isin([rank])
        partners.append(ranks.index[is_same].min() if is_same.any() else ranks.index[-1])
    differences = by_fold - by_fold[partners]
    return settings.assign(
        score=by_fold.mean(axis=1),
        margin=_half_widths(by_fold),
        difference=differences.mean(axis=1),
        difference_margin=_half_widths(differences),
    )


def _half_widths(by_fold: Array) -> Any:
    """Return the half-widths of t intervals, widened as the folds share training data (Nadeau and Bengio)."""
    folds = by_fold.shape[1]
    errors = by_fold.std(axis=1, ddof=1) * np.sqrt(1 / folds + 1 / (folds - 2))
    return scipy.stats.t.ppf((1 + _CONFIDENCE) / 2, folds - 1) * errors


class _FoldFit(NamedTuple):
    model: str
    method: CPEstimator | Classifier
    rank: int | None
    noise: float
    fold: int


def _score(
    tensors: Mapping[float, SparseTensor], classes: Array, splits: list[Split], metric: str, job: _FoldFit
) -> float:
    tensor, split = tensors[job.noise], splits[job.fold]
    if isinstance(job.method, Classifier):
        features, candidates = job.method.features(tensor), job.method.candidates
        features = features[:, np.unique(features[split.train].indices)]
    else:
        model = clone(job.method).fit(tensor[split.train], classes[split.train])
        features, candidates = classifiers.root_shares(model.embed(tensor)), classifiers.ON_LOADINGS
    # The pipelines pass sparse matrices on, which a user's choice of data frames as output would refuse.
    with config_context(transform_output="default"):
        score = classifiers.tested_score(candidates, features, classes, split, metric)
    at_rank = f" at rank {job.rank}" if job.rank else ""
    logger.info("Scored %s%s on fold %d: %.3f", job.model, at_rank, job.fold + 1, score)
    return score


def _models_by_name(models: Any) -> dict[str, CPEstimator | Classifier]:
    if not isinstance(models, Mapping):
        listed = _nonempty_list(models, "models")
        models = {model if isinstance(model, str) else type(model).__name__: model for model in listed}
        if len(models) < len(listed):
            raise ValueError("Two models are of one class. Give them in a dict, by the names to show.")
    named: dict[str, Any] = {
        name: MODELS.get(model, model) if isinstance(model, str) else model for name, model in models.items()
    }
    for model in _nonempty_list(list(named.values()), "models"):
        if not isinstance(model, CPEstimator | Classifier):
            raise ValueError(f"A model is an estimator or one of {', '.join(MODELS)}, not {model!r}.")
        if isinstance(model, CPEstimator) and not isinstance(model.init, str):
            raise ValueError("Given factors may have seen the test samples. Compare models with init='auto'.")
    return named


def _models_at_ranks(models: Mapping[str, Any], ranks: list[int]) -> list[tuple[str, Any, int | None]]:
    """Return each model at each rank, having checked them all before any is fitted."""
    settings: list[tuple[str, Any, int | None]] = []
    for name, model in models.items():
        if isinstance(model, Classifier):
            settings.append((name, model, None))
            continue
        for rank in sorted(set(ranks)):
            estimator = clone(model).set_params(rank=rank, n_jobs=1)
            estimator.check_params()
            settings.append((name, estimator, int(rank)))
    return settings


def _nonempty_list(values: Any, name: str) -> list[Any]:
    listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if not listed:
        raise ValueError(f"{name} is empty. Give at least one.")
    return listed


def _checked_metric(metric: str, outcomes: Outcomes) -> str:
    allowed = ["pr-auc", "roc-auc", "accuracy"] if len(outcomes.names) == 2 else ["accuracy"]
    if metric not in ("auto", *allowed):
        raise ValueError(
            f"For {len(outcomes.names)} classes, metric is {' or '.join(allowed)}, not {metric!r}."
        )
    return allowed[0] if metric == "auto" else metric
