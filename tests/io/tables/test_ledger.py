"""Every row is accounted for, however the table is cut into batches and files."""

import dask
import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.io.tables import files, reader
from swiftdask.io.tables.ledger import ledger_lines
from tests.fixtures.tables import cells


def random_table(rng):
    rows = rng.integers(20, 60)
    patients = [
        np.sort(rng.integers(2**64, size=9, dtype=np.uint64)),
        np.arange(-3, 6),
        ["7", "007", "NA", "é"],
    ]
    table = pd.DataFrame(
        {
            "patient": np.sort(rng.choice(patients[rng.integers(3)], rows)),
            "drug": rng.choice(
                ["a", "b", 'c, "d"', "e\nf", "total", None], rows, p=[0.4, 0.3, 0.1, 0.1, 0.02, 0.08]
            ),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(90, size=rows), "D"),
            "dose": rng.choice([0, 1, 1200, 3400, np.nan], rows),
        }
    )
    table.loc[rng.choice(rows, 2, replace=False), ["day", "dose"]] = [pd.Timestamp("2024-02-13"), 1234.5]
    return table


def save_in_parts(table, folder, rng):
    """Save as Parquet and as German text, in which most parts alone leave the decimal mark in doubt."""
    doses = {0: "0", 1: "1", 1200: "1.200", 3400: "3.400", 1234.5: "1.234,5"}
    text = table.assign(day=table["day"].dt.strftime("%d/%m/%Y"), dose=table["dose"].map(doses))
    kinds = [["text"], ["parquet"], ["text", "parquet"]][rng.integers(3)]
    telling = np.flatnonzero(table["dose"] == 1234.5)[0]
    for number, rows in enumerate(np.split(np.arange(len(table)), np.sort(rng.integers(len(table), size=5)))):
        if rng.choice(kinds) == "text" or (telling in rows and "text" in kinds):
            text.iloc[rows].to_csv(
                folder / f"{number}.csv", sep=rng.choice(["\t", ";"]), index=False, quoting=1
            )
        else:
            table.iloc[rows].to_parquet(folder / f"{number}.parquet")
    return f"{folder}/?.*"


@pytest.mark.parametrize("seed", range(8))
def test_read_ingest_and_pandas_agree_however_the_rows_are_cut(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    table, least = random_table(rng), int(rng.integers(1, 6))
    keyed = table[table["drug"].notna()]
    valued = keyed[keyed["dose"].notna()]
    kept = valued[valued.groupby("drug")["drug"].transform("size") >= least]
    months = kept["day"].dt.strftime("%Y-%m-01")
    sums = kept.groupby([kept["patient"].astype("str"), "drug", months])["dose"].sum()
    steps = zip(
        ["empty_keys", "empty_values", "rare_labels"],
        [table, keyed, valued],
        [keyed, valued, kept],
        strict=True,
    )
    left_out = {
        reason: {"rows": len(before) - len(after), "sum": before["dose"].sum() - after["dose"].sum()}
        for reason, before, after in steps
        if len(after) < len(before)
    }

    options = {
        "modes": "patient,drug,day:month",
        "value": "dose",
        "min_count": least,
        "skip_empty_values": True,
    }
    parts = save_in_parts(table, tmp_path, rng)
    monkeypatch.setattr(files, "BLOCK_BYTES", int(rng.integers(100, 400)))
    with dask.config.set({"swiftdask.ingest-rows": int(rng.integers(2, 30))}):
        stored = sd.ingest(parts, tmp_path / "store.zarr", **options, quoting="double")
    for tensor in (sd.read(table, **options), sd.read(parts, **options, quoting="double"), stored):
        assert cells(tensor) == sums[sums > 0].to_dict()
        assert (
            tensor.labels["patient"].astype("str").tolist() == stored.labels["patient"].astype("str").tolist()
        )
        assert tensor.attrs["ledger"] == {
            "read": {"rows": len(table), "sum": table["dose"].sum()},
            "kept": {"rows": len(kept), "sum": kept["dose"].sum()},
            "left_out": left_out,
        }


def test_rows_that_are_lost_for_no_reason_stop_the_reading(monkeypatch, either):
    labelling = reader.Labelling.__call__
    monkeypatch.setattr(reader.Labelling, "__call__", lambda *given: labelling(*given)[1:])
    with pytest.raises(RuntimeError, match="do not add up"):
        either(pd.DataFrame({"p": list("abc"), "d": list("xyz")}), "p,d")


def test_the_ledger_has_words_also_for_a_tensor_of_an_earlier_release(saved):
    tensor = sd.read(saved("p,d,n\na,x,2\np,d,n\n,x,3\n"), "p,d", "n")
    assert ledger_lines(tensor.attrs) == [
        ("read", 3, 5),
        ("kept", 1, 2),
        ("left out as copies of the header", 1, 0),
        ("left out for an empty key or date", 1, 3),
    ]
    released = {"rows": 4, "empty_keys": 1, "empty_values": 0}
    assert ledger_lines(released) == [("read", 4, None), ("left out for an empty key or date", 1, None)]


def test_a_row_that_only_resembles_the_header_is_kept(saved, either):
    assert (
        either(saved("source,target,n\nx,y,1\nsource,target,5\nsource,target,n\n"), "source,target").sum()
        == 2
    )


@pytest.mark.parametrize("label", ["Total", "Subtotal"])
def test_subtotals_are_refused_in_any_batches_until_an_option_settles_them(either, label):
    table = pd.DataFrame({"patient": list("abcdefgh"), "drug": list("xyxyxyxy"), "dose": 1})
    table = pd.concat([table, pd.DataFrame({"patient": label, "drug": ["x", "y"], "dose": 4})])
    with pytest.raises(ValueError, match=rf"totals=\['{label}'\]"):
        either(table, "patient,drug", "dose")
    assert either(table, "patient,drug", "dose", totals=False).sum() == 16
    ledger = either(table, "patient,drug", "dose", totals=label).attrs["ledger"]
    assert (ledger["kept"]["sum"], ledger["left_out"]) == (8, {"totals": {"rows": 2, "sum": 8}})


def test_the_total_of_one_file_among_several_is_refused(saved, either):
    paths = [saved("p,d,n\na,x,100\nb,x,200\n", "1.csv"), saved("p,d,n\nc,x,1\nd,y,2\nTotal,x,3\n", "2.csv")]
    with pytest.raises(ValueError, match=r"2\.csv has rows labelled 'Total'"):
        either(paths, "p,d", "n")


def test_the_word_total_is_a_word_where_it_adds_up_nothing(either):
    table = pd.DataFrame({"text": list("aabb"), "word": ["cat", "total", "dog", "total"], "n": [9, 1, 7, 2]})
    assert either(table, "text,word", "n").sum() == 19
