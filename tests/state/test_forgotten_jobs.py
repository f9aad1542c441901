"""Requests that name jobs which have left memory, or which change between the check and the commit."""

import asyncio

import pytest

from tests.rejoin.harness import Cluster
from xce.controller import checks
from xce.controller.core import KEEP_ENDED_JOBS_MS
from xce.model.attempt import Reason
from xce.model.errors import BadInput
from xce.model.facts import Action
from xce.model.job import JobState
from xce.protocol.requests import Control, Dependency, JobRef, Modify, Options, Select, Submit
from xce.store.history import History


@pytest.fixture
def cluster():
    """Job 1 is DONE, job 2 is EXIT, and of array 3 only the first element is DONE."""
    made = Cluster()
    host = made.add_host()
    host.finish(made.start(host), 0)
    host.finish(made.start(host), 1)
    for code, attempt in enumerate(made.start_array(host, 2)):
        host.finish(attempt, code)
    return made


def purge(cluster):
    cluster.wait(2 * KEEP_ENDED_JOBS_MS / 1000)
    assert not cluster.state.jobs


def check(cluster, request, folder):
    """As the controller does it: the jobs that are not in memory come from the history."""

    async def recall():
        history = History(str(folder / "history.db"))
        history.add(cluster.state, cluster.effects)
        missing = [number for number in checks.jobs_named(request) if number not in cluster.state.jobs]
        found = await history.jobs(missing, with_blobs=checks.needs_blobs(request))
        await history.close()
        return found

    return checks.check(checks.Records(cluster.state, *asyncio.run(recall())), checks.Caller("ann", 1000), request)


def commit(cluster, fact):
    cluster.controller.request(fact)
    cluster.settle()
    return cluster.state.jobs[cluster.state.answers.get(fact.key).results[0].job]


def dependant(want, job, index=None):
    on = JobRef(job, index and ((index, index, 1),))
    return Submit("dependant", Options(after=(Dependency(want, on),)), argv=(b"work",))


@pytest.mark.parametrize("purged", ["never", "before the check", "before the commit"])
@pytest.mark.parametrize(
    ("dependency", "met"),
    [
        (("done", 1), True),
        (("exit", 1), False),
        (("done", 2), False),
        (("exit", 2), True),
        (("any", 2), True),
        (("done", 3), False),
        (("done", 3, 1), True),
        (("exit", 3, 2), True),
    ],
)
def test_purging_never_changes_a_verdict(cluster, tmp_path, purged, dependency, met):
    if purged == "before the check":
        purge(cluster)
    fact = check(cluster, dependant(*dependency), tmp_path)
    if purged == "before the commit":
        purge(cluster)
    job = commit(cluster, fact)
    assert (bool(job.pending), job.waiting_on is None) == (met, met)
    assert [dropped.reason for dropped in job.dropped] == ([] if met else [Reason.DEPENDENCY])


def test_an_id_that_was_never_issued_is_not_taken_for_a_purged_one(cluster, tmp_path):
    purge(cluster)
    with pytest.raises(BadInput, match="There is no job 4"):
        check(cluster, dependant("any", 4), tmp_path)


def test_the_history_selects_by_time_label_and_name(cluster, tmp_path):
    before = cluster.wall
    cluster.wait(10)
    job = cluster.submit(name="a[1]*", project="red", labels={"a.b": "x[1]"})
    cluster.control(Action.CANCEL, job)
    selections = [
        (Select(), [1, 2, 3, job]),
        (Select(since=before + 1), [job]),
        (Select(until=before + 1, states=(JobState.DONE,)), [1, 3]),
        (Select(labels={"a.b": "x[?]"}, project="red", names=("a[1]*", "b"), users=("alice",)), [job]),
        (Select(labels={"a.b": "y"}), []),
        (Select(queues=("other",)), []),
    ]
    names = [("alice", "a[1]*", False, 0), ("alice", "a[", True, 0), ("alice", "a[", False, 0), ("bo", "a", True, 0)]

    async def ask():
        history = History(str(tmp_path / "history.db"))
        history.add(cluster.state, cluster.effects)
        selected = [sorted(await history.select(wanted)) for wanted, _ in selections]
        named = [await history.named(user, [(name, prefix)], since) for user, name, prefix, since in names]
        too_old = await history.named("alice", [("a", True)], cluster.wall + 1)
        await history.close()
        return selected, named, too_old

    assert asyncio.run(ask()) == ([found for _, found in selections], [[job], [job], [], []], [])


def test_a_purged_array_is_requeued_with_its_command(cluster, tmp_path):
    blobs = dict(cluster.state.blobs)
    purge(cluster)
    assert not cluster.state.blobs
    job = commit(cluster, check(cluster, Control("again", Action.REQUEUE_FAILED, (JobRef(3),)), tmp_path))
    assert (list(job.done), list(job.pending), job.next_attempt(2, 1).number) == ([1], [2], 2)
    assert cluster.state.blobs == blobs


def test_a_dependency_on_an_element_that_is_removed_before_the_commit_fails(cluster, tmp_path):
    array = cluster.submit(array=((1, 9, 1),))
    fact = check(cluster, dependant("any", array, 9), tmp_path)
    cluster.ask(Modify, (JobRef(array),), Options(array=((1, 3, 1),)))
    (dropped,) = commit(cluster, fact).dropped
    assert (dropped.reason, dropped.detail) == (Reason.DEPENDENCY, f"there is no element {array}[9]")
