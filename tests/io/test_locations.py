import gzip
import io
import pickle

import pandas as pd
import pyarrow.parquet as pq
import pytest

from swiftdask.io.locations import locate


def test_files_are_written_listed_read_and_removed(folder_url):
    root = locate(folder_url)
    for name in ("a/one", "a/b/two", "ab/three", "four é"):
        (root / name).write(b"0123456789")
    assert root.names() == ["a", "ab", "four é"]
    assert bytes((root / "four é").read()) == b"0123456789"
    assert bytes((root / "a/one").read((2, 5))) == b"234"
    assert bytes((root / "a/one").read((8, 50))) == b"89"
    assert [place.is_file() for place in (root, root / "a", root / "a/one")] == [False, False, True]

    for name in ("a", "four é", "absent"):
        (root / name).remove()
    assert root.names() == ["ab"]
    assert (root / "a").names() == []
    with pytest.raises(FileNotFoundError):
        (root / "a/one").read()


def test_patterns_match_alike_on_disk_and_in_a_bucket(folder_url):
    root = locate(folder_url)
    for name in ("t/p1.csv", "t/p2.csv", "t/p3.txt", "t/deep/p4.csv", "t/odd[1].txt"):
        (root / name).write(b"x")

    def matches(pattern):
        return [found.url.removeprefix(f"{root}/t/") for found in locate(f"{root}/t/{pattern}").glob()]

    assert matches("*.csv") == matches("p?.csv") == ["p1.csv", "p2.csv"]
    assert matches("**/*.csv") == ["deep/p4.csv", "p1.csv", "p2.csv"]
    assert matches("odd[1].txt") == ["odd[1].txt"]
    assert matches("*.parquet") == []


def test_an_open_file_suits_the_readers_of_tables(folder_url):
    frame, parquet = pd.DataFrame({"a": range(1000)}), io.BytesIO()
    frame.to_parquet(parquet)
    root = locate(folder_url)
    (root / "t.parquet").write(parquet.getvalue())
    (root / "t.csv.gz").write(gzip.compress(frame.to_csv(index=False).encode()))
    with (root / "t.parquet").open() as file:
        assert pq.read_table(file).to_pandas().equals(frame)
    with (root / "t.csv.gz").open() as file:
        assert pd.read_csv(file, compression="gzip").equals(frame)


def test_a_used_location_pickles_without_credentials(bucket, s3_server):
    location = locate(bucket) / "file"
    location.write(b"x")
    assert s3_server["AWS_SECRET_ACCESS_KEY"].encode() not in pickle.dumps(location)


def test_a_missing_bucket_is_an_os_error(bucket):
    with pytest.raises(OSError, match=f"{bucket}-absent"):
        locate(f"{bucket}-absent/file").write(b"x")


def test_an_error_never_quotes_a_secret(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "NoSuchBucket")  # The server's answer then holds the token.
    with pytest.raises(OSError, match="<AWS_SESSION_TOKEN>") as raised:
        locate(f"{bucket}-absent").names()
    assert "NoSuchBucket" not in str(raised.value)


@pytest.mark.parametrize("url", ["s3://id:hun/ter2@bucket/x", "az://box/x?sig=hunter2"])
def test_credentials_in_a_url_are_refused_without_being_repeated(url):
    with pytest.raises(ValueError, match="environment") as raised:
        locate(url)
    assert "ter2" not in str(raised.value)


def test_a_relative_path_keeps_its_meaning_in_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert locate("x.zarr") == locate(tmp_path / "x.zarr") == locate(f"file://{tmp_path}/x.zarr")


def test_an_unknown_scheme_is_refused():
    with pytest.raises(ValueError, match="ftp:// URLs are not supported"):
        locate("ftp://127.0.0.1/x")
