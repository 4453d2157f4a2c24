import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.ingestion import opened_ingest
from swiftdask.io.reading import Request
from swiftdask.io.stores.archive import archive_files
from swiftdask.io.stores.tensor_store import begin_tensor, commit_tensor
from swiftdask.tensor.exposure import Exposure
from tests.fixtures.exposures import KINDS, random_exposure

SHAPE = (12, 5, 6)
LABELS = {
    "patient": pd.Index([f"p{number:02}" for number in range(12)]),
    "drug": pd.Index(list("abcde")),
    "month": pd.period_range("2020", periods=6, freq="M"),
}


def tensor_of(dense, labels, **options):
    return sd.SparseTensor(
        np.argwhere(dense), dense[dense > 0], dense.shape, modes=list(labels), labels=labels, **options
    )


def pair(samples, codes, **options):
    return tensor_of(np.ones((len(samples), len(codes))), {"patient": samples, "drug": codes}, **options)


def test_new_samples_and_labels_give_the_tensor_of_all_the_data(folder_url):
    dense = np.random.default_rng(0).poisson(1.0, SHAPE)
    dense[:5, [0, 2]] = dense[:5, :, 4:] = dense[5:9, :, 0] = 0
    whole = tensor_of(dense, LABELS)
    first = sd.write_tensor(
        whole[:5].sel(drug=list("bde"), month=slice(None, "2020-04")), folder_url, append=True
    )
    blocks = [path for path in archive_files(folder_url, "tensor store") if "/mode" in path]
    sd.write_tensor(whole[5:9].sel(drug=list("edcba"), month=slice("2020-02", None)), folder_url, append=True)
    stored = sd.write_tensor(whole[9:], folder_url, append=True)

    assert set(blocks) < set(archive_files(folder_url, "tensor store"))
    assert (stored.nnz, stored.sum()) == (whole.nnz, whole.sum())
    assert (first.fingerprint(), first.sha256) != (stored.fingerprint(), stored.sha256)
    np.testing.assert_array_equal(stored.to_dense(), dense)
    np.testing.assert_array_equal(stored[3:7].to_dense(), dense[3:7])
    assert [partition.samples for partition in stored.partitions()] == [range(5), range(5, 9), range(9, 12)]
    for mode, labels in whole.labels.items():
        pd.testing.assert_index_equal(stored.labels[mode], labels)


def test_an_appended_store_fits_as_the_whole_does_even_with_a_cost_on_the_samples(tmp_path):
    whole = tensor_of(np.random.default_rng(0).poisson(1.0, SHAPE), LABELS)
    sd.write_tensor(whole[:7], tmp_path)
    stored = sd.write_tensor(whole[7:], tmp_path, append=True)
    model = sd.SWIFT(
        2, costs=[1 - np.eye(size) for size in SHAPE], init="random", max_iter=3, tol=0, n_jobs=1
    )
    assert model.fit(stored).objective_ == pytest.approx(model.fit(whole).objective_, rel=1e-4)


def test_unsorted_labels_keep_their_order_and_numbered_modes_grow(tmp_path):
    sd.write_tensor(pair([7], ["z", "a"]), tmp_path / "named")
    stored = sd.write_tensor(pair(["8"], ["m", "z"]), tmp_path / "named", append=True)
    assert [list(labels) for labels in stored.labels.values()] == [[7, 8], ["z", "a", "m"]]
    assert stored.to_dense().tolist() == [[1, 1, 0], [1, 0, 1]]
    sd.write_tensor(np.ones((1, 1)), tmp_path / "numbered")
    assert sd.write_tensor([[2, 3]], tmp_path / "numbered", append=True).to_dense().tolist() == [
        [1, 0],
        [2, 3],
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_exposures_are_joined(kind, tmp_path):
    exposure, weights = random_exposure(kind, SHAPE, np.random.default_rng(0))
    whole = tensor_of(np.ceil(weights), LABELS, exposure=exposure)
    sd.write_tensor(whole[:7], tmp_path)
    stored = sd.write_tensor(whole[7:].sel(drug=list("edcba")), tmp_path, append=True)
    np.testing.assert_array_equal(stored.exposure.at(np.indices(SHAPE).reshape(3, -1)), weights.ravel())


MODES = ["patient", "drug", "date:month"]


def visits(patient, *dates, drug="x"):
    return pd.DataFrame({"patient": patient, "drug": drug, "date": list(dates)})


def span(patient, start, end=None):
    return pd.DataFrame({"patient": [patient], "start": start, "end": end})


def ingest(table, url, modes=MODES, **options):
    return sd.ingest(table, url, modes, append=True, **options)


def write(table, url, modes=MODES, **options):
    return sd.write_tensor(sd.read(table, modes, **options), url, append=True)


def monthly_weights(X, sample):
    return X.exposure.at(np.array([[sample, 0, month] for month in range(X.shape[2])]).T).tolist()


@pytest.mark.parametrize("append", [ingest, write])
@pytest.mark.parametrize(
    ("old", "new", "both"),
    [
        (["1", "9"], ["10", "2"], ["1", "2", "9", "10"]),
        (["Wed", "Mon"], ["Fri", "Tue"], ["Mon", "Tue", "Wed", "Fri"]),
        (["5-9", "0-4"], ["10-14"], ["0-4", "5-9", "10-14"]),
        ([10, 7], ["007", "x"], ["007", "7", "10", "x"]),
    ],
)
def test_labels_are_in_the_order_of_one_reading(append, old, new, both, tmp_path):
    for patient, labels in {"a": old, "b": new}.items():
        stored = append(pd.DataFrame({"patient": patient, "drug": labels}), tmp_path, MODES[:2])
    assert list(stored.labels["drug"]) == both
    assert stored.to_dense().tolist() == [[label in map(str, own) for label in both] for own in (old, new)]


@pytest.mark.parametrize("append", [ingest, write])
@pytest.mark.parametrize(
    ("option", "old", "expected"),
    [
        ("missing", span("a", "2021-04-01"), [1, 1, 1, 0, 0, 0, 0]),
        ("missing", span("a", "2021-05-01", "2021-06-15"), [1, 1, 1, 1, 0, 0.5, 1]),
        ("missing", span("a", "2020-06-01", "2021-02-28"), [0, 0, 1, 1, 1, 1, 1]),
        ("observed", span("a", "2021-03-01"), [0, 0, 1, 1, 1, 1, 1]),
        ("observed", span("a", "2021-03-01", "2021-03-31"), [0, 0, 1, 0, 0, 0, 0]),
    ],
)
def test_spans_go_on_through_the_periods_that_later_appends_add(append, option, old, expected, tmp_path):
    append(visits("a", "2021-03-09"), tmp_path / "first", **{option: old})
    url = sd.write_tensor(sd.read(tmp_path / "first"), tmp_path / "copy").url
    for patient, month in {"b": "2021-07", "c": "2021-01"}.items():
        own = span(patient, *(["2022-01-01"] if option == "missing" else [f"{month}-01", f"{month}-31"]))
        stored = append(visits(patient, f"{month}-09"), url, **{option: own})
    assert list(stored.labels["date"].month) == [1, 2, 3, 4, 5, 6, 7]
    assert monthly_weights(stored, 0) == pytest.approx(expected)


def test_a_store_keeps_no_span_of_a_sample_that_it_lacks(tmp_path):
    spans = pd.concat([span("member", "2021-01-01"), span("stranger", "2021-01-01")])
    sd.write_tensor(sd.read(sd.read(visits("member", "2021-01-09"), MODES), observed=spans), tmp_path)
    held = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert (b"member" in held, b"stranger" in held) == (True, False)


def test_a_missing_span_that_may_be_open_is_not_turned_into_zeros(tmp_path):
    X = sd.read(
        [visits("a", "2021-01-09"), visits("b", "2021-03-09")], MODES, missing=span("a", "2021-02-01")
    )
    sd.write_tensor(X[:1], tmp_path)
    ingest(visits("c", "2020-12-09"), tmp_path)
    with pytest.raises(ValueError, match="whether that span goes on"):
        ingest(visits("d", "2021-04-09"), tmp_path)


def test_an_append_keeps_the_store_s_window_and_refuses_another(tmp_path):
    ingest(visits("a", "2021-01-09", "2021-05-09"), tmp_path, window=("2021-01-01", "2021-03-01"))
    stored = ingest(visits("b", "2021-02-09", "2021-05-09"), tmp_path)
    assert stored.to_dense()[:, 0].tolist() == [[1, 0], [0, 1]]
    with pytest.raises(ValueError, match="was read with window="):
        write(visits("c", "2021-05-09"), tmp_path)


def test_a_label_that_was_left_out_as_rare_does_not_return_for_some_samples(tmp_path):
    ingest(visits("a", *["2021-01-09"] * 3, drug=list("xxy")), tmp_path, min_count=2)
    assert ingest(visits("b", "2021-01-09"), tmp_path).to_dense().ravel().tolist() == [2, 1]
    with pytest.raises(ValueError, match="min_count has left out labels of drug"):
        ingest(visits("c", "2021-01-09", drug="y"), tmp_path)


@pytest.mark.parametrize("append", [ingest, write])
def test_where_case_is_ignored_a_store_keeps_its_spellings(append, tmp_path):
    append(visits("a", "2021-01-09", drug="Zinc"), tmp_path, ignore_case=True)
    stored = append(visits("b", "2021-01-09", "2021-01-09", drug="ZINC"), tmp_path, ignore_case=True)
    assert (list(stored.labels["drug"]), stored.to_dense().ravel().tolist()) == (["Zinc"], [1, 2])
    with pytest.raises(ValueError, match="already holds the patient 'a'"):
        append(visits("A", "2021-01-09"), tmp_path, ignore_case=True)


def test_ledgers_add_up_unless_they_describe_more_than_was_appended(tmp_path):
    tables = [visits(patient, "2021-01-09", "2021-02-09") for patient in "abc"]
    for table in tables:
        stored = write(table, tmp_path / "tables")
    assert stored.attrs["ledger"]["kept"] == {"rows": 6, "sum": 6}
    for samples in (slice(2), slice(2, 3)):
        sliced = sd.write_tensor(stored[samples], tmp_path / "slices", append=True)
    assert not {"ledger", "rows"} & sliced.attrs.keys()


def test_a_store_grows_in_proportion_to_what_is_appended(tmp_path):
    rng, sizes = np.random.default_rng(0), []
    for batch in range(12):
        labels = {"patient": np.arange(300) + 300 * batch, "drug": np.arange(500) * 12 + 12 - batch}
        exposure = Exposure.of((300, 500), [0], range(300), weights=1 + rng.random(300))
        X = sd.SparseTensor([[0, 0]], [1], (300, 500), modes=list(labels), labels=labels, exposure=exposure)
        sd.write_tensor(X, tmp_path, append=True)
        sizes.append(sum(file.stat().st_size for file in tmp_path.rglob("c.*")))
    assert sizes[11] < 2.3 * sizes[5]


def test_an_append_takes_over_from_a_first_one_that_was_killed_but_not_from_a_lost_manifest(tmp_path):
    begin_tensor(tmp_path, append=True)
    assert len(ingest(visits("a", "2021-01-09"), tmp_path)) == 1
    assert len(list(tmp_path.iterdir())) == 2
    (tmp_path / "zarr.json").unlink()
    with pytest.raises(sd.StoreError, match="damaged"):
        ingest(visits("b", "2021-01-09"), tmp_path)


def test_an_ingest_that_loses_a_race_names_the_cause(tmp_path, caplog):
    def lose():
        with opened_ingest(tmp_path, None, overwrite=False, append=True) as slow:
            ingest(visits("b", "2021-01-09"), tmp_path)
            slow(Request.of(visits("c", "2021-01-09"), modes=MODES))

    ingest(visits("a", "2021-01-09"), tmp_path)
    with pytest.raises(sd.StoreError, match="Another process"):
        lose()
    assert "workers" not in caplog.text


WEIGHTS = [Exposure.of((1, 2), [1], [0, 1], weights=weights, fill=1) for weights in ([2, 3], [1, 3])]


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (pair([2, 1], ["x"]), "already holds the patient '1'"),
        (pair(["02"], ["x"]), "of type int64"),
        (pair(pd.RangeIndex(1), ["x"]), "the new data has none"),
        (np.ones((1, 2)), "modes are patient, drug"),
        (pair([2], ["x", "y"], exposure=WEIGHTS[1]), "exposure differs"),
        (pair([2], ["x"], exposure=Exposure.of((1, 1), [0], [0])), "what was observed"),
    ],
)
def test_what_does_not_belong_is_refused_and_the_store_stays(new, message, tmp_path):
    before = sd.write_tensor(pair([1], ["x", "y"], exposure=WEIGHTS[0]), tmp_path).sha256
    with pytest.raises(ValueError, match=message):
        sd.write_tensor(new, tmp_path, append=True)
    assert (sd.read(tmp_path).sha256, len(list(tmp_path.iterdir()))) == (before, 2)


def test_of_two_appends_at_once_neither_is_lost_in_silence(tmp_path):
    sd.write_tensor(pair([1], ["x"]), tmp_path)
    with begin_tensor(tmp_path, append=True) as slow:
        sd.write_tensor(pair([2], ["x"]), tmp_path, append=True)
        with pytest.raises(sd.StoreError, match="nother process replaced"):
            commit_tensor(slow, [], pair([3], ["x"]).labels, attrs={})
    assert list(sd.read(tmp_path).load().labels["patient"]) == [1, 2]


def test_a_store_that_is_replaced_by_a_part_of_itself_keeps_nothing_else(tmp_path):
    sd.write_tensor(pair([1], ["x"]), tmp_path)
    earlier = sd.read(tmp_path)
    both = sd.write_tensor(pair([2], ["y"]), tmp_path, append=True)
    assert earlier.to_dense().tolist() == [[1]]
    assert list(sd.write_tensor(both[:1], tmp_path, overwrite=True).load().labels["patient"]) == [1]
    on_disk = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert on_disk == set(archive_files(tmp_path, "tensor store"))


def test_a_released_store_takes_new_samples_and_is_recut_by_a_copy(tmp_path):
    url = shutil.copytree(Path(__file__).parents[2] / "storage/released/version2/tensor", tmp_path / "old")
    old = sd.read(url).load()
    assert sd.write_tensor(sd.read(url), tmp_path / "copy").fingerprint() == old.fingerprint()
    np.testing.assert_array_equal(sd.read(tmp_path / "copy").to_dense(), old.to_dense())
    new = tensor_of(old.to_dense()[:1], {**old.labels, "patient": [50]})
    np.testing.assert_array_equal(
        sd.write_tensor(new, url, append=True).to_dense(), old.to_dense()[[0, 1, 2, 3, 0]]
    )


@pytest.mark.parametrize("append", [ingest, write])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"timezone": "UTC"}, {"timezone": "Asia/Tokyo"}),
        ({}, {"timezone": "UTC"}),
        ({}, {"split": {"drug": ";"}}),
        ({}, {"literal_times": True}),
        ({}, {"whole_periods": True}),
        ({}, {"first_year": 1930}),
        ({}, {"along": "date:day"}),
        ({"ignore_case": ["patient"]}, {"ignore_case": ["drug"]}),
        ({"empty_as_zero": True}, {"skip_empty_values": True}),
        ({}, {"totals": ["x"]}),
        ({"totals": ["y"]}, {"totals": False}),
    ],
)
def test_an_option_that_changes_the_meaning_of_cells_must_be_the_store_s(append, first, second, tmp_path):
    append(visits("a", "2021-01-09", drug="x"), tmp_path, **first)
    with pytest.raises(ValueError, match=rf"(read with|differ in) {min(second)}"):
        append(visits("b", "2021-01-09", drug="y"), tmp_path, **second)


def test_new_files_may_be_written_otherwise_and_need_options_that_the_store_s_did_not(tmp_path):
    first, second, url = tmp_path / "a.csv", tmp_path / "b.csv", tmp_path / "store"
    first.write_text("patient,drug,date,dose\na,x,2021-01-09,1.5\n")
    second.write_text("patient|drug|date|dose\nb|x|9.1.2021|2,5\nb|x|9.1.2021|\nTotal|x|9.1.2021|2,5\n")
    sd.ingest(first, url, MODES, "dose")
    written = {"separator": "|", "decimal": ",", "date_format": "%d.%m.%Y"}
    stored = sd.ingest(second, url, append=True, skip_empty_values=True, totals="Total", **written)
    assert stored.to_dense().ravel().tolist() == [1.5, 2.5]
    assert (stored.attrs["read"]["skip_empty_values"], stored.attrs["read"]["totals"]) == (True, ["Total"])


def test_an_append_ignores_case_only_in_the_columns_that_were_named(tmp_path):
    ingest(visits("a", "2021-01-09", drug="x"), tmp_path, ignore_case=["patient"])
    stored = ingest(visits("b", "2021-01-09", drug="X"), tmp_path)
    assert sorted(stored.labels["drug"]) == ["X", "x"]
