import gzip
import http.server
import io
import pickle
import threading
import urllib.request
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

from swiftdask.io.locations import LocalLocation, locate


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
    assert (
        (root / "t/*").folders()
        == (root / "**/d*").folders()
        == (root / "*/deep").folders()
        == [root / "t/deep"]
    )
    assert (root / "t").folders() == (root / "*/absent").folders() == []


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


def test_a_file_url_is_decoded(tmp_path):
    path = tmp_path / "día 1" / "100%.csv"
    plain = path.as_uri().removeprefix("file://")
    for start in ("file://", "file://localhost", "FILE://", "file:"):
        assert locate(start + plain) == locate(path)
    assert locate(f"file://{tmp_path}/part-?.csv").name == "part-?.csv"


@pytest.mark.parametrize(
    ("path", "url"),
    [(r"C:\data\*.csv", "C:/data/*.csv"), (r"\\nas\data\a", "//nas/data/a"), (r"/data/a\b", r"/data/a\b")],
)
def test_only_a_windows_path_has_its_backslashes_turned(path, url):
    assert LocalLocation(path).url == url


def test_parents_end_at_the_root_or_the_bucket():
    assert [str(locate(url).parent) for url in ("s3://b/k/l", "s3://b/k", "s3://b", "/k", "/")] == [
        *("s3://b/k", "s3://b", "s3://b", "/", "/")
    ]
    assert locate("/") / "k" == locate("/k")


def test_an_unknown_scheme_is_refused():
    with pytest.raises(ValueError, match="ftp:// URLs are not supported"):
        locate("ftp://127.0.0.1/x")


def test_a_listing_gives_sizes_and_hidden_files_but_a_shell_pattern_skips_those(folder_url):
    root = locate(folder_url)
    for name, content in {
        "t/a": b"12",
        "t/.b": b"1",
        "t/.c/d": b"1",
        "t/e/empty": b"",
        "t[1]/f": b"1",
    }.items():
        (root / name).write(content)
    listed = (root / "t/**").entries()
    assert [(entry.location.name, entry.size) for entry in listed] == [
        (".b", 1),
        ("d", 1),
        ("a", 2),
        ("empty", 0),
    ]
    assert listed == (root / "t").files()
    assert [file.name for file in (root / "t/**").glob()] == ["a", "empty"]
    assert [file.name for file in (root / "t*/.*").glob() + (root / "*/f").glob()] == [".b", "f"]


def test_a_directory_marker_is_no_file_and_only_matching_folders_are_listed(bucket, s3_server, caplog):
    for name in ("part-1/rows", "other/rows"):
        (locate(bucket) / name).write(b"x")
    marker = f"{s3_server['AWS_ENDPOINT_URL']}/{bucket.removeprefix('s3://')}/part-1/sub/"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(urllib.request.Request(marker, method="PUT")).close()
    caplog.clear()
    with caplog.at_level("INFO", "werkzeug"):
        assert locate(f"{bucket}/part-*/**").glob() == [locate(f"{bucket}/part-1/rows")]
    listings = [message for message in caplog.messages if "list-type" in message]
    assert listings
    assert all("delimiter=/" in message or "prefix=part-1/" in message for message in listings)


def test_a_file_that_is_replaced_is_never_read_in_part(folder_url):
    file = locate(folder_url) / "rows.csv"
    file.write(b"a" * 3_000_000)
    (entry,) = file.entries()
    with file.open() as stream:
        stream.read(10)
        file.write(b"b" * 3_000_001)
        if "://" in folder_url:
            with pytest.raises(OSError, match="was replaced"):
                stream.read()
        else:
            assert b"b" not in stream.read()
    with pytest.raises(OSError, match="was replaced"), file.open(entry) as stream:
        stream.read()


def test_a_swap_needs_the_expected_content(folder_url):
    file = locate(folder_url) / "lease"
    attempts = [(b"a", b"x"), (None, b"a"), (None, b"x"), (b"b", b"x"), (b"a", b"b")]
    assert [file.swap(*attempt) for attempt in attempts] == [False, True, False, False, True]
    assert (file.content(), locate(folder_url).names()) == (b"b", ["lease"])


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_replacing_a_file_keeps_its_permissions(tmp_path, mode):
    (path := tmp_path / "rows.csv").touch()
    path.chmod(mode)
    with locate(path).writing() as stream:
        assert Path(stream.name).stat().st_mode & 0o777 == mode
        stream.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", mode)


def test_a_proxy_in_the_environment_is_used_and_a_busy_server_is_tried_again(bucket, monkeypatch):
    requests = []

    class BusyProxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200 if len(requests) > 7 else 503)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"ok")

    with http.server.HTTPServer(("127.0.0.1", 0), BusyProxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("AWS_PROXY_URL", f"http://127.0.0.1:{proxy.server_port}")
        try:
            assert (locate(bucket) / "file").content() == b"ok"
        finally:
            proxy.shutdown()
    assert len(requests) == 8
