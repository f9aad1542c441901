from collections import Counter
from copy import deepcopy
from random import Random
from typing import get_args
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.rejoin.harness import Cluster
from tests.state.histories import Author
from xce.model import facts
from xce.model.attempt import Finding, Standing, Status
from xce.model.conditions import Known, Timer, leaves, walk
from xce.model.facts import Entry, decode_entry, encode_entry, without_blobs
from xce.model.job import all_elements
from xce.protocol.daemons import Update
from xce.state import effects, jobs, snapshot, verdicts, views
from xce.state.apply import apply, apply_entry
from xce.state.cluster import State

LENGTH = 250
SEEDS = st.integers(0, 2**32)


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


def history(seed, state):
    """Applies a history to the state, and yields each entry with its effects."""
    author = Author(Random(seed), state)
    for position in range(1, LENGTH + 1):
        entry = Entry(position, position, (author.next_fact(),))
        yield entry, apply_entry(state, entry)


@examples(40)
@given(SEEDS, st.integers(1, LENGTH))
def test_the_live_state_a_replayed_log_and_a_snapshot_with_its_tail_are_equal(seed, cut):
    live, entries, happened = State(), [], []
    for entry, out in history(seed, live):
        entries.append(entry)
        happened.append(repr(out))
        if entry.position == cut:
            saved, for_mirror = snapshot.encode(live), snapshot.encode(live, for_mirror=True)
    log = [encode_entry(entry) for entry in entries]  # only now, so that a fact which the state went on to change shows

    with patch.object(jobs, "UNPACKED", seed % 3):  # the live state has packed nothing
        for state in State(), snapshot.decode(saved, "the snapshot"):
            start = state.position
            assert [repr(apply_entry(state, decode_entry(data, "the log"))) for data in log[start:]] == happened[start:]
            assert views.queues(state, 0) == views.queues(live, 0)
            assert snapshot.encode(state) == snapshot.encode(live)
            assert state == live

    mirror = snapshot.decode(for_mirror, "the feed")
    for data in log[cut:]:
        apply_entry(mirror, without_blobs(decode_entry(data, "the feed")))
    assert not mirror.blobs
    assert snapshot.encode(mirror) == snapshot.encode(live, for_mirror=True)


@examples(40)
@given(SEEDS)
def test_a_repeated_fact_changes_nothing(seed):
    state = State()
    for entry, first in history(seed, state):
        (fact,) = entry.facts
        before = snapshot.encode(state), deepcopy((state.host_used, state.shared_used))
        again = apply(state, fact)
        assert (snapshot.encode(state), (state.host_used, state.shared_used)) == before, fact
        assert not [each for each in again if isinstance(each, effects.Dispatched | effects.AttemptEnded)]
        if isinstance(fact, facts.Requested):
            assert again == [each for each in first if isinstance(each, effects.Answered)]


@examples(60)
@given(SEEDS)
def test_the_books_equal_the_sum_over_runs_and_no_dispatch_overbooks(seed):
    state = State()
    for _, out in history(seed, state):
        hosts, shared = {name: Counter() for name in state.hosts}, Counter()
        for run in state.runs.values():
            freed = Counter(dict.fromkeys(("slots", *run.preemption.releasable) if run.yielded else (), 99))
            reserved = run.waning.left_of(run.allocation) if run.waning else run.allocation
            for share in (share for share in reserved.shares if share.host in run.hosts):
                hosts[share.host] += Counter(share.amounts) - freed
            if run.standing is not Standing.GIVEN_UP:
                shared += Counter(reserved.shared) - freed
        assert (state.host_used, state.shared_used) == (hosts, shared)

        # Of what was asked for: a smaller host or an adoption may have taken something else past its capacity.
        for run in (each.run for each in out if isinstance(each, effects.Dispatched)):
            assert all(shared[name] <= state.config.shared_resources[name] for name in run.allocation.shared)
            for share in run.allocation.shares:
                host = state.hosts[share.host]
                assert not host.flags
                assert all(hosts[host.name][name] <= host.info.capacity[name] for name in share.amounts)


@examples(60)
@given(SEEDS)
def test_each_element_is_in_exactly_one_set_and_a_cancelled_one_stays_so(seed):
    state, cancelled = State(), {}
    for _ in history(seed, state):
        for job in state.jobs.values():
            members = [*job.pending, *job.held, *job.running, *job.done, *job.failed, *job.cancelled]
            # A job from before a restore has only the elements that hosts have told of.
            assert sorted(members) == (
                sorted(set(members)) if job.id in state.skipped_jobs else [*all_elements(job.spec)]
            )
            assert (job.id in state.ended_jobs) == (job.ended_at is not None) == (not job.unended)
            assert cancelled.get(job.id, set()) <= set(job.cancelled)
            cancelled[job.id] = set(job.cancelled)
        current = {attempt for attempt, run in state.runs.items() if run.standing is Standing.CURRENT}
        assert current == {attempt for job in state.jobs.values() for attempt in job.running.values()}


@examples(60)
@given(SEEDS)
def test_no_job_waits_for_what_can_never_happen(seed):
    state = State()
    for _ in history(seed, state):
        for job in (job for job in state.jobs.values() if job.pending or job.held):
            if not job.spec.stays_pending:
                assert not isinstance(job.waiting_on, Known)
                assert not job.failed_by_partners & (job.pending | job.held)
            if job.waiting_on is not None:  # no news was missed, and the clock's is on its way
                timers = [leaf.at for leaf in walk(job.waiting_on) if isinstance(leaf, Timer)]
                assert not timers or 0 < job.alarm <= min(timers)
                assert verdicts.left_of(state, job.waiting_on, state.jobs.__getitem__, 0, job) == job.waiting_on
            if job.id not in state.skipped_jobs:  # a restore may have lost its queue and its command
                assert job.spec.queue in state.config.queues
                assert state.blobs_of(job).keys() == set(job.spec.hashes)
            for leaf in leaves(job.waiting_on):
                parent = state.jobs[leaf.job]
                assert parent.unended
                assert getattr(leaf, "index", None) in (None, *parent.pending, *parent.held, *parent.running)


def test_an_attempt_that_a_host_claims_to_run_already_is_not_dispatched_again():
    cluster = Cluster()
    host = cluster.add_host()
    decision = cluster.decide(cluster.submit(), host)
    host.say(Update((Finding(decision.attempt, Status.RUNNING, extra=True, allocation=decision.allocation),)))
    cluster.propose(decision)
    assert cluster.declined() == [decision.attempt]
    assert cluster.in_use(host) == {"slots": 1}


def test_the_histories_reach_deep_states():
    seen = Counter()
    for seed in range(40):
        state, gone = State(), set()
        for entry, out in history(seed, state):
            seen[type(entry.facts[0])] += 1
            seen.update(each.event for each in out if isinstance(each, effects.JobEvent))
            seen.update(each.why.split()[-2] for each in out if isinstance(each, effects.Declined))
            seen.update(run.standing for run in state.runs.values())
            seen.update(dropped.reason for job in state.jobs.values() for dropped in job.dropped)
            seen["third attempt"] += any(attempt.number >= 3 for attempt in state.runs)
            seen["recalled"] += bool(gone & state.jobs.keys())
            seen["from before a restore"] += any(number in state.skipped_jobs for number in state.jobs)
            gone = set(range(1, state.next_job)) - state.jobs.keys() - set(state.skipped_jobs)
    events = "ready started requeued adopted stale released suspended cancelling modified unknown dependency"
    events += " preempting resumed stuck timeout"
    shortages = "slots", "mem", "is"  # the last is a licence's
    wanted = *get_args(facts.Fact), *Standing, *events.split(), *shortages
    assert [each for each in (*wanted, "third attempt", "recalled", "from before a restore") if seen[each] < 5] == []
