"""PEND decisions: what the scheduler says of a job that waits, and how seldom."""

from tests.replay.rig import GIB, START, dispatches, spec
from xce.model import facts
from xce.model.conditions import After
from xce.protocol.daemons import CaughtUp, Decisions, SnapshotPart
from xce.scheduler import core
from xce.scheduler.allocator import Allocator
from xce.scheduler.decisions import (
    ArrayCap,
    Backlog,
    Dependency,
    HostsShort,
    NoOpenHost,
    NotBefore,
    Pend,
    QueuePaused,
    SharedShort,
    Shortage,
)
from xce.scheduler.pending import Pending
from xce.scheduler.subscriber import Subscriber
from xce.scheduler.waiting import Waiting
from xce.state import snapshot


def obstacles(decisions):
    return {each.job: each.obstacle for each in decisions if isinstance(each, Pend)}


def test_every_job_that_starts_to_wait_is_told_once(live):
    cluster = live({"h1": 1})
    cluster.submit(count=4)
    first = cluster.round()
    assert obstacles(first) == dict.fromkeys((2, 3, 4), HostsShort(1, "h1", (Shortage("slots", 1, 1, 1),)))
    cluster.confirm(first)
    assert cluster.round() == []
    cluster.finish(*dispatches(first))
    assert [each.attempt.job for each in cluster.round()] == [2]


def test_a_new_obstacle_is_told(live):
    cluster = live({"h1": 2}, shared_resources={"vcs": 1})
    cluster.submit(shared={"vcs": 1})
    cluster.submit(mem=6 * GIB)
    cluster.confirm(running := cluster.round())
    job = cluster.submit(shared={"vcs": 1}, mem=4 * GIB)
    assert obstacles(cluster.round()) == {job: SharedShort((Shortage("vcs", 1, 1, 1),))}
    cluster.finish(running[0])
    assert obstacles(cluster.round()) == {job: HostsShort(1, "h1", (Shortage("mem", 4 * GIB, 6 * GIB, 8 * GIB),))}


def test_the_front_is_looked_at_ten_times_a_second_at_most_and_no_change_is_missed(live):
    cluster = live({"h1": 1})
    job = cluster.submit(slots=2)
    cluster.round()
    cluster.request(facts.QueueControlled, "pause", "normal")
    cluster.now -= 990
    assert cluster.round() == []
    assert cluster.scheduler.next_alarm == cluster.now + 90
    cluster.now -= 910
    assert obstacles(cluster.round()) == {job: QueuePaused("normal")}
    assert cluster.scheduler.next_alarm is None


def test_numbers_that_move_while_the_obstacle_stands_are_not_told(live):
    cluster = live({"h1": 4})
    cluster.submit(mem=5 * GIB)
    cluster.confirm(running := cluster.round())
    cluster.submit(mem=4 * GIB)
    assert obstacles(cluster.round())
    cluster.measure(running[0].attempt, mem=7 * GIB)
    assert cluster.round() == []


def test_a_job_that_joins_the_wait_is_told_the_numbers_of_its_own_round(live):
    cluster = live({"h1": 4})
    cluster.submit(mem=5 * GIB)
    cluster.submit(mem=4 * GIB)
    cluster.confirm(running := cluster.round())
    cluster.measure(running[0].attempt, mem=7 * GIB)
    job = cluster.submit(mem=4 * GIB)
    assert obstacles(cluster.round()) == {job: HostsShort(1, "h1", (Shortage("mem", 4 * GIB, 7 * GIB, 8 * GIB),))}


def test_the_host_that_comes_nearest_is_named(live):
    cluster = live({"a-tiny": 2, "b-full": 8, "c-nearly": 4})
    cluster.submit(slots=8)
    cluster.submit(slots=3)
    job = cluster.submit(slots=4)
    assert obstacles(cluster.round()) == {job: HostsShort(3, "c-nearly", (Shortage("slots", 4, 3, 4),))}


def test_a_modified_job_is_told_afresh(live):
    cluster = live({"h1": 1})
    job = cluster.submit(slots=2)
    cluster.round()
    cluster.request(facts.Modified, (facts.Change(job, 0, spec(slots=3)),))
    assert cluster.round() == [Pend(job, 1, HostsShort(1, "h1", (Shortage("slots", 3, 0, 1),)))]


def test_obstacles_other_than_capacity(live):
    cluster = live({})
    first = cluster.submit(array=((1, 5, 1),), max_running=2)
    after = cluster.submit(after=After(first, None, "done"))
    later = cluster.submit(begin=START + 60_000)
    cluster.submit(held=True)
    assert obstacles(cluster.round()) == {
        first: NoOpenHost(0),
        after: Dependency(first, 1),
        later: NotBefore(START + 60_000),
    }
    cluster.request(facts.QueueControlled, "pause", "normal")
    cluster.join("h1", 8)
    assert cluster.round() == [Pend(first, 0, QueuePaused("normal"))]
    cluster.request(facts.QueueControlled, "resume", "normal")
    assert obstacles(cluster.round()) == {first: ArrayCap(2)}


def test_a_job_whose_time_has_come_is_told_what_else_it_lacks(live):
    cluster = live({"h1": 1})
    cluster.submit(count=2)
    job = cluster.submit(begin=START + 2000)
    cluster.round()
    assert obstacles(cluster.round()) == {job: HostsShort(1, "h1", (Shortage("slots", 1, 1, 1),))}


def test_too_many_unanswered_decisions_are_an_obstacle(live, monkeypatch):
    monkeypatch.setattr(core, "UNCONFIRMED_AT_ONCE", 2)
    cluster = live({"h1": 8})
    cluster.submit(count=3)
    assert obstacles(cluster.round()) == {3: Backlog(2)}


def test_a_round_does_no_work_for_jobs_that_only_go_on_waiting(live, monkeypatch):
    def work_in_a_round(queued):
        cluster = live({"h1": 1})
        cluster.submit(count=queued)
        cluster.confirm(first := cluster.round())
        cluster.round()
        cluster.finish(*dispatches(first))
        calls = []
        with monkeypatch.context() as patch:
            for owner, name in ((Allocator, "share"), (Pending, "waits"), (Waiting, "_last_said")):
                real = getattr(owner, name)
                patch.setattr(owner, name, lambda *args, real=real: calls.append(1) or real(*args))
            assert len(cluster.round()) == 1
        return len(calls)

    assert work_in_a_round(2000) == work_in_a_round(5)


def test_only_dispatches_go_to_the_controller(live):
    cluster = live({"h1": 1})
    cluster.submit(count=2)
    cluster.round()
    subscriber = Subscriber()
    subscriber.receive(SnapshotPart(snapshot.encode(cluster.scheduler.state), last=True))
    subscriber.receive(CaughtUp())
    (sent,) = (message for message in subscriber.step(START, 0) if isinstance(message, Decisions))
    assert [type(each) for each in sent.decisions] == [facts.Dispatch]
    assert list(subscriber.scheduler.waiting.said) == [2]
