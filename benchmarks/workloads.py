"""The named benchmark tensors. docs/results.md says where their data comes from."""

from pathlib import Path

import numpy as np
import pandas as pd

import swiftdask as sd
from swiftdask.costs.resolve import resolve_costs
from swiftdask.runners.threads import ThreadRunner

_TABLES = {
    "eicu": ("eicu/events.csv.gz", ["patient", "diagnosis", "medication"], None),
    "flights": ("flights_us/flights.parquet", ["origin", "destination", "date"], "count"),
    "flights4": ("flights_us/flights.parquet", ["origin", "destination", "date", "hour"], "count"),
    "movielens": ("movielens/ratings.csv.gz", ["user", "movie", "year"], "rating"),
}


def load(name: str, data_folder: Path | str) -> sd.SparseTensor:
    """Return bbc, eicu, flights, flights4 or movielens."""
    if name == "bbc":
        return sd.from_documents(bbc_articles(data_folder)["text"])
    path, modes, value = _TABLES[name]
    # Pandas sorts text by code point, the order in which the start's rows are drawn.
    table = (pd.read_parquet if path.endswith("parquet") else pd.read_csv)(Path(data_folder, path))
    codes, labels = zip(*(pd.factorize(table[mode], sort=True) for mode in modes), strict=True)
    values = table[value] if value else np.ones(len(table))
    shape = [len(index) for index in labels]
    return sd.SparseTensor(
        np.column_stack(codes), values, shape, modes=modes, labels=dict(zip(modes, labels, strict=True))
    )


def bbc_articles(data_folder: Path | str, seed: int = 0) -> pd.DataFrame:
    """Return 80 articles of each category: `text` and `category`, by id."""
    articles = pd.read_json(Path(data_folder, "bbc/articles.jsonl.gz"), lines=True)
    return articles.groupby("category").sample(80, random_state=seed).set_index("id")


def cosine_costs(tensor: sd.SparseTensor) -> list[np.ndarray]:
    """Return, for every mode, the cosine distances between the rows of its unfolding."""
    with ThreadRunner() as runner:
        return [cost.to_dense() for cost in resolve_costs("fibres", tensor, runner, shaped=False)]


def random_start(tensor: sd.SparseTensor, rank: int, seed: int = 0) -> list[np.ndarray]:
    """Return random factors with the tensor's mass: one start for every solver."""
    rng = np.random.default_rng(seed)
    column_sum = (tensor.sum() / rank) ** (1 / tensor.ndim)
    draws = [0.1 + rng.random((size, rank)) for size in tensor.shape]
    return [column_sum * draw / draw.sum(axis=0) for draw in draws]
