"""The Slurm recipe, on a Slurm of one node that has a network of its own."""

import pytest

from tests.fixtures.daemons import ROOT, until
from tests.fixtures.deployments import DEPLOY
from tests.fixtures.namespaces import HOME, Host, system_test

pytestmark = [system_test("munged", "slurmctld", "slurmd", "sbatch"), pytest.mark.timeout(900)]

CONFIGURATION = f"""
ClusterName=test
SlurmctldHost=node
SlurmUser=root
StateSaveLocation={HOME}/slurmctld
SlurmdSpoolDir={HOME}/slurmd
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=node CPUs=2 RealMemory=4000
PartitionName=all Nodes=node Default=YES
"""


def test_the_recipe_runs_the_batch_example(system_daemons):
    node = Host(system_daemons, "node", {"node": "10.77.0.1", "localhost": "127.0.0.1"})
    node.link(Host(system_daemons, "switch", {}), "10.77.0.1")
    node.write(f"{HOME}/slurm.conf", CONFIGURATION)
    node.variables |= {"SLURM_CONF": f"{HOME}/slurm.conf", "DASK_CONFIG": f"{HOME}/certs/dask.yaml"}
    node.run("mkdir", "/run/munge", "/var/lib/munge", "slurmctld", "slurmd")
    node.run("mungekey", "--keyfile", "munge.key")
    node.start("munged", "--foreground", "--force", "--key-file", f"{HOME}/munge.key")
    until(lambda: node.run("munge", "--no-input", status=None))
    node.start("slurmctld", "-D")
    node.start("slurmd", "-D")
    until(lambda: "idle" in node.run("sinfo", status=None))

    node.run(DEPLOY / "make-certs.sh", "certs")
    node.write(f"{HOME}/events.csv", "a,b,c\n" + "".join(f"{i % 7},{i % 5},{i % 3}\n" for i in range(80)))
    recipe = ["--nodes=1", "--cpus-per-task=2", "--output=job.log", DEPLOY / "slurm/cluster.sbatch"]
    batch = ["python", ROOT / "examples/batch.py", "events.csv", "run", "--modes", "a,b,c", "--ranks", 2, 3]
    node.run("sbatch", "--wait", *recipe, *batch, status=None)

    log = node.run("cat", "job.log")
    assert f"saved as {HOME}/run/rank-3.zarr" in log, log
    assert "Register worker addr: tls://10.77.0.1" in log
    assert "JobState=COMPLETED" in node.run("scontrol", "show", "job")
