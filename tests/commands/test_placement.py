"""The order in which jobs start, what they are charged, and what operators do to hosts and queues."""

import pytest

from tests.commands.tools import FOREVER, fields, states
from tests.harness import kill, until, watched_cluster

SETTINGS = """
shared_resources: {vcs: 3}
queues:
  normal: {priority: 30, default: true}
  urgent: {priority: 90, description: right now}
"""


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    """Two hosts of two slots. Only `b` has scratch."""
    with watched_cluster(tmp_path_factory.mktemp("site")) as made:
        made.start_controller(*made.init(SETTINGS))
        made.start("scheduler")
        made.start_worker("a", slots=2)
        made.start_worker("b", "--resource", "scratch=1", slots=2)
        yield made


def passed_over(cluster, job):
    """Its states once a later job of its queue has run, which shows that the scheduler has considered it."""
    cluster.xce("run", "true")
    return states(cluster, job)


def test_jobs_start_by_queue_priority_then_job_priority_then_age(idle, gate):
    idle.xce("host", "close", "b")
    idle.await_state(idle.submit(gate.wait, "--cpus", 2), "RUN")
    jobs = {
        "low": ["--priority", -1],
        "old": [],
        "young": ["--mem", "100M"],
        "high": ["--priority", 1000],
        "urgent": ["--queue", "urgent", "--priority", -1000],
    }
    ids = [idle.submit(f"echo {name} >> order", "--cpus", 2, *options) for name, options in jobs.items()]
    gate.open()
    idle.xce("wait", *ids)
    idle.xce("host", "open", "b")
    assert (idle.work / "order").read_text().split() == ["urgent", "high", "old", "young", "low"]


def test_slots_are_filled_and_given_back(idle, gate):
    job = idle.submit(gate.wait, "--array", "1-5")
    idle.await_state(f"{job}[1-4]", "RUN")
    assert [fields(host, "name status slots slots_used") for host in idle.json("hosts")] == [
        (n, [], 2, 2) for n in "ab"
    ]
    assert fields(idle.json("queues")[1], "name default running pending") == ("normal", True, 4, 1)
    gate.open()
    idle.xce("wait", job)
    assert [host["slots_used"] for host in idle.json("hosts")] == [0, 0]


def test_memory_is_reserved(idle):
    most = idle.host("a")["memory_bytes"] * 2 // 3
    job = idle.submit(FOREVER, "--array", "1-3", "--mem", f"{most}B")
    assert passed_over(idle, job) == ["RUN", "RUN", "PEND"]
    assert [host["memory_reserved_bytes"] for host in idle.json("hosts")] == [most, most]


def test_a_host_resource_is_used_where_it_is_and_in_turn(idle, gate):
    job = idle.submit(gate.wait, "--array", "1-2", "--resource", "scratch=1")
    assert passed_over(idle, job) == ["RUN", "PEND"]
    assert idle.host("b")["resources"] == [{"name": "scratch", "total": 1, "used": 1}]
    gate.open()
    idle.xce("wait", job)
    assert [row["hosts"] for row in idle.json("jobs", job)] == [["b"], ["b"]]


def test_a_licence_is_shared_by_all_hosts_and_follows_the_configuration(idle):
    job = idle.submit(FOREVER, "--array", "1-3", "--resource", "vcs=2")
    assert passed_over(idle, job) == ["RUN", "PEND", "PEND"]
    assert idle.json("resources") == [
        {"name": "vcs", "total": 3, "used": 2, "outside": None, "free": 1, "status": [], "detail": ""}
    ]
    idle.configure("allow_root_jobs: true" + SETTINGS.replace("vcs: 3", "vcs: 4"))
    assert passed_over(idle, job) == ["RUN", "RUN", "PEND"]
    assert idle.xce("resources").stdout.split()[7:] == ["vcs", "ok", "4", "4", "-", "0", "-"]
    idle.configure("allow_root_jobs: true" + SETTINGS)


@pytest.mark.parametrize(("option", "said"), [("--cpus=3", "No host has slots=3"), ("--resource=vcs=9", "has vcs=3")])
def test_a_job_that_fits_nowhere_says_so_and_blocks_nobody(idle, option, said):
    result = idle.xce("submit", option, "--priority", 9, "--", "true")
    assert said in result.stderr
    assert passed_over(idle, int(result.stdout)) == ["PEND"]


@pytest.mark.parametrize(("shut", "flag", "undo"), [("close", "CLOSED", "open"), ("lock", "LOCKEDU", "unlock")])
def test_a_closed_or_locked_host_keeps_its_jobs_and_takes_no_more(idle, gate, shut, flag, undo):
    idle.await_state(running := idle.submit(gate.wait, "--resource", "scratch=1"), "RUN")
    idle.xce("host", shut, "b", "--reason", "bad fan")
    assert idle.host("b")["status"] == [flag]
    assert "bad fan" in idle.xce("hosts").stdout
    gate.open()
    idle.xce("wait", running)
    waiting = idle.submit("true", "--resource", "scratch=1")
    assert passed_over(idle, waiting) == ["PEND"]
    idle.xce("host", undo, "b")
    idle.xce("wait", waiting)


def test_a_closed_queue_refuses_jobs_and_a_paused_one_keeps_them(idle):
    idle.xce("queue", "pause", "urgent")
    job = idle.submit("true", "--queue", "urgent")
    idle.xce("queue", "close", "urgent")
    assert fields(idle.json("queues")[0], "status description") == (["CLOSED", "PAUSED"], "right now")
    assert "is closed" in idle.xce("submit", "--queue", "urgent", "--", "true", status=1).stderr
    assert passed_over(idle, job) == ["PEND"]
    assert idle.job(job)["detail"] == "its queue is paused"
    idle.xce("queue", "resume", "urgent")
    idle.xce("wait", job)
    idle.xce("queue", "open", "urgent")
    idle.xce("run", "--queue", "urgent", "true")


def test_force_and_forget_let_jobs_leave_a_host_that_is_gone(idle):
    worker = idle.start_worker("c", "--resource", "rare=3", slots=3)
    forced, once, again = (idle.submit(FOREVER, "--resource", "rare=1", *more) for more in ([], ["--no-rerun"], []))
    for job in forced, once, again:
        idle.await_state(job, "RUN")
    assert "Stop its worker" in idle.xce("host", "forget", "c", status=1).stderr
    kill(worker.pid)
    until(lambda: idle.host("c")["status"], "the host to be missed")

    assert "out of contact" in idle.xce("cancel", forced).stdout
    assert fields(idle.job(forced), "detail finished_at") == ("being cancelled", None)
    idle.xce("cancel", "--force", forced)
    assert (idle.job(forced)["reason"], idle.host("c")["slots_used"]) == ("cancelled", 3)
    idle.xce("host", "forget", "c")
    assert idle.host("c") is None
    assert [fields(row, "state reason") for row in idle.json("jobs", once, again)] == [("EXIT", "lost"), ("PEND", None)]
