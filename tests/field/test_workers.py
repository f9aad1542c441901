"""Cases 7 to 11: hosts that are cut off, restarted or impersonated, and orders that cross."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from tests.api.tools import Api, start_server, token
from tests.compat.tools import run, turn_on
from tests.faults.site import (
    await_death,
    await_log,
    await_spooled_end,
    end,
    freeze,
    keeper_pid,
    note_of,
    outcome,
    seconds_of,
    spooled,
    thaw,
)
from tests.harness import kill, until
from tests.rejoin.harness import LICENSED, SILENCE
from tests.rejoin.harness import Cluster as Cores
from xce.model.attempt import Finding, Status
from xce.model.facts import Action
from xce.model.job import JobState
from xce.protocol.daemons import Acknowledge, Signal, Steer, Update
from xce.worker.keeper import procs
from xce.worker.keeper.notes import Stage

LICENCE = "--resource", "licence=1"
RECORD_A_RUN = "echo $XCE_JOB_ID >> runs"
# Only while no worker is in contact, so that a slow machine cannot make one look silent.
IMPATIENT = "heartbeat_interval: 50ms\ninactive_heartbeat_count: 2\n"
ROUNDING = 0.005
MANUAL = Path(__file__).parents[2] / "docs" / "failures.md"


def await_charges(cluster, expected):
    until(lambda: cluster.charged() == expected, f"the books to show {expected}")


@pytest.mark.slow
def test_07_after_a_brief_partition_jobs_that_were_unknown_get_their_true_outcomes(cluster, site, proxy):
    cluster.start_worker("w1", "--controller", proxy.address)
    api, latches = Api(start_server(cluster).url, token(cluster)), [cluster.latch(), cluster.latch()]
    turn_on(cluster)
    jobs = [cluster.submit(f"{RECORD_A_RUN}; {latch.wait}; exit {7 + n}", *LICENCE) for n, latch in enumerate(latches)]
    for job in jobs:
        cluster.await_state(job, "RUN")

    proxy.go_silent()
    cluster.start_worker("w2")
    latches[0].open()
    await_spooled_end(cluster, jobs[0])
    for job in jobs:
        cluster.await_state(job, "UNKNOWN")
    assert [row["state"] for row in api.all()] == ["UNKNOWN"] * 2
    # Workflow tools take these dialects' words for "unknown" as the end of a job.
    assert run(cluster, "bjobs", "-noheader", "-o", "stat").stdout.split() == ["RUN"] * 2
    assert run(cluster, "squeue", "-h", "-o", "%T").stdout.split() == ["RUNNING"] * 2
    assert cluster.charged() == {"w1": 2, "licence": 2}

    proxy.heal()
    assert outcome(cluster.ended(jobs[0])) == ("EXIT", "failed", 7, 1)
    cluster.await_state(jobs[1], "RUN")
    latches[1].open()
    assert outcome(cluster.ended(jobs[1])) == ("EXIT", "failed", 8, 1)
    assert sorted(map(int, cluster.lines("runs"))) == jobs
    assert not cluster.charged()


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [False, True], ids=["cut off", "frozen"])
def test_07_in_a_long_absence_only_rerunnable_jobs_move_and_their_old_attempts_are_void(cluster, site, proxy, frozen):
    worker = cluster.start_worker("w1", "--controller", proxy.address)
    in_the_partition, at_last = cluster.latch(), cluster.latch()
    record = "echo $XCE_HOSTS >> runs$XCE_JOB_ID"
    overlapping = cluster.submit(f"{record}; {at_last.wait}", *LICENCE)
    failing = cluster.submit(f"{record}; [ $XCE_HOSTS = w2 ] || {{ {in_the_partition.wait}; exit 5; }}; {at_last.wait}")
    only_once = cluster.submit(f"{record}; {in_the_partition.wait}; exit 9", "--no-rerun", *LICENCE)
    for job in (overlapping, failing, only_once):
        cluster.await_state(job, "RUN")
    superseded = note_of(cluster, overlapping)[1].main

    freeze(worker.pid) if frozen else proxy.go_silent()
    site.configure(IMPATIENT + "lost_after: 200ms\n")
    cluster.await_state(overlapping, "PEND")
    site.configure()
    assert cluster.host("w1")["status"] == ["UNAVAIL"]
    assert cluster.charged() == {"w1": 3, "licence": 1}
    cluster.start_worker("w2")
    assert [cluster.await_lines(f"runs{job}", 2) for job in (overlapping, failing)] == [["w1", "w2"]] * 2
    assert cluster.job(only_once)["state"] == "UNKNOWN"
    in_the_partition.open()
    until(lambda: len(spooled(cluster).unacknowledged) == 2, "two attempts to end")
    assert procs.is_alive(superseded)
    assert "two attempts of a rerunnable job can overlap" in " ".join(MANUAL.read_text().split())

    thaw(worker.pid) if frozen else proxy.heal()
    await_death(superseded)
    assert outcome(cluster.ended(only_once)) == ("EXIT", "failed", 9, 1)
    await_charges(cluster, {"w2": 2, "licence": 1})
    at_last.open()
    for job in (overlapping, failing):
        row = cluster.ended(job)
        assert (outcome(row), row["hosts"]) == (("DONE", None, 0, 2), ["w2"])
        assert "its outcome is ignored" in cluster.story(job)
    assert cluster.lines(f"runs{only_once}") == ["w1"]
    assert not cluster.charged()


@pytest.mark.slow
@pytest.mark.parametrize("victims", ["worker", "worker and keeper", "worker, keeper and launchers"])
def test_08_a_restarted_worker_tells_the_truth_and_starts_nothing_again(cluster, site, victims):
    worker, in_the_gap, later = cluster.start_worker(), cluster.latch(), cluster.latch()
    works = "exit 6", f"{in_the_gap.wait}; exit 7", f"{later.wait}; exit 8"
    finished, ending, going_on = jobs = [cluster.submit(f"{RECORD_A_RUN}; {work}") for work in works]
    final = {finished: cluster.ended(finished)}
    notes, keeper = [note_of(cluster, job)[1] for job in (ending, going_on)], keeper_pid(cluster)

    end(worker)
    if "keeper" in victims:
        kill(keeper)
    if "launchers" in victims:
        for note in notes:
            kill(note.launcher[0])
    in_the_gap.open()
    await_death(notes[0].main)
    if victims == "worker":
        await_spooled_end(cluster, ending)
    elif victims == "worker and keeper":
        note_of(cluster, ending, Stage.OVER)
    ended_by = time.time()
    worker = cluster.start_worker()

    def expected(code):
        return ("EXIT", "lost", None, 1) if "launchers" in victims else ("EXIT", "failed", code, 1)

    final[ending] = cluster.ended(ending)
    assert "launchers" in victims or seconds_of(final[ending]["finished_at"]) <= ended_by + ROUNDING
    cluster.await_state(going_on, "RUN")
    assert procs.is_alive(notes[1].main)
    later.open()
    final[going_on] = cluster.ended(going_on)
    assert list(map(outcome, final.values())) == [("EXIT", "failed", 6, 1), expected(7), expected(8)]

    end(worker)
    site.start_controller(site.kill_primary())
    cluster.start_worker()
    cluster.await_host("w1")
    assert cluster.json("jobs", "--all") == list(final.values())
    assert sorted(map(int, cluster.lines("runs"))) == jobs
    assert not cluster.charged()


# Case 9 runs on the cores, since a real connection keeps its messages in order.


def test_09_late_messages_about_one_attempt_leave_the_next_alone():
    cores = Cores()
    host = cores.add_host()
    first = cores.start(host, **LICENSED)
    cores.control(Action.REQUEUE, first.job)
    host.finish(first, signal=signal.SIGTERM)
    (kill_order,), (acknowledgement,), reports = host.down.of(Steer), host.down.of(Acknowledge), host.up.of(Update)
    second = cores.dispatch(first.job, host)
    cores.wait(1)
    story, kills = cores.story(first.job), list(host.kills)

    for message in *reports, Update((Finding(first, Status.FINISHED_OK, 1, 2, 0),)):
        host.say(message)
    for message in kill_order, Signal(first, signal.SIGKILL), acknowledgement:
        host.down.put(message)
    cores.wait(60)  # past any grace

    assert (kill_order.stop, host.kills, cores.story(first.job)) == (True, kills, story)
    assert (cores.current(first), cores.state_of(second)) == (second, JobState.RUN)
    assert cores.in_use(host) == {"slots": 1, "licence": 1}
    host.finish(second, 7)
    assert [(each.attempt, each.exit_code) for each in cores.outcomes()] == [(first, None), (second, 7)]
    assert (host.started, cores.in_use(host)) == ([first, second], {})


def test_09_late_messages_from_a_workers_earlier_incarnation_count_for_nothing():
    cores = Cores()
    host = cores.add_host()
    attempt, earlier = cores.start(host), host.peer
    host.restart_worker()
    host.connect()
    story = cores.story(attempt.job)

    cores.controller.receive(earlier, Update((Finding(attempt, Status.UNRECOGNIZED),)))
    cores.controller.closed(earlier)
    cores.settle()
    assert (cores.story(attempt.job), cores.state_of(attempt), cores.flags(host)) == (story, JobState.RUN, [])


class Cancelling:
    """Jobs that would be retried, beside job 1, whose slot and licence would show anything that was freed twice."""

    def __init__(self, cluster, site, proxy):
        self._cluster, self._site, self._proxy = cluster, site, proxy
        site.configure("kill_grace: 200ms\n")
        self.start_worker()
        cluster.await_state(cluster.submit(cluster.latch().wait, *LICENCE), "RUN")

    def start_worker(self):
        self.worker = self._cluster.start_worker("w1", "--controller", self._proxy.address, slots=8)

    def dispatch(self, *options):
        work = f"trap '' TERM; {RECORD_A_RUN}; {self._cluster.latch().wait}"
        job = self._cluster.submit(work, "--retries", 3, *LICENCE, *options)
        until(lambda: self._cluster.job(job)["hosts"], "the dispatch")
        return job

    def crash_the_controller(self):
        self._site.start_controller(self._site.kill_primary())

    def check(self, *jobs):
        cluster = self._cluster
        assert [outcome(cluster.ended(job)) for job in jobs] == [("EXIT", "cancelled", None, 1)] * len(jobs)
        await_charges(cluster, {"w1": 1, "licence": 1})
        marks = [f"XCE_JOB_ID={job}\0".encode() for job in jobs]
        assert not [pid for pid, variables in cluster.processes().items() if any(mark in variables for mark in marks)]
        assert [attempt.job for attempt in spooled(cluster).running] == [1]
        cluster.xce("run", "--", "true")  # the scheduler has had its chance
        for job in jobs:
            events = [event["event"] for event in cluster.json("story", job)]
            assert [events.count(each) for each in ("dispatched", "ended", "requeued")] == [1, 1, 0]
        assert cluster.charged() == {"w1": 1, "licence": 1}


@pytest.fixture
def cancelling(cluster, site, proxy):
    return Cancelling(cluster, site, proxy)


@pytest.mark.slow
def test_10_a_cancel_holds_before_the_start_order_arrives_and_during_the_launch(cluster, site, proxy, cancelling):
    freeze(cancelling.worker.pid)
    delayed = cancelling.dispatch()
    assert "Host w1 has yet to act" in cluster.xce("cancel", delayed).stdout
    thaw(cancelling.worker.pid)
    cancelling.check(delayed)

    proxy.go_silent()
    never_sent = cancelling.dispatch()
    assert "Host w1 has yet to act" in cluster.xce("cancel", never_sent).stdout
    cancelling.crash_the_controller()
    proxy.heal()
    cancelling.check(never_sent)

    os.mkfifo(cluster.work / "nobody-reads")
    opening_its_output = cancelling.dispatch("--output", "nobody-reads")
    note_of(cluster, opening_its_output, Stage.ASSIGNED)
    cluster.xce("cancel", opening_its_output)
    cancelling.check(opening_its_output)

    (prolog := cluster.work / "prolog").write_text(f"#!/bin/sh\necho >> {cluster.work}/prologs\nexec sleep 1000\n")
    prolog.chmod(0o755)
    site.configure(f"kill_grace: 200ms\nprolog: {prolog}\n")
    in_its_prolog = cancelling.dispatch()
    cluster.await_lines("prologs")
    cluster.xce("cancel", in_its_prolog)
    site.configure()
    cancelling.check(in_its_prolog)
    assert set(cluster.lines("runs")) <= {str(delayed)}


@pytest.mark.slow
def test_10_a_cancel_waits_for_a_worker_that_is_down_and_every_dialect_says_so(cluster, cancelling):
    api = Api(start_server(cluster).url, token(cluster))
    turn_on(cluster)
    jobs = [cancelling.dispatch() for _ in range(4)]
    cluster.await_lines("runs", len(jobs))
    processes = [note_of(cluster, job)[1].main for job in jobs]
    end(cancelling.worker)
    until(lambda: cluster.host("w1")["status"], "the host to be missed")

    pending = "Host w1 has yet to act: out of contact"
    assert pending in cluster.xce("cancel", jobs[0]).stdout
    assert pending in run(cluster, "bkill", jobs[1]).stderr
    assert pending in run(cluster, "scancel", jobs[2]).stderr
    assert api.post(f"/jobs/{jobs[3]}/cancel")["waiting_for"] == ["w1"]
    cancelling.crash_the_controller()
    assert [cluster.job(job)["detail"] for job in jobs] == ["being cancelled"] * len(jobs)
    assert all(map(procs.is_alive, processes))
    assert cluster.charged() == {"w1": 5, "licence": 5}

    cancelling.start_worker()
    cancelling.check(*jobs)
    assert not any(map(procs.is_alive, processes))


@pytest.mark.parametrize("fate", ["given up", "rebooted", "lost its spool"])
def test_10_a_cancelled_job_is_not_requeued_whatever_becomes_of_its_host(fate):
    """On the cores, where a host can reboot."""
    cores = Cores()
    host, other = cores.add_host("a"), cores.add_host("b")
    attempt = cores.start(host, retries=3, **LICENSED)
    cores.add_scheduler()
    host.disconnect()
    cores.control(Action.CANCEL, attempt.job)
    cores.wait(SILENCE + 1)
    {"given up": lambda: cores.lose(host), "rebooted": host.reboot, "lost its spool": host.lose_spool}[fate]()
    host.connect()
    if fate == "given up":
        assert host.was_told_to_stop(attempt)
        host.finish(attempt, signal=signal.SIGTERM)
    assert [each.reason for each in cores.outcomes()] == ["cancelled"]
    assert (cores.state_of(attempt), cores.in_use(host)) == (JobState.EXIT, {})
    assert (host.started, other.started) == ([attempt], [])


@pytest.mark.slow
def test_11_a_second_worker_of_one_name_is_refused_and_a_true_restart_is_not(cluster, site, proxy, tmp_path):
    first, latch = cluster.start_worker("w1", "--controller", proxy.address), cluster.latch()
    job = cluster.submit(f"{RECORD_A_RUN}; {latch.wait}; exit 5")
    process, primary = note_of(cluster, job)[1].main, site.primary

    def refusal(home):
        return cluster.xce("worker", "--name", "w1", env={"XCE_HOME": str(home)}, status=1).stderr

    def has_a_process(home):
        return any(f"XCE_HOME={home}\0".encode() in variables for variables in cluster.processes().values())

    assert "A worker called w1 already runs in" in refusal(cluster.home)
    for name, left_out in {"fresh": ["workers"], "copied": []}.items():
        ignored = shutil.ignore_patterns("*.sock", "*.new", "state", "recording", *left_out)
        home = shutil.copytree(cluster.home, tmp_path / name, ignore=ignored)
        assert "another worker is already called w1; give this one another --name" in refusal(home)
        until(lambda home=home: not has_a_process(home), "its keeper to leave")
    assert first.log.read_text().count("joined") == 1
    assert cluster.daemon("worker")["pid"] == first.pid

    site.configure("inactive_heartbeat_count: 10000\n")  # so the old connection would linger for ever
    proxy.go_silent()
    end(first)
    assert cluster.host("w1")["status"] == []
    restarted = cluster.start_worker("w1")
    await_log(primary, "worker w1: the worker has connected again")
    assert "refused" not in restarted.log.read_text()
    assert procs.is_alive(process)
    latch.open()
    assert outcome(cluster.ended(job)) == ("EXIT", "failed", 5, 1)
    assert cluster.lines("runs") == [str(job)]
