"""Parquet files and folders as pandas, Spark and Hive write them."""

import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import swiftdask as sd
from swiftdask.io.locations import locate
from tests.fixtures.tables import cells


def write_parts(url, names):
    for name in names:
        (locate(url) / name).write(pd.DataFrame({"p": [name], "d": "x"}).to_parquet())


def test_a_folder_gives_every_part_and_nothing_hidden(folder_url, caplog):
    parts = ["a.parquet", "b.parq", "c.parquet.gz", "k=1/query_00007_1"]
    write_parts(f"{folder_url}/e", [*parts, ".a.parquet", "_temporary/0/a.parquet", "_metadata"])
    write_parts(f"{folder_url}/e2", ["other.parquet"])
    for name, content in [("_SUCCESS", b""), ("k=1_$folder$", b""), ("README.md", b"Notes")]:
        (locate(folder_url) / f"e/{name}").write(content)
    assert sd.read(f"{folder_url}/e", "p,d").labels["p"].tolist() == parts
    assert "README.md" in caplog.text
    assert sd.read(f"{folder_url}/e/**/*q*", "p,d").labels["p"].tolist() == parts


@pytest.mark.parametrize("pattern", ["e/m*.parquet", "e/*", "**/m?.parquet", "*/m*", "e/**", "e/**/*"])
def test_a_glob_takes_the_folders_that_it_matches(folder_url, pattern):
    parts = ["m1.parquet/part-0", "m2.parquet/k=1/part-0.parquet", "m3.parquet"]
    write_parts(f"{folder_url}/e", [*parts, "m1.parquet/_temporary/a.parquet", "_temporary/m4.parquet"])
    tensor = sd.read(f"{folder_url}/{pattern}", "p,d")
    assert cells(tensor) == {(part, "x"): 1 for part in parts}


def test_the_folders_that_a_glob_matches_are_columns(tmp_path):
    write_parts(tmp_path, ["year=2016/a.parquet", "year=2017/a.parquet", "year=2020/a.parquet"])
    assert sd.read(f"{tmp_path}/year=201*", "p,year").labels["year"].tolist() == ["2016", "2017"]


def test_a_folder_above_the_source_is_a_column_only_on_request(tmp_path):
    write_parts(tmp_path / "run=3", ["a.parquet"])
    assert list(sd.read_table(tmp_path / "run=3/a.parquet")) == ["p", "d"]
    assert sd.read(tmp_path / "run=3/a.parquet", "p,run").labels["run"].tolist() == ["3"]


def test_a_folder_of_text_is_read_if_spark_named_it_and_else_gets_a_glob_that_works(tmp_path):
    for name in ("1.csv/part-0.csv", "2.csv", "plain/2024/a.TSV"):
        (locate(tmp_path) / name).write(f"p,d\n{name},x\n".encode())
    assert sd.read(f"{tmp_path}/*.csv", "p,d").sum() == 2
    for source in ("plain", "*"):
        with pytest.raises(ValueError, match="is a folder") as refusal:
            sd.read(f"{tmp_path}/{source}", "p,d")
        assert cells(sd.read(str(refusal.value).split("'")[1], "p,d")) == {("plain/2024/a.TSV", "x"): 1}


def test_a_range_index_counts_only_in_a_file_of_its_length(tmp_path):
    events = pd.DataFrame({"site": list("ABA"), "d": list("xyz")}, pd.RangeIndex(10, 16, 2, name="p"))
    events.to_parquet(tmp_path / "whole.parquet")
    assert cells(sd.read(tmp_path / "whole.parquet", "p,d")) == {
        ("10", "x"): 1,
        ("12", "y"): 1,
        ("14", "z"): 1,
    }
    events.to_parquet(tmp_path / "split", partition_cols=["site"])
    pq.write_table(pa.concat_tables([pa.table(events)] * 2), tmp_path / "longer.parquet")
    for source in ("split", "longer.parquet"):
        with pytest.raises(ValueError, match=r"lost its index 'p'.*reset_index"):
            sd.read(tmp_path / source, "p,d")
    assert sd.read(tmp_path / "split", "site,d").sum() == 3
    events.reset_index().to_parquet(tmp_path / "mended", partition_cols=["site"])
    assert cells(sd.read(tmp_path / "mended", "p,d")) == cells(sd.read(tmp_path / "whole.parquet", "p,d"))


@pytest.mark.parametrize(
    ("zone", "writer", "hour"),
    [
        ("UTC", "org.apache.spark.version", 22),
        ("UTC", "writer.time.zone", 22),
        ("Asia/Tokyo", None, 22),
        (None, None, 3),
    ],
)
def test_int96_times_have_the_zone_that_their_writer_meant(tmp_path, zone, writer, hour):
    table = pa.table(
        {"p": ["a"], "t": pa.array([datetime.datetime(2024, 1, 2, 3, 30)]).cast(pa.timestamp("us", zone))}
    )
    options = {"use_deprecated_int96_timestamps": True, "store_schema": writer is None}
    with pq.ParquetWriter(tmp_path / "e.parquet", table.schema, **options) as file:
        file.write_table(table)
        file.add_key_value_metadata({writer or "note": "3.5.1"})
    assert cells(sd.read(tmp_path / "e.parquet", "p,t:hour", timezone="America/New_York")) == {
        ("a", str(hour)): 1
    }


def test_columns_of_one_name_stay_apart_or_are_refused(tmp_path, saved):
    table = pa.table([["a"], [1], ["x"], [2]], ["p", "n", "d", "n"])
    pq.write_table(table, tmp_path / "e.parquet")
    for source in (tmp_path / "e.parquet", saved("p,n,d,n\na,1,x,2\n")):
        assert sd.read_table(source).to_numpy().tolist() == [["a", "1", "x", "2"]]
    for source in (tmp_path / "e.parquet", saved("p,n,d,n\na,1,x,2\n"), table, table.to_pandas()):
        assert cells(sd.read(source, "p,d")) == {("a", "x"): 1}
        with pytest.raises(ValueError, match="2 columns named 'n'"):
            sd.read(source, "p,d", "n")
        with pytest.raises(ValueError, match="several columns named 'n'"):
            sd.read(source, "p,d,gene", wide="gene")


def test_an_index_and_a_column_of_one_name_must_agree():
    events = pd.DataFrame({"p": ["a", "a"], "d": ["x", "y"]})
    assert sd.read(events.set_index("p", drop=False), "p,d").sum() == 2
    with pytest.raises(ValueError, match="2 columns named 'p'"):
        sd.read(events.groupby(["p", "d"])[["p"]].count(), "p,d")


def test_one_named_file_needs_no_right_to_list_its_bucket(relay, bucket):
    write_parts(bucket, ["t/a.parquet"])
    relay.intercept = lambda request: (
        relay.refuse(403) if "list-type" in request.path else relay.forward(request)
    )
    assert sd.read(f"{bucket}/t/a.parquet", "p,d").sum() == 1
