"""What costs from outside gain, the accuracy of the default settings, and the paper's experiments.

    python -m benchmarks.results DATA_FOLDER [--scores FOLDER] [--only bbc noise ...]

It rewrites the tables in docs/results.md, and the plot beside it. Each model's scores are kept in a file of
their own, so a run that is stopped goes on where it was. Delete the files to measure again.
"""

import argparse
import itertools
import logging
import re
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import swiftdask as sd
from benchmarks import outside, published, workloads
from benchmarks.planted import LAWS, planted
from swiftdask.analysis.classifiers import marginal_shares, root_shares
from swiftdask.analysis.comparison import tabulated
from swiftdask.analysis.plots import plot_comparison

PAGE = Path(__file__).parent.parent / "docs/results.md"
MODELS = {
    "SWIFT": "swift",
    "SWIFT, cosine costs": sd.SWIFT(costs={1: "cosine", 2: "cosine"}, lam=(1, 10)),
    "SWIFT, cap and smoothing": sd.SWIFT(cap=1, smoothing=200),
    "CP-APR, cap and smoothing": sd.CPAPR(cap=1, smoothing=200),
    "CP-APR": "cp-apr",
    "GCP, Bernoulli": "gcp-bernoulli",
    "GCP, gamma": "gcp-gamma",
    "CP-ALS": "cp-als",
    "CP-NMU": "cp-nmu",
    "Supervised CP": "supervised-cp",
    "Similarity-based CP": "similarity-cp",
}
CLASSIFIERS = {
    "Lasso": "lasso",
    "Random forest": "forest",
    "Perceptron": "perceptron",
    "Nearest neighbours": "neighbours",
    "Lasso on the marginals": "marginals",
}
UNDER_NOISE = ["SWIFT", "SWIFT, cap and smoothing", "CP-APR, cap and smoothing", "CP-APR", "GCP, Bernoulli"]
RANKS, NOISE = [5, 40], [0, 0.1, 0.2, 0.3]
# Shape and events, for densities of about 1e-2 to 1e-5.
PLANTED = [
    ((100, 100, 100), 10_000),
    ((500, 200, 100), 10_000),
    ((2000, 300, 200), 12_000),
    ((5000, 5000, 400), 100_000),
]


@cache
def dataset(folder, name, seed=0):
    """Return a tensor, its outcomes, and its groups."""
    if name == "bbc":
        articles = workloads.bbc_articles(folder, seed)
        return sd.from_documents(articles["text"]), articles["category"], None
    outcomes = pd.read_csv(folder / "eicu/labels.csv", index_col="patient")["heart_failure"]
    people = pd.read_csv(folder / "eicu/stays.csv", index_col="patient")["person"]
    tensor = workloads.load("eicu", folder)
    return tensor, outcomes[tensor.labels["patient"]], people


def protocol_scores(folder, data, name, **options):
    tensor, outcomes, groups = dataset(folder, data)
    models = {name: (MODELS | CLASSIFIERS)[name]}
    return sd.compare(tensor, outcomes, models=models, groups=groups, **options).scores


def held_out_score(model, tensor, outcomes, shuffle):
    """Train on four folds and score the fifth, with a ridge logistic regression tuned inside the four."""
    metric = "average_precision" if outcomes.nunique() == 2 else "accuracy"
    regression = LogisticRegressionCV(
        l1_ratios=[0], scoring="accuracy", max_iter=1000, use_legacy_attributes=False
    )
    if model is None:
        tensor, steps = marginal_shares(tensor).toarray(), []
    else:
        steps = [model, FunctionTransformer(root_shares)]
    folds = StratifiedKFold(5, shuffle=True, random_state=shuffle)
    pipeline = make_pipeline(*steps, StandardScaler(), regression)
    return cross_val_score(
        pipeline, tensor, outcomes.to_numpy(), scoring=metric, cv=folds, error_score="raise"
    ).mean()


def default_scores(folder, name):
    model = {"SWIFT": sd.SWIFT(), "CP-APR": sd.CPAPR(), "The marginals": None}.get(name, MODELS.get(name))
    rows = []
    for data, rank, repeat in itertools.product(["BBC", "eICU"], RANKS, range(3)):
        tensor, outcomes, _ = dataset(folder, data.lower(), repeat)
        ranked = model and clone(model).set_params(rank=rank, n_jobs=1)
        rows.append((name, f"{data}, R={rank}", held_out_score(ranked, tensor, outcomes, repeat)))
    return pd.DataFrame(rows, columns=["model", "task", "score"])


def recovery_scores(folder, name):
    model = {"SWIFT": sd.SWIFT(8, n_jobs=1), "CP-APR": sd.CPAPR(8, n_jobs=1)}[name]
    rows = []
    for law, (shape, events), seed in itertools.product(LAWS, PLANTED, range(3)):
        tensor, truth = planted(shape, events, 8, seed=seed, law=law)
        score = sd.factor_match_score(clone(model).fit(tensor).factors_, truth)
        rows.append((name, f"{law}, {events / np.prod(shape):.0e}".replace("e-0", "e-"), score))
    return pd.DataFrame(rows, columns=["model", "task", "score"])


def protocol_table(scores, papers):
    """Show each score with the published one in brackets, and star those that differ from SWIFT's."""
    table = tabulated(scores.astype({"rank": "Int64"}))
    cells = {}
    for row in table.itertuples():
        rank = table["rank"].max() if pd.isna(row.rank) else row.rank
        star = "\\*" * bool(abs(row.difference) > row.difference_margin)
        paper = papers.get(row.model, {}).get(rank)
        cells.setdefault(row.model, {})[f"R={rank}"] = (
            short(row.score) + star + (f" ({short(paper)})" if paper else "")
        )
    return markdown(pd.DataFrame.from_dict(cells, orient="index").fillna(""))


def noise_table(scores):
    table = tabulated(scores.astype({"rank": "Int64"}))
    figure = plot_comparison(table, "BBC accuracy at rank 5")
    figure.axes[0].plot(*zip(*published.NOISE.items(), strict=True), "k--", label="SWIFT, published")
    figure.legends[0].remove()
    figure.legend(loc="outside right upper", fontsize=8, frameon=False)
    figure.savefig(PAGE.with_name("noise.png"), dpi=110)
    by_noise = table.pivot_table("score", "model", "noise", sort=False)
    by_noise.loc["SWIFT, published"] = published.NOISE
    return markdown(by_noise.map(short).rename(columns="p={:g}".format))


def task_table(scores, rows="model", columns="task"):
    return markdown(scores.pivot_table("score", rows, columns, sort=False).map(short))


def short(score):
    return f"{score:.3f}".removeprefix("0")


def markdown(table):
    rows = [["", *table.columns], ["---"] * (1 + table.shape[1]), *table.itertuples()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


# For each table: its models, the scores of one of them, and the table of all their scores.
EXPERIMENTS = {
    "outside": (list(outside.METHODS), outside.scores, partial(task_table, rows="task", columns="model")),
    "defaults": (
        ["SWIFT", "CP-APR", "SWIFT, cap and smoothing", "CP-APR, cap and smoothing", "The marginals"],
        default_scores,
        task_table,
    ),
    "recovery": (
        ["SWIFT", "CP-APR"],
        recovery_scores,
        partial(task_table, rows="task", columns="model"),
    ),
    "bbc": (
        [*MODELS, *CLASSIFIERS],
        lambda folder, name: protocol_scores(folder, "bbc", name, ranks=RANKS),
        partial(protocol_table, papers=published.BBC),
    ),
    "eicu": (
        [*MODELS, *CLASSIFIERS],
        lambda folder, name: protocol_scores(folder, "eicu", name, ranks=RANKS),
        partial(protocol_table, papers=published.SUTTER),
    ),
    "noise": (
        UNDER_NOISE,
        lambda folder, name: protocol_scores(folder, "bbc", name, ranks=[5], noise=NOISE),
        noise_table,
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_folder", type=Path)
    parser.add_argument("--scores", type=Path, default=Path(".results_cache"))
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=EXPERIMENTS)
    arguments = parser.parse_args()
    arguments.scores.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.simplefilter("ignore", sd.UnseenLabelsWarning)
    logging.disable(logging.WARNING)

    for experiment in arguments.only:
        models, measure, tabulate = EXPERIMENTS[experiment]
        files = [arguments.scores / f"{experiment}, {name}.csv" for name in models]
        for name, file in zip(models, files, strict=True):
            if not file.exists():
                print(f"Measuring {file.stem}", flush=True)
                measure(arguments.data_folder, name).to_csv(file, index=False)
        table = tabulate(pd.concat(map(pd.read_csv, files), ignore_index=True))
        print(table, flush=True)
        before, _, after = re.split(rf"(?<=<!-- {experiment} -->\n)((?:\|.*\n)*)", PAGE.read_text())
        PAGE.write_text(f"{before}{table}\n{after}")


if __name__ == "__main__":
    main()
