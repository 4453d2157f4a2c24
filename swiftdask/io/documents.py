"""Documents as a document x word x word tensor."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from swiftdask.tensor.sparse_tensor import SparseTensor

_SENTENCE_END = re.compile(r"\n+|(?<=[.!?।؟])\s+")


def from_documents(
    documents: Iterable[str],
    words: int | Sequence[str] = 100,
    *,
    stop_words: str | Sequence[str] | None = "english",
) -> SparseTensor:
    """Count, for each document and each pair of different words, the sentences in which the two meet.

    Parameters
    ----------
    documents
        The texts. The index of a Series labels them. Sentences end at line breaks, and at white space after
        a full stop, a question mark or an exclamation mark.
    words
        How many of the words found in the most sentences to keep, or the words themselves. A word is a run
        of three or more letters and their marks, in lower case.
    stop_words
        The words to leave out: ``"english"``, a list, or None.

    Examples
    --------
    >>> X = from_documents(["Cats chase mice. Cats sleep.", "Mice chase cheese."], words=3)
    >>> X, list(X.labels["word"])
    (<SparseTensor: 2 document x 3 word x 3 other_word, 8 nonzeros>, ['cats', 'chase', 'mice'])
    """
    if isinstance(documents, str):
        raise ValueError("documents must be a collection of texts, not one text.")
    texts = list(documents)
    if (bad := next((n for n, text in enumerate(texts) if not isinstance(text, str)), None)) is not None:
        raise ValueError(f"Document {bad} is {texts[bad]!r}, not a text.")
    texts = [unicodedata.normalize("NFC", text) for text in texts]
    # Python's letters lack the vowel signs, accents and joiners with which many scripts spell their words.
    marks = {mark for text in texts for mark in set(text.lower()) if unicodedata.category(mark)[0] == "M"}
    word = rf"[^\W\d_](?:[^\W\d_]|[\u200c\u200d{''.join(sorted(marks))}]){{2,}}"
    sentences = [_SENTENCE_END.split(text) for text in texts]
    choice = {"max_features": words} if isinstance(words, int | np.integer) else {"vocabulary": list(words)}
    counter = CountVectorizer(token_pattern=word, stop_words=stop_words, binary=True, **choice)
    held = counter.fit_transform(sentence for text in sentences for sentence in text)

    # Pairing each word of a sentence with that sentence's row lists every pair of its words.
    occurrences = held.tocoo()
    pairs = held[occurrences.row].tocoo()
    owners = np.repeat(np.arange(len(texts)), [len(text) for text in sentences])
    coords = np.column_stack([owners[occurrences.row[pairs.row]], occurrences.col[pairs.row], pairs.col])
    coords = coords[coords[:, 1] != coords[:, 2]]

    vocabulary = pd.Index(counter.get_feature_names_out())
    labels = {"word": vocabulary, "other_word": vocabulary}
    if isinstance(documents, pd.Series):
        labels["document"] = documents.index
    shape = (len(texts), len(vocabulary), len(vocabulary))
    return SparseTensor(
        coords, np.ones(len(coords)), shape, modes=["document", "word", "other_word"], labels=labels
    )
