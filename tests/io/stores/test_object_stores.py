"""Stores under the faults of networks, and the ways in which object stores differ from S3."""

import dataclasses
import re

import numpy as np
import pytest

import swiftdask as sd
from swiftdask.io.errors import MissingStoreError
from swiftdask.io.locations import locate
from swiftdask.io.stores.archive import begin_archive, is_archive, remove_archive
from tests.fixtures import writers


def append(url, value):
    return sd.write_tensor(np.full((1, 2), value), url, append=True)


def values(url):
    return sd.read(url).to_dense()[:, 0].tolist()


def is_commit(request):
    return request.start == "PUT" and "if-match" in request.headers


def at_the_next_commit(relay, act):
    """Reset the connection of the next commit, after `act` has had its request."""

    def intercept(request):
        if not is_commit(request):
            return relay.forward(request)
        relay.intercept = relay.forward
        act(request)
        return None

    relay.intercept = intercept


@pytest.mark.parametrize("lands", ["at once", "late", "under another append"])
def test_an_append_whose_commit_gets_no_answer_is_kept_once(relay, bucket, lands):
    held = []
    acts = {
        "at once": relay.forward,
        "late": held.append,
        "under another append": lambda request: (relay.forward(request), append(bucket, 3)),
    }
    append(bucket, 1)
    at_the_next_commit(relay, acts[lands])
    append(bucket, 2)
    assert [relay.forward(request).start for request in held] == [412] * (lands == "late")
    assert values(bucket) == [1, 2] + [3] * (lands == "under another append")


def test_an_append_that_gets_no_answer_and_loses_to_another_says_so(relay, bucket):
    append(bucket, 1)
    at_the_next_commit(relay, lambda request: append(bucket, 3))
    with pytest.raises(sd.StoreError, match="Another process"):
        append(bucket, 2)
    assert values(bucket) == [1, 3]


def test_nothing_is_deleted_while_a_commit_may_yet_land(relay, bucket):
    append(bucket, 1)
    held = []
    relay.intercept = lambda request: held.append(request) if is_commit(request) else relay.forward(request)
    with pytest.raises(OSError, match=r"did not confirm.*See what it holds"):
        append(bucket, 2)
    assert values(bucket) == [1]
    relay.forward(held[0])
    assert values(bucket) == [1, 2]


def test_a_failure_after_the_commit_does_not_invite_a_second_append(relay, bucket):
    def intercept(request):
        if is_commit(request):
            relay.intercept = lambda request: relay.refuse(403)
        return relay.forward(request)

    append(bucket, 1)
    relay.intercept = intercept
    with pytest.raises(OSError, match="was written, so do not"):
        append(bucket, 2)
    relay.intercept = relay.forward
    assert values(bucket) == [1, 2]


def test_a_store_that_wants_etags_without_quotes_takes_appends_and_a_glob(relay, bucket):
    def intercept(request):
        if tag := request.headers.get("if-match"):
            if '"' in tag:
                return relay.refuse(412)
            request.headers["if-match"] = f'"{tag}"'
        answer = relay.forward(request)
        if "list-type" in request.path:
            answer.body = re.sub(rb'<ETag>(?:"|&\w+;|&#34;)(\w+)[^<]+', rb"<ETag>\1", answer.body)
        return answer

    relay.intercept = intercept
    for sample in "ab":
        locate(f"{bucket}/{sample}/rows.csv").write(f"patient,drug\n{sample},x\n".encode())
        stored = sd.ingest(f"{bucket}/{sample}/*.csv", f"{bucket}/all", ["patient", "drug"], append=True)
    assert stored.to_dense().tolist() == [[1], [1]]


def test_a_store_that_refuses_every_condition_is_not_taken_for_a_rival(relay, bucket):
    relay.intercept = lambda request: relay.refuse(412) if is_commit(request) else relay.forward(request)
    with pytest.raises(OSError, match="refuses conditional writes"):
        append(bucket, 1)


def test_folders_that_outlast_their_files_count_for_nothing(relay, bucket):
    def intercept(request):
        if request.start == "PUT" and "/data-" in request.path:
            folder = request.path.rpartition("/")[0] + "/"
            headers = {"authorization": request.headers["authorization"]}
            relay.forward(dataclasses.replace(request, path=folder, headers=headers, body=b""))
        return relay.forward(request)

    relay.intercept = intercept
    begin_archive(f"{bucket}/model", "model", overwrite=False).discard()
    writers.save(f"{bucket}/model", 1, overwrite=False)
    remove_archive(f"{bucket}/model", "model")
    assert locate(f"{bucket}/model").names()
    with pytest.raises(MissingStoreError):
        sd.load_model(f"{bucket}/model")


def test_a_refused_listing_is_a_permission_error_and_a_file_needs_none(relay, bucket):
    (file := locate(f"{bucket}/rows.csv")).write(b"patient,drug\na,x\n")
    relay.intercept = lambda request: (
        relay.refuse(403) if "list-type" in request.path else relay.forward(request)
    )
    with pytest.raises(PermissionError):
        file.parent.names()
    assert not is_archive(file)
    assert [entry.size for entry in file.entries()] == [17]
