import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import cosine_distances

import swiftdask as sd
from swiftdask.costs import Names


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


@pytest.mark.parametrize(
    "pair",
    [
        ("Caféine 5 mg", "CAFEINE-10MG"),
        ("dextrose 5%", "Dextrose 50 %"),
        ("norco 5-325 mg", "NORCO 7.5/325MG"),
        ("stage 03 ulcer", "ulcer, stage 3"),
    ],
)
def test_case_accents_and_strengths_make_no_difference(cost_for, pair):
    assert cost_for("names", [*pair, "other"]).to_dense()[0, 1] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("first", "second", "bare"),
    [
        ("type 1 diabetes", "type 2 diabetes", "type diabetes"),
        ("CD4", "CD8", "CD"),
        ("HER2+", "HER2\N{MINUS SIGN}", "HER"),
        ("ER+ PR-", "ER- PR+", "ER PR"),
        ("age <65", "age >65", "age"),
        ("vitamin B6 50 mg", "vitamin B12 50 mg", "vitamin B 50 mg"),
        ("(+)-limonene", "(-)-limonene", "limonene"),
    ],
)
def test_a_digit_or_a_sign_sets_names_apart(cost_for, first, second, bare):
    labels = [first, second, bare, "oxygen"]
    np.testing.assert_allclose(cost_for("names", labels).to_dense()[0], [0, 0.7, 0.2, 1], atol=1e-9)
    cost = cost_for("names", labels, shaped=True)  # The bare name must not bridge the two.
    assert cost.to_dense()[0, 1] == pytest.approx(0.7**4 * cost.ceiling, rel=1e-5)
    assert cost.knowledge.extended(pd.Index([second.upper()]))[0].to_dense()[:, -1].argmin() == 1


def test_quality_tells_a_new_spelling_from_a_few_shared_letters(cost_for):
    cost = cost_for("names", ["warfarin", "metformin", "metoprolol tartrate", "vancomycin"], shaped=True)
    unseen = pd.Index(["warfarin", "METOPROLOL 25 MG TABS", "warehouse", "information", "zzz"])
    same, spelling, *chance, nothing = cost.knowledge.priced(unseen)[1]
    assert (same, nothing) == (pytest.approx(1), 0)
    assert 0 < min(chance) <= max(chance) < 0.4 < 0.7 < spelling


def test_a_long_vocabulary_finds_the_one_name_that_an_unseen_one_resembles(cost_for):
    letters = np.random.default_rng(0).choice(list("abcdefghijklm"), (9000, 6))
    labels = pd.Index(map("".join, letters)).unique().insert(77, "zyxwut")
    cost, unseen = cost_for("names", labels, shaped=True), pd.Index(["zyxwut sr", labels[5] + " xl", "nopq"])
    extended, quality = cost.knowledge.priced(unseen)
    assert (quality > 0.9).tolist() == [True, True, False]
    columns = extended.columns(np.arange(len(labels), len(labels) + 2))
    assert columns.argmin(axis=1).tolist() == [77, 5]
    alone = cost.knowledge.priced(unseen[1:2])[0].columns(np.array([len(labels)]))
    np.testing.assert_array_equal(alone[0], columns[1])


def test_a_label_with_two_names_joins_them(cost_for):
    labels = ["ZOFRAN", "ondansetron 4 mg", "heparin", "Ondansetron (Zofran)"]
    apart, joined = (cost_for("names", each, shaped=True) for each in (labels[:3], labels))
    assert apart.to_dense()[0, 1] == apart.ceiling == joined.to_dense()[0, 2]
    assert joined.to_dense()[0, 1] < joined.ceiling / 4
    assert joined.knowledge.extended(pd.Index(["zofran odt"]))[0].to_dense()[1, -1] < joined.ceiling / 2
    # Only the model's labels join others, or a sample's row would depend on its batch.
    assert apart.knowledge.extended(pd.Index(["zofran odt", labels[3]]))[0].to_dense()[1, -2] == apart.ceiling


def test_bridged_distances_match_a_search_of_every_path(cost_for):
    rng, words = np.random.default_rng(0), ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf"]
    labels = pd.Index([" ".join(sorted(rng.choice(words, 2, replace=False))) for _ in range(40)]).unique()
    cosines = 1 - cost_for("names", labels).to_dense()
    best = (cosines[:, :, None] * cosines).max(axis=1)
    assert (best > cosines + 0.01).any()
    cost, model, data = cost_for("names", labels, shaped=True), np.array([7, 2, 7, 9]), np.arange(12)[::-1]
    expected = cost.ceiling * (1 - best) ** 4
    np.testing.assert_allclose(cost.to_dense(), expected, atol=1e-5)
    np.testing.assert_allclose(cost.between(model, data), expected[np.ix_(model, data)], atol=1e-5)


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


@pytest.fixture
def sentence_model(monkeypatch):
    """Install a stand-in for the library, whose models give the vectors in the dict that is returned."""
    vectors = {"car": [1, 0, 0], "auto": [1, 0.1, 0], "fish": [0, 1, 0], "trout": [0.1, 1, 0]}
    model = SimpleNamespace(encode=lambda texts: np.array([vectors[text] for text in texts], np.float32))
    monkeypatch.setitem(
        sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=lambda _: model)
    )
    return vectors


@pytest.mark.parametrize("change", [np.flip, lambda vector: vector[:2]])
def test_a_saved_model_notices_that_its_sentence_model_has_changed(sentence_model, change, tmp_path):
    def events(words):
        return sd.read(pd.DataFrame({"text": range(len(words)), "word": words}), modes=["text", "word"])

    costs = {"word": Names(model=str(tmp_path))}
    sd.SWIFT(2, costs=costs).fit(events(["car", "auto", "fish"])).save(tmp_path / "model")
    model = sd.load_model(tmp_path / "model")
    assert model.transform(events(["trout", "fish", "car"])).idxmax(axis=1).duplicated().tolist() == [0, 1, 0]
    sentence_model.update({word: change(vector) for word, vector in sentence_model.items()})
    with pytest.raises(ValueError, match="has changed since the fit"):
        model.transform(events(["trout"]))


def test_a_long_list_of_numbers_is_read_in_linear_time(cost_for):
    assert cost_for("names", ["1," * 100_000 + "dose", "dose"]).to_dense()[0, 1] == pytest.approx(0.2)
