"""SeaweedFS and Azurite on loopback, with made-up keys and no telemetry. `make test-stores` provides both."""

import base64
import contextlib
import email.utils
import hmac
import os
import socket
import subprocess
import urllib.request
import uuid
from pathlib import Path

import obstore
import pytest
import tenacity

from tests.fixtures.s3 import s3_environment, use_environment

ACCOUNT, KEY = "tests", b"no secret"

when_started = tenacity.retry(
    stop=tenacity.stop_after_delay(120), wait=tenacity.wait_fixed(0.5), reraise=True
)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def serving(command, folder, environment):
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **environment}
    with (
        (folder / "server.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            yield
        finally:
            server.kill()


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    """The URL of a bucket, and the environment that reaches it."""
    folder = tmp_path_factory.mktemp("seaweedfs")
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *("weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-volume.max=50", "-master.volumeSizeLimitMB=64", "-master.volumePreallocate=false"),
        *("-s3", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    environment = s3_environment(f"http://127.0.0.1:{ports['s3.port']}")
    with serving(command, folder, environment):
        with pytest.MonkeyPatch.context() as patches:
            use_environment(patches, environment)
            bucket = obstore.store.from_url("s3://data", client_options={"allow_http": True})
            when_started(lambda: bucket.put(".keep", b"The first write makes the bucket."))()
        yield "s3://data", environment
    for name, port in ports.items():  # SeaweedFS has no setting for where these sockets go.
        Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    """The URL of a container, and the environment that reaches it."""
    (port,), key = free_ports(1), base64.b64encode(KEY).decode()
    command = [
        *("azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port)),
        *("--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"),
    ]
    endpoint = f"http://127.0.0.1:{port}/{ACCOUNT}"
    environment = {
        "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
        "AZURE_STORAGE_ACCOUNT_KEY": key,
        "AZURE_STORAGE_ENDPOINT": endpoint,
        "NO_PROXY": "127.0.0.1",
    }
    with serving(command, tmp_path_factory.mktemp("azurite"), {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{key}"}):
        when_started(create_container)(endpoint, "data")
        yield "az://data", environment


def create_container(endpoint, name):
    """Send the one request that obstore lacks, signed with Azure's Shared Key scheme."""
    headers = {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
    lines = ["PUT", *[""] * 11, *map(":".join, headers.items()), f"/{ACCOUNT}/{ACCOUNT}/{name}"]
    signature = hmac.digest(KEY, "\n".join([*lines, "restype:container"]).encode(), "sha256")
    headers["Authorization"] = f"SharedKey {ACCOUNT}:{base64.b64encode(signature).decode()}"
    request = urllib.request.Request(f"{endpoint}/{name}?restype=container", headers=headers, method="PUT")
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


@pytest.fixture(params=["seaweedfs", "azurite"])
def folder_url(request, monkeypatch):
    """An empty folder on each server in turn, which this process is set up to reach."""
    url, environment = request.getfixturevalue(request.param)
    use_environment(monkeypatch, environment)
    return f"{url}/{uuid.uuid4().hex}"
