"""A cost from the labels' names or descriptions, by their spelling or by their meaning."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy.sparse

from swiftdask.costs import shaping
from swiftdask.costs.base import Cost
from swiftdask.costs.distances import SetCost
from swiftdask.costs.features import cosine_cost
from swiftdask.costs.marginals import Sparse, unit_rows
from swiftdask.costs.recipe import LabelRecipe
from swiftdask.tensor.labels import as_text


@dataclass(frozen=True, eq=False)
class Names(LabelRecipe):
    """Labels with like names stand in for each other, as two hospitals' spellings of one drug do.

    Parameters
    ----------
    descriptions
        Text for each label: a Series or DataFrame indexed by label, or an array in the mode's order. A
        label's columns and rows are read as one text. By default the labels themselves.
    model
        A sentence-transformers model, by its name on the Hugging Face hub or its folder, to compare meanings.
        It needs the ``meaning`` extra. By default spellings are compared, in any script.
    shaped
        False gives the plain cosine distance.
    """

    descriptions: Any = None
    model: str | None = None

    table_field: ClassVar[str] = "descriptions"

    def __post_init__(self) -> None:
        if isinstance(self.descriptions, str):
            raise ValueError(f"descriptions must be a table. For a model, write model={self.descriptions!r}.")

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
        return pd.DataFrame(_sentence_model(str(self.model)).encode(joined.tolist()), joined.index)

    def measure(self, features: pd.DataFrame, size: int, total: int) -> Cost:
        features = features.reindex(range(total))
        if self.model is not None:
            return cosine_cost(features.to_numpy(np.float64), size, "meanings", shaped=self.shaped)
        vectors = _spelling_vectors(features["text"].fillna("").tolist(), size)
        cost = SetCost.of(vectors, "cosine distance between spellings", is_weighted=True)
        return shaping.as_spellings(cost, size) if self.shaped else cost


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


def _spelling_vectors(texts: list[str], size: int) -> Sparse:
    """Return the TF-IDF of the character n-grams of each text, with rarity counted in the first `size`."""
    from sklearn.feature_extraction.text import CountVectorizer

    words = CountVectorizer(analyzer=_words, binary=True)
    held, distinct = words.fit_transform(texts), words.get_feature_names_out()
    # Short words are mostly units and forms, such as "mg" and "tab", and long ones say what the thing is.
    weights = scipy.sparse.diags_array(np.sqrt([len(word) for word in distinct]))
    ngrams = CountVectorizer(analyzer=_ngrams, binary=True).fit_transform(distinct)
    vectors = scipy.sparse.csr_array(held @ weights @ ngrams)
    holders = np.bincount(vectors[:size].indices, minlength=vectors.shape[1])
    vectors.data *= np.log((1 + size) / (0.5 + holders))[vectors.indices]
    return unit_rows(vectors)


def _words(text: str) -> list[str]:
    """Return a text's runs of letters, without case or accents. Failing those, its digits or its symbols."""
    # Marks beyond this block are parts of letters, such as the vowels of Indic scripts, and not accents.
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    plain = unicodedata.normalize("NFC", bare).casefold()
    runs: dict[str, list[str]] = {}
    for kind, run in groupby(plain, lambda character: unicodedata.category(character)[0].replace("M", "L")):
        runs.setdefault(kind, []).append("".join(run))
    return runs.get("L") or runs.get("N") or plain.split()


def _ngrams(word: str) -> list[str]:
    """Return a word's runs of 3 to 5 characters, its edges included."""
    edged, lengths = f" {word} ", (3, 4, 5)
    # A wide character, as in Chinese, Japanese and Korean, says as much as several letters do.
    if any(unicodedata.east_asian_width(character) == "W" for character in word):
        edged, lengths = word, (1, 2, 3)
    return [edged[start : start + length] for length in lengths for start in range(len(edged) - length + 1)]
