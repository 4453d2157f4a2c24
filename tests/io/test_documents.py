import pandas as pd
import pytest

import swiftdask as sd


def test_a_cell_counts_the_sentences_in_which_two_words_meet():
    texts = pd.Series({"first": "Café au lait, café noir! The café has lait\nnoir", "second": "Lait."})
    tensor = sd.from_documents(texts, ["café", "lait", "noir"])
    assert tensor.to_dense().tolist() == [[[0, 2, 1], [2, 0, 1], [1, 1, 0]], [[0, 0, 0]] * 3]
    assert list(tensor.labels["document"]) == ["first", "second"]


@pytest.mark.parametrize(
    ("documents", "message"), [("one text", "collection"), (["fine", None], "Document 1")]
)
def test_what_is_not_text_is_refused(documents, message):
    with pytest.raises(ValueError, match=message):
        sd.from_documents(documents)


def test_words_keep_their_marks():
    words = ["किसान", "पानी", "योजना", "café"]
    text = " ".join(words).replace("é", "e\u0301")
    assert sorted(sd.from_documents([text], words=10).labels["word"]) == sorted(words)
