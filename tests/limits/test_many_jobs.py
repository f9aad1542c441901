"""What must hold when a user has many jobs, or a job waits for many."""

import io
from random import Random
from unittest.mock import patch

import pytest

from tests.rejoin.harness import Cluster
from tests.state.histories import Author
from xce.controller.core import KEEP_ENDED_JOBS_MS
from xce.model import limits
from xce.model.conditions import After, AllOf, AnyOf, Known, Not, Paired
from xce.model.errors import BadInput, XceError
from xce.model.facts import Action, Entry, decode_entry, encode_entry
from xce.model.indices import IndexSet
from xce.protocol.requests import Dependency, JobRef
from xce.sim.whatif import swf
from xce.state import fan_in, jobs, snapshot, verdicts
from xce.state.apply import apply_entry
from xce.state.cluster import State


def test_a_user_at_the_limit_of_jobs_is_refused_until_some_have_gone(monkeypatch):
    monkeypatch.setattr(limits, "JOBS_PER_USER", 3)
    cluster = Cluster()
    first, *_ = (cluster.submit(array=((1, 100, 1),)) for _ in range(3))
    cluster.fail_over()
    with pytest.raises(XceError, match="limit of 3 jobs"):
        cluster.submit()
    cluster.control(Action.CANCEL, first)
    cluster.wait(2 * KEEP_ENDED_JOBS_MS / 1000)
    assert cluster.submit() == 4


def test_a_workload_of_too_many_jobs_is_refused(monkeypatch):
    def read(count):
        text = b"1 0 0 1 1 -1 -1 1 1 -1 1 1 1 1 1 1 -1 -1\n" * count
        return swf.read(io.BufferedReader(io.BytesIO(text)), "log", 1, None, None, print)

    monkeypatch.setattr(swf, "MOST_JOBS", 5)
    assert len(read(5).tasks) == 5
    with pytest.raises(BadInput, match="limit of 5 jobs"):
        read(6)


def test_the_end_of_one_of_many_parents_is_judged_alone():
    cluster = Cluster()
    parents = [cluster.submit() for _ in range(200)]
    gather = cluster.submit(after=tuple(Dependency("any", JobRef(job)) for job in parents))
    with patch.object(verdicts, "_after", wraps=verdicts._after) as judged:
        for job in parents:
            assert cluster.state.jobs[gather].waiting_on is not None
            cluster.control(Action.CANCEL, job)
    assert cluster.state.jobs[gather].waiting_on is None
    assert judged.call_count < 2 * len(parents)
    assert not cluster.state.fan_ins


class WideAuthor(Author):
    """Its dependencies are mostly on jobs that are alive, and seldom decided by one of them."""

    def condition(self, depth=2):
        if not depth or self.rarely(4):
            return super().condition(0)
        live = [job.id for job in self.state.jobs.values() if job.unended] or [1]
        return After(self.pick(*live), None, self.pick("any", "any", "any", "started"))

    def dependency(self):
        parts = [self.condition() for _ in range(self.pick(2, 3, 5))]
        if self.rarely(4):
            return AnyOf(tuple(map(Not, parts)))
        if self.rarely(3):
            parts.append(Paired(self.job_id(), "any", 0, IndexSet.of(range(3))))
        return AllOf((*parts, *[AllOf((self.condition(), self.condition()))] * self.rarely(3)))


def outcomes(state):
    """Without the reason for a verdict: of two parts that are settled at once, either may be named."""
    return [
        (
            (job.id, job.pending, job.held, job.done, job.failed, job.cancelled, job.held_since, job.alarm),
            job.waiting_on.met if isinstance(job.waiting_on, Known) else job.waiting_on,
        )
        for job in state.jobs.values()
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40, 70))
def test_the_indexes_change_no_outcome_and_miss_no_job(seed):
    plain, indexed, forgetful = State(), State(), State()
    author = WideAuthor(Random(seed), plain)
    for position in range(1, 300):
        data = encode_entry(Entry(position, position, (author.next_fact(),)))
        apply_entry(plain, decode_entry(data, "the log"))
        forgetful.fan_ins.clear()  # as a snapshot does
        with patch.object(fan_in, "FEWEST_PARTS", 1), patch.object(jobs, "UNPACKED", (0, 3, 1000)[seed % 3]):
            expected = repr(apply_entry(forgetful, decode_entry(data, "the log")))
            assert repr(apply_entry(indexed, decode_entry(data, "the log"))) == expected
        assert indexed.dependants == plain.dependants
        if position > 100:
            indexed.jobs.sort_some("ann", jobs.by_turn, 1)  # while jobs come, change and go
    assert snapshot.encode(indexed) == snapshot.encode(forgetful)
    assert outcomes(indexed) == outcomes(plain)
    assert indexed.jobs.of_each_user["ann"] == sum(job.spec.user == "ann" for job in plain.jobs.values())
    for order in jobs.by_name, jobs.by_turn:
        keys = sorted(order(job) for job in plain.jobs.values() if job.spec.user == "ann")
        assert list(indexed.jobs.in_order("ann", order, ("",), ("~",))) == keys
