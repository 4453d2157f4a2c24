"""A cost from the labels' names or descriptions, by their spelling or by their meaning."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from swiftdask.costs import shaping
from swiftdask.costs.base import Cost
from swiftdask.costs.features import cosine_cost, extended_cosine_cost
from swiftdask.costs.labelled import LabelCost, LabelRecipe
from swiftdask.costs.recipe import TensorMode
from swiftdask.costs.spelling import SpellingCost
from swiftdask.costs.structure import Form
from swiftdask.native.arrays import Array, Indices
from swiftdask.runners.progress import with_progress
from swiftdask.tensor.labels import as_text

_TEXTS_PER_BATCH = 1024
# A model keeps this many of its texts with their vectors, to check later that the sentence model is
# unchanged.
_PROBES = 8
# Another device or a lower precision moves a vector by less than this share of its length.
_SAME_VECTOR = 0.03
# These are for planning: a typical name's n-grams and bridges, and a typical sentence model's vector.
_BYTES_PER_SPELLING, _BYTES_PER_MEANING = 1000, 8 * 512


@dataclass(frozen=True, eq=False)
class Names(LabelRecipe):
    """Labels with like names stand in for each other, as two hospitals' spellings of one drug do.

    Spellings are compared without case, accents or quantities such as 40 mg. Any other number or sign sets
    names apart, as in "type 1" and "type 2", or HER2+ and HER2-.

    Parameters
    ----------
    descriptions
        Text for each label: a Series or DataFrame indexed by label, or an array in the mode's order. A
        label's columns and rows are read as one text. By default the labels themselves.
    model
        A sentence-transformers model, by its name on the Hugging Face hub or its folder, to compare meanings.
        It needs the ``meaning`` extra. A fitted model refuses unseen labels if that model has changed. By
        default spellings are compared, in any script.
    shaped
        False gives the plain cosine distance.
    """

    descriptions: Any = None
    model: str | None = None

    table_field: ClassVar[str] = "descriptions"

    def __post_init__(self) -> None:
        if isinstance(self.descriptions, str):
            raise ValueError(f"descriptions must be a table. For a model, write model={self.descriptions!r}.")

    def form(self, mode: TensorMode) -> Form:
        per_label = _BYTES_PER_SPELLING if self.model is None else _BYTES_PER_MEANING
        return Form("formula", mode.size, source_bytes=per_label * mode.size)

    def features(self, rows: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        texts: dict[Any, list[str]] = {}
        for _, cells in rows.items():
            for label, text in zip(rows.index, as_text(pd.Index(cells)).fillna(""), strict=True):
                texts.setdefault(label, []).append(text)
        joined = pd.Series(
            [" ".join(dict.fromkeys(parts)).strip() for parts in texts.values()], rows.index.unique(), str
        )
        joined = joined[joined != ""]
        if self.model is None or joined.empty:
            return joined.to_frame("text")
        if known is not None and "text" in known:
            self._check_same_model(known.iloc[:_PROBES])
        return pd.DataFrame(self._encoded(joined.tolist()), joined.index).assign(text=joined)

    def measure(self, features: pd.DataFrame, size: int, total: int) -> Cost:
        if self.model is not None:
            return cosine_cost(_vectors(features), size, total, "meanings", shaped=self.shaped)
        cost = SpellingCost.of(spelt(features, range(size)), is_bridged=self.shaped)
        return self._shaped(cost.with_unseen(spelt(features, range(size, total))) if total > size else cost)

    def extend(self, fitted: LabelCost, new: pd.DataFrame, total: int) -> Cost:
        if self.model is not None:
            return extended_cosine_cost(fitted.inner, _vectors(new), total)
        return self._shaped(_spellings(fitted.inner).with_unseen(spelt(new, range(fitted.size, total))))

    def retained(self, features: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame() if self.model is None else features.iloc[:: 1 + len(features) // _PROBES].copy()

    def candidates(self, square: Cost, size: int, unseen: Indices) -> Indices:
        spread = super().candidates(square, size, unseen)
        if self.model is not None or len(spread) == size:
            return spread
        # Evenly spread candidates may miss the one name that is near, but the bridges hold the nearest.
        nearest = _spellings(square).bridges[unseen]
        return np.union1d(spread[::64], nearest) if nearest.size else np.arange(size, dtype=np.int32)

    def _shaped(self, cost: Cost) -> Cost:
        return shaping.as_spellings(cost) if self.shaped else cost

    def _encoded(self, texts: list[str]) -> Array:
        model, starts = _sentence_model(str(self.model)), range(0, len(texts), _TEXTS_PER_BATCH)
        shown = with_progress(starts, len(starts), "batches of names")
        return np.concatenate([model.encode(texts[start : start + _TEXTS_PER_BATCH]) for start in shown])

    def _check_same_model(self, probes: pd.DataFrame) -> None:
        then, now = _vectors(probes).to_numpy(), self._encoded(probes["text"].tolist())
        if now.shape != then.shape or np.linalg.norm(now - then) > _SAME_VECTOR * np.linalg.norm(then):
            raise ValueError(
                f"The sentence model {self.model!r} has changed since the fit: it gives other vectors for "
                "the same names, so it cannot price new ones. Put the earlier one back there, or fit again."
            )


def spelt(features: pd.DataFrame, positions: range) -> list[str]:
    """Return the text of the labels at these positions, which is empty for a label that has none."""
    return features["text"].reindex(positions).fillna("").tolist()


def _vectors(features: pd.DataFrame) -> pd.DataFrame:
    return features.drop(columns="text", errors="ignore")


def _spellings(cost: Any) -> SpellingCost:
    return cost if isinstance(cost, SpellingCost) else cost.inner


@lru_cache(maxsize=1)
def _sentence_model(name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise ValueError(
            'names by meaning need the package sentence-transformers. Install it, or the extra "meaning".'
        ) from None
    try:
        return SentenceTransformer(name)
    except OSError as error:
        raise ValueError(
            f"the sentence model {name!r} could not be loaded. Check its name or folder. {error}"
        ) from None
