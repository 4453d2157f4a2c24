"""The distance between spellings, in time and memory that grow only with the number of names.

Names are vectors of their character n-grams, compared by cosine. Two names are at least as alike as the
product of their cosines to a third, which is called a bridge: "Ondansetron (Zofran)" joins a brand to its
generic name. And names that are numbered differently, as CD4 and CD8 are, are set apart.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse

from swiftdask.costs.base import NeighbourCost
from swiftdask.costs.derived import DerivedCost
from swiftdask.costs.distances import SetCost
from swiftdask.costs.marginals import Sparse, unit_rows
from swiftdask.costs.neighbours import RowSearch
from swiftdask.native.arrays import Array, Floats, Indices, frozen
from swiftdask.runners.base import Runner
from swiftdask.runners.progress import with_progress

_BRIDGES = 31
# The n-grams of one word mostly lead to the same other names, so a short search finds the nearest.
_SEARCH_STEPS_PER_ENTRY = 64
_TEXTS_PER_BATCH = 2**14

_ACCENTS = re.compile("[\u0300-\u036f]")
_UNITS = (
    "[mμunk]?g|mcg|gr?ms?|grams?|[mμcd]?l|cc|meq|m?mol|iu|u|units?|[mck]?m|in|ft|(?:fl ?)?oz|lbs?|ct|pk"
    "|hrs?|h|min|[kmgt]b|[km]?w|v|[кмм]?г|мл"
)
_QUANTITY = re.compile(rf"(?<![^\W_])\d[\d.,/x-]{{0,24}}\s*(?:%|(?:{_UNITS})(?![^\W\d_]))")
# A number, a comparison before one, or a sign that ends a word or stands in brackets.
_NUMBER_OR_SIGN = re.compile(r"\d+|[<>≤≥]=?(?=\s*\d)|(?<=[\w(+])[-+#](?![\w%-])")


@dataclass(frozen=True, eq=False, repr=False)
class SpellingCost(DerivedCost):
    """The distance between spellings, given the cosine distances of their n-grams as `inner`.

    Attributes
    ----------
    ngrams
        The hash of each n-gram that the model's names hold, in rising order. These are `inner`'s members.
    numberings
        The hash of each name's numbers and signs, or zero if it has none.
    bridges, cosines
        (names, k). Each name's nearest among the model's, and its cosines to them. k may be zero.
    """

    inner: SetCost
    ngrams: Array
    numberings: Array
    bridges: Indices
    cosines: Array

    def __post_init__(self) -> None:
        # A kernel follows these indices without checking them, and a cost may come from a file.
        is_inside = 0 <= self.bridges.min(initial=0) <= self.bridges.max(initial=0) < self.size
        if not (is_inside and len(self.bridges) == self.size and self.bridges.shape == self.cosines.shape):
            raise ValueError("The bridges between names need a cosine each, and indices within their mode.")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_search"}

    @classmethod
    def of(cls, texts: Sequence[str], *, is_bridged: bool) -> Self:
        """Return the distance between the model's names."""
        counts, ngrams, numberings = _read(texts)
        holders = np.bincount(counts.indices, minlength=len(ngrams))
        description = "cosine distance between spellings"
        inner = SetCost.of(_tfidf(counts, holders, len(texts)), description, is_weighted=True)
        del counts
        count = min(_BRIDGES, len(texts) - 1) if is_bridged else 0
        bridges, cosines = np.empty((len(texts), 0), np.int32), np.empty((len(texts), 0))
        if count:
            bridges, cosines = RowSearch(inner.vectors, _SEARCH_STEPS_PER_ENTRY).among_rows(count)
        return cls(inner, description, ngrams, numberings, bridges, np.minimum(cosines, 1).astype(np.float32))

    def with_unseen(self, texts: Sequence[str]) -> Self:
        """Return the distance with further names after the model's. It compares them only with those."""
        counts, ngrams, numberings = _read(texts)
        columns = np.searchsorted(self.ngrams, ngrams)
        is_known = np.append(self.ngrams, np.uint64(0))[columns] == ngrams
        in_model = np.bincount(self.inner.members, minlength=len(self.ngrams) + 1)
        holders = np.where(is_known, in_model[columns], 0)
        # An n-gram that the model lacks adds to a name's length, and to none of its cosines.
        kept = _tfidf(counts, holders, self.size)[:, is_known]
        cells = kept.data, columns[is_known][kept.indices], kept.indptr
        vectors = scipy.sparse.csr_array(cells, shape=(len(texts), len(self.ngrams)))
        found = np.empty((len(texts), 0), np.int32), np.empty((len(texts), 0))
        count = self.bridges.shape[1]
        bridges, cosines = self._search.nearest_to(vectors, count) if count else found
        stacked = scipy.sparse.vstack([self.inner.vectors, vectors], format="csr")
        return replace(
            self,
            inner=SetCost.of(stacked, self.description, is_weighted=True),
            numberings=np.append(self.numberings, numberings),
            bridges=np.vstack([self.bridges, bridges]),
            cosines=np.vstack([self.cosines, np.minimum(cosines, 1).astype(np.float32)]),
        )

    def columns(self, indices: Indices) -> Floats:
        every = np.arange(self.size, dtype=np.int32)
        return self._adjusted(self.inner.columns(indices), every, every, indices)

    def between(self, model: Indices, data: Indices) -> Floats:
        return self.moves_from(model)(data)

    def moves_from(self, model: Indices) -> Callable[[Indices], Floats]:
        inner, columns = self.inner.moves_from(model), np.full(self.size, -1, np.int32)
        columns[model] = np.arange(len(model))
        return lambda data: self._adjusted(inner(data).T, model, columns, data).T

    def nearest(self, k: int, runner: Runner) -> NeighbourCost:
        """Return the nearest by their n-grams. A neighbour graph uses no bridges."""
        from swiftdask.costs.spelling_kernels import set_apart

        graph = self.inner.nearest(k, runner)
        set_apart(frozen(self.numberings), frozen(self.numberings[graph.neighbours]), graph.costs)
        return graph.nearest(k, runner)

    @cached_property
    def _search(self) -> RowSearch:
        return RowSearch(self.inner.vectors, _SEARCH_STEPS_PER_ENTRY)

    def _adjusted(self, distances: Floats, model: Indices, columns: Indices, data: Indices) -> Floats:
        """Return (data, model) cosine distances as bridges shorten them and as numbers lengthen them.

        `columns` has each name's position in `model`, or -1.
        """
        from swiftdask.costs.spelling_kernels import set_apart, shorten_by_bridges

        if self.bridges.size:
            rows = frozen(np.asarray(data, np.int32))
            shorten_by_bridges(frozen(self.bridges), frozen(self.cosines), rows, columns, distances)
            # If an index is repeated in `model`, the kernel has shortened only its last column.
            if (columns[model] != np.arange(len(model))).any():
                distances = distances.take(columns[model], axis=1)
        set_apart(frozen(self.numberings[data]), frozen(self.numberings[model][None]), distances)
        return distances


def _read(texts: Sequence[str]) -> tuple[Sparse, Array, Array]:
    """Return the weighted counts of the texts' n-grams, those n-grams' hashes, and the texts' numberings."""
    counts, hashes, numberings = [], [], []
    starts = range(0, len(texts), _TEXTS_PER_BATCH)
    for start in with_progress(starts, len(starts), "batches of names"):
        read = [_words_and_numbering(text) for text in texts[start : start + _TEXTS_PER_BATCH]]
        held, words = _incidence_of([words for words, _ in read])
        in_words, ngrams = _incidence_of([_ngrams(word) for word in words])
        # Short words are mostly units and forms, such as "mg" and "tab", and long ones say what the thing is.
        weights = scipy.sparse.diags_array(np.sqrt([len(word) for word in words]), shape=(len(words),) * 2)
        counts.append(scipy.sparse.csr_array(held @ weights @ in_words))
        hashes.append(_hashed(ngrams))
        numbers = np.array([numbering for _, numbering in read], dtype=object)
        numberings.append(_hashed(numbers) * (numbers != ""))
    distinct = np.unique(np.concatenate(hashes))
    for number, (batch, own) in enumerate(zip(counts, hashes, strict=True)):
        cells = batch.data, np.searchsorted(distinct, own).astype(np.int32)[batch.indices], batch.indptr
        counts[number] = scipy.sparse.csr_array(cells, shape=(batch.shape[0], len(distinct)))
    return scipy.sparse.vstack(counts, format="csr"), distinct, np.concatenate(numberings)


def _tfidf(counts: Sparse, holders: Array, n_names: int) -> Sparse:
    """Weigh n-grams, in place, by their rarity among the model's names, and return rows of length one."""
    counts.data *= np.log((1 + n_names) / (0.5 + holders))[counts.indices]
    return unit_rows(counts)


def _incidence_of(lists: list[list[str]]) -> tuple[Sparse, Array]:
    """Return which of the distinct items each list holds, and those items."""
    numbers, items = pd.factorize(np.array([item for each in lists for item in each], dtype=object))
    offsets = np.cumsum([0, *map(len, lists)], dtype=np.int32)
    cells = np.ones(len(numbers)), numbers.astype(np.int32), offsets
    return scipy.sparse.csr_array(cells, shape=(len(lists), len(items))), items


def _hashed(texts: Array) -> Array:
    """Return 64 bits for each text, the same in every process. They are faster to store and to search."""
    return pd.util.hash_array(texts, categorize=False)


class _CategoryFilter(dict[int, int]):
    """A table for `str.translate`, which turns every character outside some Unicode categories to a space."""

    def __init__(self, categories: str) -> None:
        self._categories = categories

    def __missing__(self, code: int) -> int:
        return self.setdefault(code, code if unicodedata.category(chr(code))[0] in self._categories else 32)


# The marks that are left once accents are gone are parts of letters, such as the vowels of Indic scripts.
_LETTERS, _DIGITS = _CategoryFilter("LM"), _CategoryFilter("N")


def _words_and_numbering(text: str) -> tuple[list[str], str]:
    """Return a text's distinct runs of letters, without case or accents, and its numbers and signs.

    A number before a unit, as in 40 mg, says how much and not what, so it is left out. A text without letters
    is spelt by its digits, or failing those by its symbols.

    Examples
    --------
    >>> _words_and_numbering("HER2+ Café, 40 mg")
    (['her', 'cafe', 'mg'], '2 +')
    """
    bare = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text))).casefold()
    if words := bare.translate(_LETTERS).split():
        found = _NUMBER_OR_SIGN.findall(_QUANTITY.sub("_", bare.replace("\N{MINUS SIGN}", "-")))
        return list(dict.fromkeys(words)), " ".join(each.lstrip("0") or "0" for each in found)
    return list(dict.fromkeys(bare.translate(_DIGITS).split() or bare.split())), ""


def _ngrams(word: str) -> list[str]:
    """Return a word's distinct runs of 3 to 5 characters, its edges included."""
    edged, lengths = f" {word} ", (3, 4, 5)
    # A wide character, as in Chinese, Japanese and Korean, says as much as several letters do.
    if not word.isascii() and any(unicodedata.east_asian_width(character) == "W" for character in word):
        edged, lengths = word, (1, 2, 3)
    runs = (edged[start : start + length] for length in lengths for start in range(len(edged) - length + 1))
    return list(dict.fromkeys(runs))
