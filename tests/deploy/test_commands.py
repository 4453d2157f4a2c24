"""The containers' commands run under TLS, moved to loopback addresses and to a temporary folder."""

import contextlib
import re
import shutil
import ssl
import subprocess
import sys
import urllib.error
import urllib.request

import nbclient
import nbformat
import numpy as np
import pytest
from distributed import Client, Security

import swiftdask as sd
from tests.fixtures.daemons import ROOT, Daemons, environment, free_port
from tests.fixtures.deployments import DEPLOY, compose_containers, kubernetes_containers

REFUSED = "(?i)timed out|closed|reset|certificate"


class Deployment(Daemons):
    def __init__(self, folder, containers, certs, store):
        super().__init__(folder)
        self.containers, self.certs, self.store = containers, certs, store
        self.port, self.http_port = free_port(), free_port()
        self.address = f"tls://127.0.0.1:{self.port}"

    def moved(self, name, text):
        text = re.sub(r"0\.0\.0\.0|(swiftdask-)?scheduler(?=:8786)", "127.0.0.1", text)
        text = re.sub(r"878[67]", lambda port: str(self.port if port[0] == "8786" else self.http_port), text)
        return re.sub(r"/run/secrets/tls|/var/lib/swiftdask", lambda _: str(self.folder / name), text)

    def variables(self, name):
        """Lay out a container's files, and return its environment."""
        container, config = self.containers[name], self.folder / name / "dask.yaml"
        config.parent.mkdir(exist_ok=True)
        config.write_text(self.moved(name, (DEPLOY / "dask.yaml").read_text()))
        for target, source in container.files.items():
            shutil.copy(source, self.moved(name, target))
        given = {key: self.moved(name, value) for key, value in container.variables.items()}
        return given | self.store | {"DASK_CONFIG": config, "IPYTHONDIR": config.parent}

    def up(self):
        for name in ("scheduler", "worker"):
            command = [self.moved(name, word) for word in self.containers[name].command]
            self.start(name, command, **self.variables(name))
        files = {"tls_ca_file": "ca.crt", "tls_client_cert": "client.crt", "tls_client_key": "client.key"}
        security = Security(**{key: str(self.certs / file) for key, file in files.items()})
        client = Client(self.address, security=security, set_as_default=False, timeout=120)
        self.client = self.enter_context(contextlib.closing(client))
        self.client.wait_for_workers(1, timeout=120)
        return self


@pytest.fixture(scope="module")
def compose(tmp_path_factory, compose_folder, s3_server):
    folder, containers = tmp_path_factory.mktemp("compose"), compose_containers(compose_folder)
    with Deployment(folder, containers, compose_folder / "certs", s3_server) as deployment:
        yield deployment.up()


def test_the_notebook_runs_and_its_view_of_the_job_is_live(compose):
    notebook = nbformat.read(ROOT / "examples/remote.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("import time; time.sleep(1.5)"))
    nbclient.NotebookClient(notebook, timeout=240).execute(env=environment(**compose.variables("jupyter")))

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    pages = [output.get("data", {}).get("text/html", "") for output in outputs]
    # The view was made before the first iteration, so only an update can have drawn the curve.
    [view] = [page for page in pages if "<polyline" in page]
    assert "SWIFT of rank 5" in view
    assert any("ATL" in page for page in pages)
    kept = b"".join(path.read_bytes() for path in compose.folder.glob("scheduler/state/jobs/*/*"))
    assert b"swiftdask" in kept
    assert b"PRIVATE KEY" not in kept


def test_the_batch_example_fits_each_rank(compose, bucket, tmp_path):
    rows = np.random.default_rng(0).integers(6, size=(200, 3))
    np.savetxt(tmp_path / "events.csv", rows, "%d", ",", header="a,b,c", comments="")
    script = [sys.executable, ROOT / "examples/batch.py", tmp_path / "events.csv", bucket]
    options = ["--modes", "a,b,c", "--ranks", "2"]
    printed = subprocess.check_output(
        [*script, *options], env=environment(**compose.variables("jupyter")), text=True
    )
    assert f"objective {sd.load_model(f'{bucket}/rank-2.zarr').objective_:.7g}" in printed


def test_a_client_without_a_certificate_is_refused(compose):
    with pytest.raises(OSError, match=REFUSED):
        Client(f"tcp://127.0.0.1:{compose.port}", timeout=0.5)

    class Anonymous(Security):
        def get_connection_args(self, role):
            context = ssl.create_default_context(cafile=compose.certs / "ca.crt")
            context.check_hostname = False
            return {"ssl_context": context}

    with pytest.raises(OSError, match=REFUSED):
        Client(compose.address, security=Anonymous(), timeout=0.5)
    assert "peer did not return a certificate" in (compose.folder / "scheduler.log").read_text().lower()


def test_the_schedulers_pages_give_away_no_logs(compose):
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    assert fetch(f"http://127.0.0.1:{compose.http_port}/health").read() == b"ok"
    with pytest.raises(urllib.error.HTTPError, match="404"):
        fetch(f"http://127.0.0.1:{compose.http_port}/info/main/logs.html")


def test_the_kubernetes_containers_form_a_cluster_with_the_service(tmp_path, compose_folder):
    certs = compose_folder / "certs"
    with Deployment(tmp_path, kubernetes_containers(certs), certs, {}) as deployment:
        client = deployment.up().client
        assert (tmp_path / "scheduler/state/jobs").is_dir()
        assert list(client.nthreads().values()) == [4]
        assert sd.jobs(client) == []
