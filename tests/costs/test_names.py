import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics.pairwise import cosine_distances

from swiftdask.costs import Names
from swiftdask.costs.distances import SetCost
from swiftdask.costs.shaping import BridgedCost


@pytest.mark.parametrize(
    "labels",
    [
        ["furosemide", "insulin", "FUROSEMIDE 40 MG PO TABS", "INSULIN 100 UNIT/ML INJ"],
        ["paracétamol", "ibuprofène", "PARACETAMOL 500", "Ibuprofen"],
        ["парацетамол", "ибупрофен", "ПАРАЦЕТАМОЛА таблетки", "Ибупрофен 200"],
        ["阿司匹林", "胰岛素", "阿司匹林肠溶片", "甘精胰岛素注射液"],
        ["아스피린", "인슐린", "아스피린정", "인슐린주사"],
        ["पैरासिटामोल", "इंसुलिन", "पैरासिटामोल गोली", "इंसुलिन सुई"],
        ["أسبرين", "إنسولين", "أقراص الأسبرين", "حقن الإنسولين"],
        ["42801", "25000", "42809", "25002"],
    ],
)
def test_spellings_of_one_name_are_near_in_any_script(cost_for, labels):
    matrix = cost_for("names", labels).to_dense()
    assert max(matrix[0, 2], matrix[1, 3]) < 0.9
    assert min(matrix[0, 1], matrix[0, 3], matrix[1, 2]) > 0.95
    extended, is_priced = cost_for("names", labels[:2], shaped=True).knowledge.extended(pd.Index(labels[2:]))
    assert is_priced.all()
    assert extended.to_dense()[:, 2:].argmin(axis=0).tolist() == [0, 1]


def test_case_accents_and_strengths_make_no_difference(cost_for):
    matrix = cost_for("names", ["Caféine 5", "CAFEINE-10", "other"], shaped=True).to_dense()
    assert matrix[0, 1] == pytest.approx(0, abs=1e-12)


def test_a_label_with_two_names_joins_them(cost_for):
    labels = ["ZOFRAN", "ondansetron 4 mg", "heparin", "Ondansetron (Zofran)"]
    apart, joined = (cost_for("names", each, shaped=True) for each in (labels[:3], labels))
    assert apart.to_dense()[0, 1] == apart.ceiling == joined.to_dense()[0, 2]
    assert joined.to_dense()[0, 1] < joined.ceiling / 4
    assert joined.knowledge.extended(pd.Index(["zofran odt"]))[0].to_dense()[1, -1] < joined.ceiling / 2
    # Only the model's labels join others, or a sample's row would depend on its batch.
    assert apart.knowledge.extended(pd.Index(["zofran odt", labels[3]]))[0].to_dense()[1, -2] == apart.ceiling


@pytest.mark.parametrize("count", [3, 100])
def test_bridged_distances_match_a_search_of_every_path(count):
    vectors = np.random.default_rng(0).random((40, 30)) ** 12
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines, direct = vectors @ vectors.T, SetCost.of(scipy.sparse.csr_array(vectors), "", is_weighted=True)
    nearest, best = np.argsort(-cosines[:, :35], axis=1)[:, :count], cosines.copy()
    for j in range(40):
        for k in nearest[j]:
            for i in nearest[k]:
                best[i, j] = max(best[i, j], cosines[i, k] * cosines[k, j])
    cost, model, data = BridgedCost(direct, "", 35, count), np.array([7, 2, 7, 30]), np.arange(40)[::-1]
    assert (best > cosines + 0.01).any()
    np.testing.assert_allclose(cost.to_dense(), 1 - best, atol=1e-12)
    np.testing.assert_allclose(cost.between(model, data), 1 - best[np.ix_(model, data)], atol=1e-12)


def test_a_cost_that_arrives_read_only_still_finds_its_bridges(cost_for):
    cost, buffers = cost_for("names", [f"{a}{b}ol" for a in "abcdefghij" for b in "abcdefghij"], True), []
    cost.columns(np.arange(1))
    sent = pickle.dumps(cost, protocol=5, buffer_callback=buffers.append)
    arrived = pickle.loads(sent, buffers=[buffer.raw().tobytes() for buffer in buffers])
    np.testing.assert_array_equal(arrived.to_dense(), cost.to_dense())


def test_a_labels_rows_and_columns_are_one_description(cost_for):
    table = pd.DataFrame(
        {
            "item": [1, 1, 2, 3],
            "a": ["heart", "heart", "renal", "heart"],
            "b": ["failure", "acute", "failure", None],
        }
    )
    joined = ["heart failure acute", "renal failure", "heart"]
    for given in (table, dict(zip([1, 2, 3], joined, strict=True))):
        np.testing.assert_allclose(
            cost_for(Names(given), [1, 2, 3]).to_dense(), cost_for("names", joined).to_dense()
        )


def test_meanings_come_from_a_model_in_a_folder(cost_for, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    words, vectors = (
        ["car", "auto", "fish", "trout"],
        np.array([[1, 0], [1, 0.1], [0, 1], [0.1, 1]], np.float32),
    )
    tokenizers = pytest.importorskip("tokenizers")
    modules = pytest.importorskip("sentence_transformers.models")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}))
    library.SentenceTransformer(modules=[modules.StaticEmbedding(tokenizer, vectors)]).save(str(tmp_path))

    extended, _ = cost_for(Names(model=str(tmp_path)), words[:3]).knowledge.extended(pd.Index(words[3:]))
    np.testing.assert_allclose(extended.to_dense(), cosine_distances(vectors)[:3], atol=1e-6)


def test_a_missing_extra_is_named(cost_for, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(ValueError, match='extra "meaning"'):
        cost_for(Names(model="any"), ["a", "b"])
