"""The Compose file's commands as they are, each on a host of its own, with SeaweedFS and Jupyter themselves.

The laptop and the desktop each have a cable to the scheduler, and reach nothing else.
"""

import json
import shutil
import signal

import pytest

from tests.fixtures.daemons import ROOT, Daemons, until
from tests.fixtures.deployments import DEPLOY, compose_containers
from tests.fixtures.namespaces import HOME, Host, system_test

pytestmark = [system_test("weed", "jupyter-lab", "curl"), pytest.mark.timeout(900)]

INSIDE = {
    name: f"10.77.0.{n}" for n, name in enumerate(["scheduler", "worker", "worker2", "store", "jupyter"], 1)
}
OUTSIDE = {"laptop": "10.77.1", "desktop": "10.77.2"}
PRELUDE = (
    "import os, signal, distributed, numpy as np, swiftdask as sd\nclient = distributed.Client(timeout=120)\n"
)


class Site:
    def __init__(self, daemons, containers):
        self.containers = containers | {"worker2": containers["worker"]}
        switch, self.hosts = Host(daemons, "switch", {}), {}
        switch.run("ip", "link", "add", "name", "hub", "up", "type", "bridge")
        for name, address in INSIDE.items():
            host = self.add(Host(daemons, name, INSIDE | {"localhost": "127.0.0.1"}), self.containers[name])
            host.link(switch, address)
            switch.run("ip", "link", "set", "dev", name, "master", "hub")
        for name, net in OUTSIDE.items():
            addresses = {"scheduler": f"{net}.1", name: f"{net}.2", "localhost": "127.0.0.1"}
            outsider = containers["jupyter"]._replace(
                variables={"DASK_SCHEDULER_ADDRESS": "tls://scheduler:8786"}
            )
            self.add(Host(daemons, name, addresses), outsider).link(self["scheduler"], f"{net}.2")
            self["scheduler"].run("ip", "address", "add", f"{net}.1/24", "dev", name)

    def __getitem__(self, name):
        return self.hosts[name]

    def add(self, host, container):
        for target, source in container.files.items():
            host.write(target, source.read_text())
        host.variables |= container.variables | {"DASK_CONFIG": DEPLOY / "dask.yaml"}
        self.hosts[host.name] = host
        return host

    def start_dask(self):
        self.dask = [self[n].start(*self.containers[n].command) for n in ("scheduler", "worker", "worker2")]

    def http_status(self, url, *options):
        return self["jupyter"].run(
            "curl", "-so/dev/null", "-m5", "-w%{http_code}", *options, url, status=None
        )

    def jobs(self):
        listed = self["desktop"].run(
            "python", "-m", "swiftdask", "jobs", "--json", "--scheduler", "tls://scheduler:8786"
        )
        return {facts["id"]: facts for facts in json.loads(listed)}


@pytest.fixture(scope="module")
def site(system_daemons, compose_folder):
    site = Site(system_daemons, compose_containers(compose_folder))
    site["store"].run("cp", shutil.which("weed"), "weed")
    site["store"].run("mount", "-t", "tmpfs", "private", "/tmp")  # SeaweedFS leaves its sockets there.
    site["store"].start("./weed", *(word.replace("/data", HOME) for word in site.containers["store"].command))
    site["jupyter"].start(*site.containers["jupyter"].command, "--allow-root")
    site.start_dask()
    until(lambda: "000" not in map(site.http_status, ["http://store:8333", "http://jupyter:8888"]))
    site["jupyter"].variables |= site.containers["bucket"].variables
    site["jupyter"].run(*site.containers["bucket"].command)
    del site["jupyter"].variables["AWS_ALLOW_HTTP"]
    site["laptop"].run("python", "-c", PRELUDE + "client.wait_for_workers(2)")
    return site


def test_jobs_outlive_their_client_and_their_scheduler(site):
    submission = """
X = np.random.default_rng(0).poisson(0.5, (30, 8, 6))
for max_iter in (600, 600, 10**6):
    print(sd.submit(sd.SWIFT(3, max_iter=max_iter, tol=0), X).id, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""
    *kept, endless = site["laptop"].run("python", "-c", PRELUDE + submission, status=-signal.SIGKILL).split()
    assert site["laptop"].run("ip", "route").split()[0::9] == ["10.77.1.0/24"]
    until(lambda: all((facts["iteration"] or 0) > 50 for facts in site.jobs().values()), 400)

    site.dask[0].kill()
    for process in site.dask:
        process.wait(120)
        Daemons.kill(process)
    site.start_dask()
    collection = f"""
assert sd.Job({endless!r}).cancel()
X = np.random.default_rng(0).poisson(0.5, (30, 8, 6))
models = [sd.Job(job_id).result() for job_id in {kept}]
assert all("Resuming after" in sd.Job(job_id).log() for job_id in {kept})
client.close()
expected = sd.SWIFT(3, max_iter=600, tol=0).fit(X).objective_
np.testing.assert_allclose([model.objective_ for model in models], expected, rtol=1e-4)
"""
    site["desktop"].run("python", "-c", PRELUDE + collection)
    assert [site.jobs()[job_id]["status"] for job_id in (*kept, endless)] == ["finished"] * 2 + ["cancelled"]


def test_the_notebook_runs_on_the_laptop(site):
    site["laptop"].run("jupyter", "execute", "--output", f"{HOME}/run.ipynb", ROOT / "examples/remote.ipynb")
    assert "ATL" in site["laptop"].run("cat", "run.ipynb")


def test_the_batch_example_uses_the_object_store(site):
    site["jupyter"].write(
        f"{HOME}/events.csv", "a,b,c\n" + "".join(f"{i % 7},{i % 5},{i % 3}\n" for i in range(80))
    )
    options = ["events.csv", "s3://data/run", "--modes", "a,b,c", "--ranks", 2, 3]
    site["jupyter"].run("python", ROOT / "examples/batch.py", *options)
    check = "import swiftdask as sd; print(len(sd.load_model('s3://data/run/rank-3.zarr').weights_))"
    assert site["jupyter"].run("python", "-c", check) == "3\n"


def test_every_open_port_asks_for_a_secret(site):
    token = site["jupyter"].variables["JUPYTER_TOKEN"]
    assert (
        site.http_status("http://jupyter:8888/api/contents", "-H", f"Authorization: token {token}") == "200"
    )
    assert site.http_status("http://jupyter:8888/api/contents") == "403"
    assert site.http_status("http://store:8333/data") == "403"

    handshake = """
import socket, ssl, sys
context = ssl.create_default_context(cafile="/run/secrets/tls/ca.crt")
context.check_hostname, context.maximum_version = False, ssl.TLSVersion.TLSv1_2
context.set_alpn_protocols(["h2"])
if len(sys.argv) > 3:
    context.load_cert_chain("/run/secrets/tls/client.crt", "/run/secrets/tls/client.key")
context.wrap_socket(socket.create_connection((sys.argv[1], int(sys.argv[2])), 20))
"""
    for name in INSIDE:
        listening = [line.split()[3].rpartition(":") for line in site[name].run("ss", "-Htln").splitlines()]
        ports = {port for address, _, port in listening if address not in ("127.0.0.1", "[::1]")}
        assert ports
        for port in ports - {"8333", "8888"}:
            site["jupyter"].run("python", "-c", handshake, name, port, "with a certificate")
            site["jupyter"].run("python", "-c", handshake, name, port, status=1)
