"""The rarer options, and the rows and causes that the commands of LSF and Slurm are made from, on real daemons."""

import os
import time

import pytest

from tests.commands.tools import FOREVER, fields, states
from tests.harness import until, watched_cluster
from xce.client.connection import Connection
from xce.client.jobs import expand, rows
from xce.home import Home
from xce.model.errors import XceError


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with watched_cluster(tmp_path_factory.mktemp("site")) as made:
        made.start_controller(*made.init("kill_grace: 300ms\nshared_resources: {vcs: 1, mx: 1}\n"))
        made.start("scheduler")
        made.start_worker("a", slots=3)
        made.start_worker("b", slots=2)
        yield made


@pytest.fixture
def connection(idle):
    made = Connection(Home(str(idle.home)))
    yield made
    made.close()


def submit(connection, command=b"true", **options):
    options = {"cwd": b"/", "output": b"/dev/null", "environment": [b"PATH=" + os.environb[b"PATH"]]} | options
    return connection.write("Submit", argv=[b"sh", b"-c", command], options=options, host="login1")["results"][0]["job"]


def long_row(connection, job):
    (row,) = rows(connection, [(job, None)], each=False, more=True)
    return row


def test_a_total_of_cpus_spans_unlike_hosts(idle, connection):
    job = idle.submit("xce launch --each-slot sh -c 'echo $XCE_HOST $XCE_CPUS' | sort > seen", "--total-cpus", 5)
    assert fields(idle.ended(job), "state hosts total_cpus") == ("DONE", ["a", "b"], 5)
    assert idle.lines("seen") == ["a 3"] * 3 + ["b 2"] * 2
    assert fields(long_row(connection, job), "slots tasks host_count") == ([3, 2], 5, 2)
    assert "only 5 of the job's 6 tasks" in idle.xce("submit", "--total-cpus", 6, "--", "true").stderr


def test_a_job_learns_its_alternative_and_a_reservation_runs_out(idle, connection):
    holder = idle.submit(FOREVER, "--resource", "vcs=1")
    brief = idle.submit(
        f"echo $XCE_ALTERNATIVE >> got; {FOREVER}", "--any-resource", "vcs=1,mx=1", "--resource-for", "mx=300ms"
    )
    assert idle.xce("run", "--resource", "mx=1", "--after-start", brief, "--", "echo", "next").stdout == "next\n"
    assert (idle.await_lines("got"), states(idle, holder), states(idle, brief)) == (["mx"], ["RUN"], ["RUN"])
    assert long_row(connection, brief)["resources"] == {"mx": 1}


def test_each_element_follows_its_partner(idle, gate):
    first = idle.submit(f"case $XCE_ARRAY_INDEX in 2) exit 1;; 3) {gate.wait};; esac", "--array", "1-3")
    second = idle.submit("true", "--array", "1-3", "--after-each", first)
    until(lambda: states(idle, second) == ["DONE", "EXIT", "PEND"], "two elements to be decided")
    assert f"waits for its own element of job {first} to succeed" in idle.xce("why", second).stdout
    gate.open()
    assert idle.ended(f"{second}[3]")["state"] == "DONE"


def test_a_deadline_ends_a_job_that_waits(idle):
    assert fields(idle.ended(idle.submit("true", "--hold", "--deadline", "+3s")), "state reason") == ("EXIT", "timeout")
    assert "must lie ahead" in idle.xce("submit", "--deadline", "2020-01-01T00:00", "--", "true", status=2).stderr


def test_labels_select_active_and_ended_jobs_and_change_while_one_runs(idle, connection):
    began = round(time.time() * 1000)
    ended, running = submit(connection, labels={"group": "/a/b"}, project="red"), idle.submit(FOREVER, "--label", "x=1")
    idle.ended(ended)
    idle.await_state(running, "RUN")
    idle.xce("modify", running, "--label", "group=/a/c", "--label", "x=")
    assert [fields(row, "id labels") for row in idle.json("jobs", "--label", "group=/a/*")] == [
        (running, {"group": "/a/c"})
    ]
    for wanted, found in [
        ({"labels": {"group": "/a/?"}}, [ended, running]),
        ({"labels": {"group": "/a/b"}, "project": "red", "since": began}, [ended]),
        ({"labels": {"group": "/a/b"}, "project": "blue"}, []),
        ({"labels": {"group": "/a/?"}, "since": began + 10**9}, [running]),
        ({"labels": {"group": "/a/?"}, "until": began}, []),
        ({"labels": {"group": "/a/?"}, "names": ["sh", "other"], "queues": ["normal"]}, [running]),
    ]:
        assert list(expand(connection.call("Select", ended=True, **wanted))) == found, wanted


def test_a_long_row_says_why_a_job_waits_who_stopped_it_and_for_how_long(idle, connection):
    running, failed = submit(connection, FOREVER.encode(), resources={"vcs": 1}), submit(connection, b"exit 3")
    idle.await_state(running, "RUN")
    idle.ended(failed)
    waiting = {
        "held": {"hold": True},
        "begin": {"begin": 2**42},
        "shared": {"resources": {"vcs": 1}},
        "resources": {"resources": {"slots": 9}},
        "dependency": {"after": [["done", [running, None]]]},
        "never": {"after": [["done", [failed, None]]], "stays_pending": True},
    }
    found = {waits: long_row(connection, submit(connection, **options)) for waits, options in waiting.items()}
    assert [row["waits"] for row in found.values()] == list(waiting)
    assert found["dependency"]["dependency"] == [["done", running, None]]
    assert f"cannot be met: job {failed} ended EXIT" in idle.xce("why", found["never"]["id"]).stdout

    idle.xce("suspend", running)
    row = long_row(connection, running)
    assert fields(row, "by preempted submit_host argv") == (row["user"], False, "login1", ["sh", "-c", FOREVER])
    connection.write("Control", action="cancel", jobs=[(running, None)], as_done=True)
    assert idle.ended(running)["state"] == "DONE"
    over = long_row(connection, running)
    assert over["by"] == row["user"]
    assert (
        min(over["suspended_seconds"], over["run_seconds"], long_row(connection, found["held"]["id"])["held_seconds"])
        > 0
    )


def test_refusals_and_results_name_their_cause(idle, connection):
    for options, cause, subject in [
        ({"queue": "none"}, "no_such_queue", "none"),
        ({"resources": {"lic": 1}}, "no_such_resource", "lic"),
        ({"depends": {"is": "job", "want": "done", "name": "none", "prefix": True}}, "no_such_job", "none*"),
    ]:
        with pytest.raises(XceError) as refusal:
            submit(connection, **options)
        assert (refusal.value.cause, refusal.value.subject) == (cause, subject)
    answer = connection.write("Submit", argv=[b"true"], options={"hold": True})
    assert fields(answer, "queue default_queue") == ("normal", True)
    held, ended, missing = answer["results"][0]["job"], submit(connection), []
    idle.ended(ended)
    refs = [(9999, None), (held, [(1, 1, 1)]), (ended, None), (held, None)]
    assert [row["id"] for row in rows(connection, refs, each=False, missing=missing)] == [held, ended]
    assert [job for job, _ in missing] == [9999, held]
    results = connection.write("Control", action="cancel", jobs=refs, lenient=True)["results"]
    assert [result["cause"] for result in results] == ["no_such_job", "no_such_element", "ended", None]


def test_a_condition_can_be_awaited_without_a_job(idle, connection, gate):
    job = idle.submit(f"{gate.wait}; exit 3", "--name", "awaited")

    def verdict(seconds=0, **leaf):
        return connection.call("Await", depends={"is": "job", "name": "awaited", **leaf}, seconds=seconds)

    assert verdict(60, want="started", delay=200)["met"] is True
    assert verdict(0.1, want="any")["met"] is None
    gate.open()
    assert verdict(60, want="exit", code=["==", 3])["met"] is True
    assert verdict(want="done") == {"met": False, "because": f"job {job} ended EXIT"}


def test_a_job_that_requeues_itself_runs_again_whatever_it_exits_with(idle):
    job = idle.submit("trap '' TERM; echo $XCE_ATTEMPT >> runs; [ $XCE_ATTEMPT = 2 ] || xce requeue $XCE_JOB_ID")
    assert (idle.ended(job)["state"], idle.lines("runs")) == ("DONE", ["1", "2"])
