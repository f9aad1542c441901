"""Real jobs over two workers that share no home, and were not invited as trusted."""

import hashlib
import random

import pytest

from tests.faults.site import Site, end, is_stopped
from tests.harness import alive, kill, until

SETTINGS = """
hosts:
  a: {gpus: {"0": k80, "1": k80}}
  b: {gpus: {"4": k80, "5": k80}}
"""


@pytest.fixture
def site(cluster):
    made = Site(cluster)
    made.configure(SETTINGS)
    made.workers = {name: cluster.join_worker(name, slots=2) for name in "ab"}
    return made


def test_tasks_get_their_ranks_streams_and_own_hosts_variables(cluster, site):
    data = random.Random(1).randbytes(3 << 20)
    (cluster.work / "data").write_bytes(data)
    script = """
        echo $XCE_HOSTS $XCE_PROJECT; cat $XCE_HOSTFILE
        xce launch --each-slot --shell 'echo $XCE_RANK/$XCE_TASKS $XCE_HOST $CUDA_VISIBLE_DEVICES $MINE' | sort
        xce launch --host b cat < data | md5sum
        xce launch --shell 'echo trouble >&2; exit $((XCE_RANK + 3))'; echo $?
        xce launch --host b no-such-command; echo $?
        xce launch --host c true; echo $?
        xce launch --host b --shell "$(command -v xce) launch --host a printenv XCE_HOST"; echo $?
    """
    options = "--hosts", 2, "--cpus", 2, "--gpus", 1, "--project", "p"
    said = cluster.xce("run", *options, "--", "sh", "-c", script, env={"MINE": "mine", "CUDA_VISIBLE_DEVICES": "7"})
    assert said.stdout.splitlines() == [
        *("a b p", "a slots=2", "b slots=2"),
        *("0/4 a 0 mine", "1/4 a 0 mine", "2/4 b 4 mine", "3/4 b 4 mine"),
        f"{hashlib.md5(data).hexdigest()}  -",
        *("4", "127", "2", "a", "0"),
    ]
    assert said.stderr.count("trouble\n") == 2
    for problem in ("On b, cannot run no-such-command", "has no host 'c'"):
        assert problem in said.stderr
    assert not cluster.charged()
    assert not [*cluster.home.parent.glob("*/workers/*/scripts/*"), *cluster.home.parent.glob("*/workers/*/tasks/*")]

    alone = "xce launch --shell 'echo \"[$CUDA_VISIBLE_DEVICES]\"'"
    assert cluster.xce("run", "--", "sh", "-c", alone, env={"CUDA_VISIBLE_DEVICES": "7"}).stdout == "[]\n"


def test_controls_reach_the_other_host_and_strangers_do_not(cluster, site):
    task = "trap 'echo $XCE_HOST >> poked' USR1; echo $$ >> pid-$XCE_HOST; while :; do sleep 0.1; done"
    (cluster.work / "task").write_text(task)
    script = "echo $XCE_HOSTFILE > where; exec xce launch sh task"
    job = cluster.submit(script, "--hosts", 2)
    pids = [int(cluster.await_lines(f"pid-{host}")[0]) for host in "ab"]

    pretence = {"XCE_HOSTFILE": cluster.lines("where")[0], "XCE_HOST": "a"}
    assert "belongs to no job on a" in cluster.xce("launch", "--host", "b", "true", env=pretence, status=1).stderr
    assert "is not in one" in cluster.xce("launch", "true", status=2).stderr

    cluster.xce("signal", "USR1", job)
    assert sorted(cluster.await_lines("poked", 2)) == ["a", "b"]
    cluster.xce("suspend", job)
    until(lambda: all(map(is_stopped, pids)), "the tasks to stop")
    cluster.xce("resume", job)
    until(lambda: not any(map(is_stopped, pids)), "the tasks to go on")
    cluster.xce("cancel", job)
    assert cluster.ended(job)["reason"] == "cancelled"
    assert not any(map(alive, pids))
    assert not cluster.charged()


def test_a_launch_outlasts_every_daemon_and_loses_no_byte(cluster, site):
    gate = cluster.gate()
    count = f"i=0; until [ -e {gate.path} ]; do i=$((i + 1)); echo $i; sleep 0.01; done; echo $i > last; exit 5"
    (cluster.work / "count").write_text(count)
    job = cluster.submit("xce launch --host b sh count > counted", "--hosts", 2, "--no-rerun")

    def goes_on():
        cluster.await_lines("counted", len(cluster.lines("counted")) + 20)

    goes_on()
    site.start_controller(site.kill_primary())
    goes_on()
    keeper = next(each["keeper_pid"] for each in cluster.json("status")["daemons"] if each["name"] == "b")
    for name in "ab":
        end(site.workers[name])
    kill(keeper)
    for name in "ab":
        cluster.start_worker(name, slots=2, env=cluster.machine(name))
    goes_on()
    gate.open()
    assert cluster.ended(job)["exit_code"] == 5
    assert cluster.lines("counted") == [str(n) for n in range(1, int(cluster.lines("last")[0]) + 1)]


def test_each_host_has_its_prolog_epilog_and_memory_limit(cluster, site):
    log = cluster.work / "site"
    hooks = "".join(f"{hook}: /bin/sh -c 'echo {hook} $XCE_HOST >> {log}'\n" for hook in ("prolog", "epilog"))
    site.configure(SETTINGS + hooks)
    hog = "import time; hoard = b'x' * (400 << 20); time.sleep(600)"
    script = f'echo command >> {log}; xce launch --host b python -c "{hog}"'
    job = cluster.submit(script, "--hosts", 2, "--mem", "150M")
    row = cluster.ended(job)
    assert (row["reason"], row["detail"].split(";")[0]) == ("memory", "on b, it went over its limit of 150M of memory")
    lines = cluster.lines("site")
    assert (sorted(lines[:2]), lines[2], sorted(lines[3:])) == (
        ["prolog a", "prolog b"],
        "command",
        ["epilog a", "epilog b"],
    )


def test_tasks_die_with_the_launch_that_started_them(cluster, site):
    latch = cluster.latch()
    script = f"xce launch --shell 'echo $$ >> tasks; exec sleep 600' & echo $! > launch; {latch.wait}"
    job = cluster.submit(script, "--hosts", 2)
    tasks = list(map(int, cluster.await_lines("tasks", 2)))
    kill(int(cluster.await_lines("launch")[0]))
    until(lambda: not any(map(alive, tasks)), "the tasks to die")
    latch.open()
    assert cluster.ended(job)["state"] == "DONE"
