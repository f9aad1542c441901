"""Each client runs a workflow with a job that fails and one that it cancels, and must report each as it was."""

import json
import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.harness import kill, until

FLOWS = Path(__file__).with_name("lsf_flows")
PATIENCE = 500

pytestmark = pytest.mark.timeout(PATIENCE + 100)


def last_line(process, text=None):
    stdout, stderr = process.communicate(text, timeout=PATIENCE)
    assert process.returncode == 0, stderr
    return json.loads(stdout.splitlines()[-1]), stderr


def outcomes(cluster):
    """How each job really ended."""
    cluster.xce("wait", "--name", "*", status=None)
    return {str(row["id"]): row["reason"] or "done" for row in cluster.json("jobs", "--all")}


def test_dask_jobqueue(clients):
    clients.xce("up", "--slots", 1)
    found, _ = last_line(clients.popen(FLOWS / "dask_flow.py", program=clients.python))
    ended = outcomes(clients)
    assert (found["killed"], found["ids"]) == (True, sorted(ended))
    assert clients.job(found["first"])["exit_code"] == 3
    assert clients.job(found["first"])["memory_bytes"] == 1000 << 20, "dask found the unit in lsf.conf"
    assert found["second"] != found["first"]
    assert "cancelled" in [how for job, how in ended.items() if job not in (found["first"], found["second"])]


def test_parsl_with_no_cluster_yet(clients):
    found, _ = last_line(clients.popen(FLOWS / "parsl_flow.py", program=clients.python))
    assert found == {"app": 3, "1": ["RUNNING", "CANCELLED"], "2": ["FAILED"]}
    assert outcomes(clients) == {"1": "cancelled", "2": "failed"}


def test_psij_notices_nothing_of_a_killed_primary(clients):
    controllers = {process.pid for process in map(clients.start_controller, clients.init(controllers=2))}
    clients.start("scheduler")
    clients.start_worker()
    gate = clients.gate()
    flow = clients.popen(FLOWS / "psij_flow.py", gate.wait, program=clients.python, stdin=subprocess.PIPE)
    assert flow.stdout.readline() == "running\n", flow.communicate()

    # While the standby is stopped, every poll and the next submission find no primary.
    (standby,) = controllers - {primary := clients.daemon("controller")["pid"]}
    os.kill(standby, signal.SIGSTOP)
    kill(primary)
    gate.open()
    flow.stdin.write("\n")
    flow.stdin.flush()
    until(lambda: {"bsub", "bjobs"} <= commands_running(clients), "PSI/J to be waiting for both commands")
    os.kill(standby, signal.SIGCONT)

    found, complaints = last_line(flow)
    assert complaints == ""
    assert {name: (state, code) for name, (_, state, code) in found.items()} == {
        "good": ("COMPLETED", 0),
        "bad": ("FAILED", 3),
        "cancelled": ("FAILED", None),  # its LSF executor maps no state to CANCELED
        "late": ("COMPLETED", 0),
    }
    ended = outcomes(clients)
    assert (len(ended), ended[found["cancelled"][0]]) == (4, "cancelled")


def commands_running(cluster):
    names = set()
    for pid in cluster.processes():
        with suppress(OSError):  # it has exited
            names.update(re.findall(r"/lsf/bin/(\w+)\0", Path(f"/proc/{pid}/cmdline").read_text()))
    return names


def test_snakemake(clients):
    clients.xce("up", "--slots", 4)
    options = "--executor", "lsf", "--jobs", 3, "--keep-going", "--seconds-between-status-checks", 1
    with (log := clients.work / "log").open("w") as file:
        flow = clients.popen(
            *("--snakefile", FLOWS / "Snakefile", *options),
            program=clients.snakemake,
            stdout=file,
            stderr=file,
        )

    def has_seen_both_ends():
        assert flow.poll() is None, log.read_text()
        return re.search(r"Finished job.*good", text := log.read_text()) and "LSF status is: 'EXIT'" in text

    until(has_seen_both_ends, "Snakemake to report two jobs", PATIENCE)
    clients.await_lines("slow.log")
    flow.send_signal(signal.SIGINT)
    flow.wait(PATIENCE)
    ended = outcomes(clients)
    rows = {re.match("Snakemake_rule_([a-z]+)", row["name"])[1]: row for row in clients.json("jobs", "--all")}
    assert {rule: ended[str(row["id"])] for rule, row in rows.items()} == {
        "good": "done",
        "bad": "failed",
        "slow": "cancelled",
    }
    assert re.findall(r"LSF-job '(\d+)' failed", log.read_text())[:1] == [str(rows["bad"]["id"])]
    assert (clients.lines("good.txt"), rows["good"]["memory_bytes"]) == (["2"], 40 << 20)
