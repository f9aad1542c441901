"""Jobs whose streams are their submitter's, and tasks that are started from outside a job."""

import random
import signal
import subprocess

import pytest

from tests.commands.tools import FOREVER, Keyboard, fields
from tests.harness import kill, until

ALLOCATE = """
import os, subprocess, sys
from xce.cli.submitter import connect_or_start
from xce.client.allocation import Allocation

request = {"options": {"name": "held", "cwd": os.getcwdb()}, "execution": {"variables": {"MINE": "{job}"}}}
with Allocation(connect_or_start(), request, print) as held:
    held.wait()
    held.status = subprocess.call(sys.argv[1], shell=True, env=os.environ | held.variables)
"""


def last_job(cluster):
    return cluster.json("jobs", "--all")[-1]


def test_run_passes_on_its_input_and_keeps_the_streams_apart(idle):
    data = random.Random(2).randbytes(3 << 20)
    said = idle.xce(
        "run", "--input", "-", "--", "sh", "-c", "cat; echo e >&2; exit 3", input=data, text=False, status=3
    )
    assert (said.stdout, said.stderr) == (data, b"e\n")
    assert idle.xce("run", "--input", "-", "--", "echo", "quick").stdout == "quick\n"
    assert "no such command" in idle.xce("run", "--pty", "--", "no-such-command", status=127).stderr
    assert "got a\n" in idle.xce("run", "--pty", "--", "sh", "-c", "echo got $(cat)", input="a").stdout
    assert not idle.charged()


def test_a_terminal_has_our_size_our_keys_and_is_given_back(idle):
    script = """
        trap 'stty size' WINCH; trap 'echo interrupted; stop=1' INT
        stty size < /dev/tty; read word; echo "<$word>"
        until [ $stop ]; do sleep 0.05; done; cat; exit 5
    """
    user = Keyboard(idle, "run", "--pty", "--", "sh", "-c", script)
    user.expect("30 100")
    until(lambda: user.is_raw, "raw mode")
    user.type("hi\r")
    user.expect("<hi>")
    user.resize(40, 120)
    user.expect("40 120")
    user.type("\x03")
    user.expect("interrupted")
    user.type("\x04")
    user.process.wait()
    assert not user.is_raw
    user.finish(5)
    assert last_job(idle)["exit_code"] == 5


def test_a_hang_up_cancels_an_interactive_job(idle):
    user = Keyboard(idle, "run", "--pty", "--", "sh", "-c", f"echo up; {FOREVER}")
    user.expect("up")
    user.process.send_signal(signal.SIGHUP)
    assert "Cancelled job" in user.finish(128 + signal.SIGHUP)
    assert last_job(idle)["reason"] == "cancelled"


@pytest.mark.slow
def test_an_interactive_job_ends_when_its_submitter_is_killed(idle):
    run = idle.popen("run", "--input", "-", "--", "sh", "-c", f"echo $XCE_JOB_ID; {FOREVER}", stdin=subprocess.PIPE)
    job = int(run.stdout.readline())
    kill(run.pid)
    assert fields(idle.ended(job), "state signal") == ("EXIT", 9)


def test_its_owner_starts_tasks_in_a_running_job(idle, gate):
    job = idle.submit(f"echo $$ > pid; {gate.wait}", "--array", "7", "--cpus", 2)
    (pid,) = idle.await_lines("pid")
    script = f"echo $XCE_JOB_ID $XCE_ARRAY_INDEX $XCE_RANK $(cat); cmp /proc/self/cgroup /proc/{pid}/cgroup && exit 4"
    said = idle.xce("launch", "--job", f"{job}[7]", "--each-slot", "--shell", script, input="in", status=4)
    assert sorted(said.stdout.splitlines()) == [f"{job} 7 0 in", f"{job} 7 1"]

    user = Keyboard(idle, "launch", "--job", job, "--pty", "sh", "-c", "stty size; (trap '' HUP; sleep 600) & exit 2")
    assert "30 100" in user.finish(2)
    gate.open()
    assert idle.ended(job)["state"] == "DONE"
    assert "has ended" in idle.xce("launch", "--job", job, "true", status=1).stderr
    assert "has not started" in idle.xce("launch", "--job", idle.submit("true", "--hold"), "true", status=1).stderr


def test_an_allocation_lasts_as_long_as_a_local_command(idle):
    command = "xce launch --job $MINE printenv MINE XCE_JOB_ID; exit 6"
    said = idle.xce("-c", ALLOCATE, command, program="python")
    row = last_job(idle)
    assert (said.stdout.split(), said.stderr, row["exit_code"]) == ([str(row["id"])] * 2, "", 6)
