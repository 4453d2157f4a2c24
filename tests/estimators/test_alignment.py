"""What becomes of labels that a model has not seen."""

import warnings

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd

MODES = ["stay", "diagnosis", "drug"]
DIAGNOSES = [
    ["heart|rhythm|fibrillation", "heart|rhythm|block"],
    ["lung|infection|viral", "lung|infection|bacterial"],
]
DRUGS = [["diltiazem", "amiodarone"], ["ceftriaxone", "azithromycin"]]
TREE = sd.costs.Hierarchy(separator="|")
COSTS = [
    {"diagnosis": TREE},
    {"diagnosis": TREE, "drug": "names"},
    {"diagnosis": sd.costs.Neighbours(TREE, 2), "drug": "identity"},
]
NEW = [
    ("sibling", "heart|rhythm|flutter", "diltiazem"),
    ("sibling and unknown drug", "lung|infection|fungal", "xxx"),
    ("unknown diagnosis", "eye|cataract", "ceftriaxone"),
    ("half", "heart|rhythm|block", "amiodarone"),
    ("half", "eye|glaucoma", "xxx"),
    ("nothing", "eye|cataract", "xxx"),
]

pytestmark = pytest.mark.filterwarnings("ignore::swiftdask.UnseenLabelsWarning")


def tensor(rows):
    return sd.read(pd.DataFrame(rows, columns=MODES), modes=MODES)


@pytest.fixture(scope="module", params=COSTS)
def model(request):
    rng = np.random.default_rng(0)
    rows = [
        (stay, rng.choice(DIAGNOSES[stay % 2]), rng.choice(DRUGS[stay % 2]))
        for stay in range(40)
        for _ in range(4)
    ]
    return sd.SWIFT(2, costs=request.param, n_jobs=1).fit(tensor(rows))


def test_an_entry_counts_through_whatever_is_known_of_it(model):
    heart = model.factor("diagnosis").loc["heart|rhythm|block"].argmax()
    rows = model.transform(tensor(NEW))
    assert not rows.loc["nothing"].any()
    shares = rows[heart] / rows.sum(axis=1)
    assert (shares[["sibling", "half"]] > 0.8).all()
    assert (shares[["sibling and unknown drug", "unknown diagnosis"]] < 0.2).all()
    # A sibling's group holds two of the four diagnoses, and so removes half of the doubt about it.
    covered = model.coverage(tensor(NEW))
    assert covered[["sibling", "half", "unknown diagnosis", "nothing"]].tolist() == pytest.approx(
        [0.5, 0.5, 0, 0]
    )


def test_a_row_with_unseen_labels_depends_on_no_other_row(model):
    together = model.transform(tensor(NEW))
    for stay in together.index:
        alone = model.transform(tensor([row for row in NEW if row[0] == stay]))
        np.testing.assert_allclose(
            alone.loc[stay], together.loc[stay], rtol=1e-3, atol=1e-3 * together.max().max()
        )


def test_a_saved_model_and_a_store_give_the_same_rows(model, tmp_path):
    model.save(tmp_path / "model.zarr", samples=False)
    rows = sd.load_model(tmp_path / "model.zarr").transform(
        sd.write_tensor(tensor(NEW), tmp_path / "new.zarr")
    )
    np.testing.assert_allclose(rows, model.transform(tensor(NEW)), rtol=1e-6)


def test_a_new_spelling_gives_the_row_of_the_old_one():
    orders = [(stay, drug) for stay in range(20) for drug in DRUGS[stay % 2]]
    X = sd.read(pd.DataFrame(orders, columns=["stay", "drug"]), modes=["stay", "drug"])
    model = sd.SWIFT(2, costs={"drug": "names"}, n_jobs=1).fit(X)
    respelt = pd.DataFrame([(stay, f"{drug.upper()} 5") for stay, drug in orders], columns=["stay", "drug"])
    np.testing.assert_allclose(
        model.transform(sd.read(respelt, modes=["stay", "drug"])), model.transform(X), rtol=1e-3, atol=1e-3
    )


def test_a_slice_warns_only_of_the_unseen_labels_that_it_holds():
    def purchases(*rows):
        return sd.read(pd.DataFrame(rows, columns=["who", "what"]), modes=["who", "what"])

    model = sd.CPAPR(1).fit(purchases(("a", "tea"), ("b", "milk")))
    new = purchases(("c", "tea"), ("d", "milk"), ("d", "rum"), ("e", "gin"))
    with pytest.warns(sd.UnseenLabelsWarning, match="1 of what, such as 'rum'"):
        model.transform(new[:2])
    with warnings.catch_warnings(action="error"):
        model.transform(new[:1])
