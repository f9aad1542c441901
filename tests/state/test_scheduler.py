"""The scheduler's core, between a real controller core and real worker cores."""

from tests.rejoin.harness import Cluster
from xce.model import facts
from xce.model.facts import Dispatch, Entry
from xce.model.host import HostInfo
from xce.model.spec import JobSpec
from xce.protocol.daemons import CaughtUp, Decisions, SnapshotPart
from xce.scheduler.subscriber import RESEND_AFTER, Subscriber
from xce.state import snapshot
from xce.state.cluster import State

MIB = 1 << 20


def test_the_books_charge_the_larger_of_reserved_and_used():
    cluster = Cluster()
    host, scheduler = cluster.add_host(), cluster.add_scheduler()

    def use(attempt, memory):
        host.measure(attempt, memory * MIB)
        cluster.wait(2)
        return scheduler.books.hosts[host.name]["mem"] // MIB

    cluster.submit(resources={"mem": 300 * MIB})
    assert use(host.started[0], 10) == 300
    host.finish(host.started[0])
    cluster.submit()
    assert use(host.started[1], 900) == 900

    waiting = cluster.submit(resources={"mem": 300 * MIB})
    assert cluster.state.jobs[waiting].pending
    assert use(host.started[1], 100) == 100 + 300
    assert cluster.state.jobs[waiting].running
    for attempt in host.started[1:]:
        host.finish(attempt)
    assert scheduler.books.hosts == {}


class Feed:
    """A scheduler with one slot to give and two jobs to give it to."""

    def __init__(self):
        self.subscriber, self._position, self._now = Subscriber(), 0, 0
        self.subscriber.receive(SnapshotPart(snapshot.encode(State()), True))
        self.subscriber.receive(CaughtUp())
        spec = JobSpec("work", "ann", 1000, "normal", {"slots": 1}, "command", "environment")
        self.commit(facts.HostJoined("h", (1, 1), HostInfo({"slots": 1}, "boot", "spool"), False))
        self.commit(facts.Submitted("one", "ann", spec), facts.Submitted("two", "ann", spec))

    def commit(self, *committed):
        self._position += 1
        self.subscriber.receive(Entry(self._position, 0, committed))

    def decisions(self, after=0):
        self._now += after
        messages = self.subscriber.step(0, self._now)
        return [each for message in messages if isinstance(message, Decisions) for each in message.decisions]


def test_a_decision_is_resent_until_it_is_answered_and_holds_its_slot_meanwhile():
    feed = Feed()
    (decision,) = feed.decisions()
    assert isinstance(decision, Dispatch) and decision.attempt.job == 1
    assert feed.decisions(RESEND_AFTER / 2) == []
    assert [feed.decisions(RESEND_AFTER) for _ in range(3)] == [[decision]] * 3

    feed.subscriber.disconnected()
    feed.subscriber.connected()
    assert feed.decisions(RESEND_AFTER) == []
    feed.subscriber.receive(CaughtUp())
    assert feed.decisions() == [decision]

    feed.commit(decision, decision)
    assert [feed.decisions(RESEND_AFTER) for _ in range(3)] == [[]] * 3
    assert feed.subscriber.scheduler.books.hosts == {"h": {"slots": 1}}


def test_a_refused_decision_is_undone_and_its_slot_goes_to_the_next_job():
    feed = Feed()
    (refused,) = feed.decisions()
    feed.commit(facts.Controlled("hold", "ann", facts.Action.HOLD, (facts.Target(1),)), refused)
    assert [decision.attempt.job for decision in feed.decisions(RESEND_AFTER)] == [2]
