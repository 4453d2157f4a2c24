"""Delta tables, written by the deltalake library and read under every name that their files have."""

import datetime
import json
import struct
import sys
import uuid
import zlib
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import swiftdask as sd
from swiftdask.io.locations import locate
from tests.fixtures.tables import cells

EVENTS = pa.table({"p": ["a", "b", "c"], "site": ["x y%", "z/:", "z/:"], "v": [1, 2, 4]})
LIVE = {("a", "x y%"): 1, ("c", "z/:"): 4}
Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def write(url, table=EVENTS, **options):
    settings = locate(url).library_options()
    deltalake.write_deltalake(str(url), table, storage_options=settings, **options)
    return deltalake.DeltaTable(str(url), storage_options=settings)


@pytest.mark.parametrize("source", ["lake/t", "lake", "lake/t/**/*.parquet", "lake/*/*/*", "lake/*", "shell"])
def test_only_live_rows_count_however_the_files_are_named(folder_url, source):
    write(f"{folder_url}/lake/t", partition_by="site").delete("p = 'b'")
    every_file = [str(file) for file in locate(f"{folder_url}/lake/t/site=*/*").glob()]
    assert len(every_file) == 3
    assert (
        cells(sd.read(every_file if source == "shell" else f"{folder_url}/{source}", "p,site", "v")) == LIVE
    )


def test_a_glob_may_choose_among_partitions(tmp_path, either):
    write(tmp_path / "t 100%", partition_by="site").delete("p = 'b'")
    assert cells(either(f"{tmp_path}/t 100%/site=z*", "p,site", "v")) == {("c", "z/:"): 4}


def test_a_shell_may_list_the_log_and_a_link_may_hide_the_table(tmp_path):
    write(tmp_path / "t", partition_by="site").delete("p = 'b'")
    assert cells(sd.read(sorted((tmp_path / "t").iterdir()), "p,site", "v")) == LIVE
    (tmp_path / "link").symlink_to(next((tmp_path / "t").glob("site=z*")))
    assert cells(sd.read(tmp_path / "link", "p,site", "v")) == {("c", "z/:"): 4}


@pytest.mark.parametrize("mapping", ["name", "id"])
def test_columns_may_be_stored_under_other_names(tmp_path, mapping):
    write(tmp_path, partition_by="site", configuration={"delta.columnMapping.mode": mapping})
    if mapping == "id":  # A table that was converted from Iceberg has files that only their IDs match.
        for file in tmp_path.glob("*/*.parquet"):
            stored = pq.read_table(file)
            renamed = pa.schema([field.with_name(f"old {field.name}") for field in stored.schema])
            pq.write_table(pa.table(stored.columns, schema=renamed), file)
    assert cells(sd.read(tmp_path, "p,site", "v")) == LIVE | {("b", "z/:"): 2}


def test_a_log_may_have_lost_its_first_commits_and_gained_columns(tmp_path):
    write(tmp_path)
    later = pa.table({"p": ["d"], "site": ["w"], "day": [datetime.date(2024, 1, 2)]})
    write(tmp_path, later, mode="append", schema_mode="merge").create_checkpoint()
    (tmp_path / "_delta_log" / f"{0:020}.json").unlink()
    tensor = sd.read(tmp_path, "p,day:day")
    assert cells(tensor) == {("d", "2024-01-02"): 1}
    assert tensor.attrs["ledger"]["left_out"]["empty_keys"]["rows"] == 3


def test_rows_that_a_deletion_vector_marks_are_left_out(folder_url, either):
    """The library writes no such vector, so this one follows the protocol: a Roaring bitmap of row 1."""
    table, name = locate(f"{folder_url}/a table"), uuid.UUID(int=2**100 + 7)
    events = EVENTS.append_column("k", [["x y%"] * 3])
    write(table, events, partition_by="k", configuration={"delta.enableDeletionVectors": "true"})
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 1)
    content = b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (table / f"deletion_vector_{name}.bin").write(content)
    words = struct.unpack(">4I", name.bytes)
    coded = "".join(Z85[word // 85**place % 85] for word in words for place in range(4, -1, -1))
    vector = {"storageType": "u", "pathOrInlineDv": coded, "offset": 1, "sizeInBytes": len(bitmap)}
    first, second = (table / "_delta_log" / f"{version:020}.json" for version in range(2))
    (add,) = [line["add"] for line in map(json.loads, first.content().splitlines()) if "add" in line]
    actions = [
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector | {"cardinality": 1}}},
    ]
    second.write("\n".join(map(json.dumps, actions)).encode())
    scanned = deltalake.DeltaTable(table.url, storage_options=table.library_options()).scan()
    assert pa.table(scanned)["p"].to_pylist() == ["a", "c"]
    for source in (table.url, f"{table}/*"):
        assert cells(either(source, "p,site", "v")) == LIVE


def test_what_the_log_does_not_vouch_for_is_refused(tmp_path):
    table = write(tmp_path)
    (replaced,) = table.file_uris()
    table.delete("p = 'b'")
    with pytest.raises(ValueError, match="none of its present rows"):
        sd.read(replaced, "p,site")
    Path(table.file_uris()[0]).unlink()
    with pytest.raises(ValueError, match="has lost its live file"):
        sd.read(tmp_path, "p,site")
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("fromTheFuture",))
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}
    (tmp_path / "_delta_log" / f"{2:020}.json").write_text(json.dumps(protocol))
    with pytest.raises(ValueError, match=r"Delta table .*fromTheFuture"):
        sd.read(tmp_path, "p,site")


def test_without_the_library_a_delta_table_is_refused(tmp_path, monkeypatch):
    (file,) = write(tmp_path / "t").file_uris()
    monkeypatch.setitem(sys.modules, "deltalake", None)
    for source in (file, tmp_path, f"{tmp_path}/*/*.parquet"):
        with pytest.raises(ValueError, match=r"swiftdask\[delta\]"):
            sd.read(source, "p,site")


@pytest.mark.parametrize("marker", [".hoodie/hoodie.properties", "metadata/v1.metadata.json"])
def test_hudi_and_iceberg_tables_are_refused(tmp_path, marker):
    (locate(tmp_path) / "t" / marker).write(b"{}")
    (locate(tmp_path) / "t/data/k=1/a.parquet").write(EVENTS.to_pandas().to_parquet())
    for source in (tmp_path, tmp_path / "t/data/k=1/a.parquet"):
        with pytest.raises(ValueError, match="Hudi or Iceberg"):
            sd.read(source, "p,site")


def test_a_log_may_name_files_by_absolute_uris(tmp_path):
    borrowed, own = (Path(write(tmp_path / name).file_uris()[0]) for name in ("the source", "the clone"))
    log = tmp_path / "the clone/_delta_log" / f"{0:020}.json"
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    (add,) = [line.pop("add") for line in lines if "add" in line]
    lines += [{"add": add | {"path": file.as_uri()}} for file in (borrowed, own)]
    log.write_text("\n".join(map(json.dumps, filter(None, lines))))
    assert sd.read(tmp_path / "the clone", "p,site", "v").sum() == 14


def test_a_table_is_noticed_by_a_user_who_may_not_list(relay, bucket):
    (file,) = write(f"{bucket}/t").file_uris()
    relay.intercept = lambda request: (
        relay.refuse(403) if "list-type" in request.path else relay.forward(request)
    )
    with pytest.raises(ValueError, match="Cannot read the Delta table"):
        sd.read_table(file)
