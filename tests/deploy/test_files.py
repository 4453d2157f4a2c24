"""Each deployment file passes its own tool or schema."""

import stat
import subprocess
from importlib.metadata import distribution

import jsonschema
import kubernetes_validate
import pytest
import yaml

from tests.fixtures.daemons import environment
from tests.fixtures.deployments import DEPLOY, documents

CRD = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds/daskcluster.yaml"
KUBERNETES = "1.33"


@pytest.mark.parametrize(
    "command",
    [
        "shellcheck make-certs.sh compose/setup.sh slurm/cluster.sbatch",
        "hadolint Dockerfile",
        "check-jsonschema --builtin-schema vendor.compose-spec compose/compose.yaml",
    ],
)
def test_a_file_passes_its_checker(command):
    checked = subprocess.run(command.split(), cwd=DEPLOY, env=environment(), capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_the_manifests_fit_the_schemas_of_kubernetes_and_of_the_operator():
    claim, cluster = documents("kubernetes/cluster.yaml")
    text = distribution("dask-kubernetes").locate_file(CRD).read_text()
    [version] = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]["versions"]
    jsonschema.Draft4Validator(version["schema"]["openAPIV3Schema"]).validate(cluster)

    # The operator's schema lets unknown fields pass, so check what it would make as well.
    parts = [("Pod", part["spec"]) for part in cluster["spec"].values()]
    parts.append(("Service", cluster["spec"]["scheduler"]["service"]))
    made = [
        {"apiVersion": "v1", "kind": kind, "metadata": {"name": "x"}, "spec": spec} for kind, spec in parts
    ]
    for resource in [claim, *made]:
        kubernetes_validate.validate(resource, KUBERNETES, strict=True)


def test_compose_publishes_ports_on_loopback_alone():
    [project] = documents("compose/compose.yaml")
    ports = [port for service in project["services"].values() for port in service.get("ports", [])]
    assert {port.partition(":")[0] for port in ports} == {"127.0.0.1"}


def test_secrets_are_private_and_never_replaced(compose_folder):
    assert stat.S_IMODE((compose_folder / "certs").stat().st_mode) == 0o700
    assert stat.S_IMODE((compose_folder / ".env").stat().st_mode) == 0o600
    secrets = [compose_folder / ".env", compose_folder / "certs/client.key"]
    before = [path.read_text() for path in secrets]
    assert subprocess.run([compose_folder / "setup.sh"], capture_output=True).returncode == 2
    assert [path.read_text() for path in secrets] == before
    tls = yaml.safe_load((compose_folder / "certs/dask.yaml").read_text())["distributed"]["comm"]["tls"]
    assert tls["client"]["key"] == str(secrets[1])
