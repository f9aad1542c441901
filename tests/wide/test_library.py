"""The library under `xce launch`, and interactive jobs, over two workers that share no home."""

import signal
import subprocess

import pytest

from tests.commands.tools import LISTENER, Keyboard, submit_request
from tests.faults.site import Site, end
from tests.harness import kill

LAUNCH = """
import os, sys
from xce.client.launch import Task, find_job, launch

place = find_job(int(sys.argv[1]))
hosts = [host for host, slots in place.slots.items() for _ in range(slots)]
def run(script, make, **settings):
    codes = launch(place, ["sh", "-c", script], [make(*task) for task in enumerate(hosts)], **settings)
    print("codes", *codes, flush=True)

run('read x; echo $x $N $WHERE; printf end; exit $N', lambda n, host: Task(host, {"N": str(n)}, "-", label=f"{n}: "))
run("echo $XCE_RANK; echo e >&2", lambda n, host: Task(host, output="shared", error=f"own{n}"))
run("cat", lambda n, host: Task(host, input="own0", output=f"own-{host}", error=f"own-{host}"))
run("[ $XCE_RANK = 3 ] && exit 7; exec sleep 600", lambda n, host: Task(host), kill_on_failure=True)
"""


@pytest.fixture
def site(cluster):
    made = Site(cluster)
    made.workers = {name: cluster.join_worker(name, slots=2, trusted=name == "b") for name in "ab"}
    return made


def test_tasks_have_their_own_variables_labels_and_files_from_inside_and_outside(cluster, site):
    (cluster.work / "launch.py").write_text(LAUNCH)
    gate = cluster.gate()
    script = f"echo hi | python launch.py $XCE_JOB_ID > inside; {gate.wait}"
    options = {"hosts": 2, "resources": {"slots": 2}, "handling": {"on_cancel": [(2, 60_000)]}}
    job = submit_request(cluster, script, options, variables={"WHERE": "{host_index}/{host_list}/{slot_counts}"})

    def check(lines):
        labelled = [f"{n}: {text}" for n in range(4) for text in (f"hi {n} {n // 2}/a,b/2(x2)", "end")]
        assert sorted(lines[:8]) == sorted(labelled)
        assert lines[8:] == ["codes 0 1 2 3", "codes 0 0 0 0", "codes 0 0 0 0", "codes -9 -9 -9 7"]
        assert sorted(cluster.lines("shared")) == list("0123")
        assert (cluster.lines("own3"), cluster.lines("own-b")) == (["e"], ["e", "e"])

    check(cluster.await_lines("inside", 12))
    outside = cluster.xce("launch.py", job, program="python", input="hi\n", env=cluster.machine("b"))
    check(outside.stdout.splitlines())
    gate.open()
    cluster.xce("wait", job, "--timeout", "50s")  # the other host does not sit out the job's stop signals


@pytest.mark.slow
def test_a_terminal_and_a_task_outlast_every_daemon(cluster, site):
    echo = "sh", "-c", 'while read word; do echo "<$word>"; done; exit 5'
    user = Keyboard(cluster, "run", "--pty", "--hosts", 2, "--", *echo)
    words = iter(range(9))

    def answers():
        user.type(f"{(word := next(words))}\r")
        user.expect(f"<{word}>")
        return word

    def both_answer():
        print(word := answers(), file=task.stdin, flush=True)
        assert task.stdout.readline() == f"<{word}>\n"

    answers()
    task = cluster.popen("launch", "--job", 1, "--host", "b", *echo, stdin=subprocess.PIPE, env=cluster.machine("b"))
    both_answer()
    site.start_controller(site.kill_primary())
    both_answer()
    keepers = [each["keeper_pid"] for each in cluster.json("status")["daemons"] if each["role"] == "worker"]
    for name, keeper in zip("ab", keepers, strict=True):
        end(site.workers[name])
        kill(keeper)
    for name in "ab":
        cluster.start_worker(name, slots=2, env=cluster.machine(name))
    both_answer()
    task.stdin.close()
    assert task.wait() == 5
    user.type("\x04")
    assert user.finish(5).count("<") == 4


@pytest.mark.slow
def test_a_warning_and_the_stop_signals_reach_the_tasks_on_every_host(cluster, site):
    (cluster.work / "listen").write_text(LISTENER)
    handling = {"warning": (signal.SIGUSR2, 3_600_000, "tasks"), "on_cancel": [(signal.SIGUSR1, 2000)], "report": "x"}
    script = "trap '' USR1; xce launch --shell 'exec sh listen $XCE_HOST'"
    job = submit_request(cluster, script, {"hosts": 2, "handling": handling, "output": b"out"})
    cluster.await_lines("ready", 2)
    cluster.xce("modify", job, "--time", "1h")
    assert sorted(cluster.await_lines("heard", 2)) == ["a USR2", "b USR2"]
    cluster.xce("cancel", job)
    assert cluster.ended(job)["reason"] == "cancelled"
    assert sorted(cluster.lines("heard")[2:]) == ["a USR1", "b USR1"]
    assert cluster.lines("out").count("TERM_OWNER: job killed by owner.") == 1
