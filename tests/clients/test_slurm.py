"""Real clients of Slurm, unpatched. Each runs a flow from slurm_flows/, with a failure and a cancel."""

import json
import re
from pathlib import Path

import pytest

from tests.compat.tools import run
from tests.harness import until

FLOWS = Path(__file__).with_name("slurm_flows")
PATIENCE = 400  # they start slowly, and poll seldom

pytestmark = [pytest.mark.slow, pytest.mark.timeout(PATIENCE + 100)]


@pytest.fixture
def site(clients):
    clients.xce("up", "--slots", 6)
    return clients


def outcomes_of(site, flow):
    process = site.popen(FLOWS / flow, program=site.python)
    stdout, stderr = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, stderr
    return json.loads(stdout.splitlines()[-1])


def test_dask(site):
    outcomes = outcomes_of(site, "with_dask.py")
    assert outcomes == {"ran_in": 1, "failed": "on purpose", "cancelled": True, "given_up": [2]}
    assert site.ended(2)["reason"] == "cancelled"
    assert site.ended(1)["reason"] in (None, "cancelled")  # its worker may leave before scancel reaches it


def test_parsl(site):
    outcomes = outcomes_of(site, "with_parsl.py")
    jobs = outcomes.pop("jobs")
    assert outcomes == {"ran_in": [1, "0"], "exit_code": 3, "ended": ["COMPLETED", "FAILED"], "cancel": [True]}
    assert [site.ended(job)["reason"] for job in jobs] == [None, "failed", "cancelled"]


def test_psij(site):
    (good, bad, cancelled) = outcomes_of(site, "with_psij.py")
    assert (good, bad, cancelled[0]) == (["COMPLETED", 0], ["FAILED", 3], "CANCELED")
    assert sorted(site.lines("ranks")) == ["0", "1"]
    assert site.ended(3)["reason"] == "cancelled"


def test_submitit(site):
    outcomes = outcomes_of(site, "with_submitit.py")
    assert outcomes["states"] == ["COMPLETED", "FAILED", "CANCELLED", "COMPLETED"]
    assert outcomes["results"] == [0.25, True, "1"]
    assert site.job(outcomes["resumed"])["attempt"] == 2


EXECUTORS = {
    "slurm": ["--slurm-init-seconds-before-status-checks=2", "--default-resources", "mem_mb=1000", "runtime=20"],
    "cluster-generic": [
        "--cluster-generic-submit-cmd=sbatch --parsable -c {threads}",
        f"--cluster-generic-status-cmd={FLOWS / 'job_status.sh'}",
        "--cluster-generic-cancel-cmd=scancel",
    ],
}


@pytest.mark.parametrize("executor", EXECUTORS)
def test_snakemake(site, executor):
    options = "-s", FLOWS / "Snakefile", "-j3", "--keep-going", "--seconds-between-status-checks=2"
    with (site.work / "log").open("w") as log:
        streams = {"stdout": log, "stderr": log}
        process = site.popen(*options, "--executor", executor, *EXECUTORS[executor], program=site.snakemake, **streams)
    until(lambda: site.lines("to_cancel") or process.poll() is not None, "the job to cancel", PATIENCE)
    assert site.lines("to_cancel"), (site.work / "log").read_text()
    run(site, "scancel", *site.lines("to_cancel"))
    status, said = process.wait(PATIENCE), (site.work / "log").read_text()
    assert (status, set(re.findall(r"Error in rule (\w+)", said))) == (1, {"fails", "is_cancelled"}), said
    assert site.job(*site.lines("second"))["cpus"] == 2
    assert sorted(row["reason"] or "" for row in site.json("jobs", "--all")) == ["", "", "cancelled", "failed"]
    if executor == "slurm":
        assert set(re.findall(r"SLURM status is: '(\w+)'", said)) == {"FAILED", "CANCELLED"}
