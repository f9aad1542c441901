"""Dependencies as expressions, deadlines and reruns, through the controller's core, a scheduler and a keeper's core."""

import msgspec
import pytest

from tests.rejoin.harness import Cluster
from xce.controller import checks
from xce.controller.core import KEEP_ENDED_JOBS_MS
from xce.model.attempt import Reason
from xce.model.conditions import Known
from xce.model.config import Queue
from xce.model.errors import BadInput
from xce.model.facts import Action
from xce.model.policies import Defaults, Maximums
from xce.protocol.requests import Control, Expression, JobRef, Modify, Options, Submit


@pytest.fixture
def cluster():
    made = Cluster()
    made.add_host(slots=16)
    made.add_scheduler()
    return made


def on(job, want="done", **more):
    return {"is": "job", "want": want, "name" if isinstance(job, str) else "id": job, **more}


def count(job, of, op, number):
    return {"is": "count", "id": job, "of": of, "op": op, "number": number}


def expression(tree):
    return msgspec.convert(tree, Expression)


def after(cluster, tree, **options):
    return cluster.submit(depends=expression(tree), **options)


def finish(cluster, job, code=0, index=0):
    cluster.hosts["a"].finish(cluster.state.jobs[job].running[index], code)


def die(cluster):
    """The jobs that were told to stop."""
    host = cluster.hosts["a"]
    for attempt in [attempt for attempt in cluster.state.runs if host.was_told_to_stop(attempt)]:
        host.finish(attempt, signal=15)


def fate(cluster, number):
    job = cluster.state.jobs[number]
    return "runs" if job.running else "waits" if job.pending else job.dropped[-1].reason


# Job 1 is DONE, job 2 has exit code 3, and array 3 has one element DONE and two with exit codes 1 and 9.
VERDICTS = [
    ({"is": "any", "of": [on(2), on(1)]}, True),
    ({"is": "all", "of": [on(1), on(2)]}, False),
    ({"is": "not", "of": on(2)}, True),
    ({"is": "not", "of": {"is": "any", "of": [on(2), on(1)]}}, False),
    (on(2, "exit", code=["==", 3]), True),
    (on(2, "exit", code=[">", 3]), False),
    (on(1, "exit", code=["==", 0]), False),
    (on(3, "exit", code=[">=", 9]), True),
    (on(3, "exit", code=[">=", 9], spans=[[2, 2, 1]]), False),
    (on(2, "started"), True),
    (count(3, "exit", "==", 2), True),
    (count(3, "done", ">", 1), False),
    (count(3, "ended", "==", None), True),
    (count(3, "held", ">", 0), False),
    (on("good"), True),
    (on("goo", "any", prefix=True), True),
    (on("", prefix=True), False),
]


@pytest.mark.parametrize(
    "asked", ["before the end", "after the end", "and purged before the commit", "after the purge"]
)
def test_a_verdict_is_the_same_whenever_it_is_asked_for(cluster, asked):
    def check():
        records = checks.Records(cluster.state, ended, {}, now=cluster.wall)
        requests = [
            Submit(f"k{n}", Options(name="x", depends=expression(tree)), (b"w",))
            for n, (tree, _) in enumerate(VERDICTS)
        ]
        return [checks.check(records, checks.Caller("alice", 1000), request) for request in requests]

    def commit(facts):
        for fact in facts:
            cluster.controller.request(fact)
        cluster.settle()

    cluster.submit(name="good"), cluster.submit(name="bad"), cluster.submit(name="array", array=((1, 3, 1),))
    ended, facts = dict(cluster.state.jobs), []
    if asked == "before the end":
        commit(check())
    for job, index, code in (1, 0, 0), (2, 0, 3), (3, 1, 0), (3, 2, 1), (3, 3, 9):
        finish(cluster, job, code, index)
    if asked in ("after the end", "and purged before the commit"):
        facts = check()
    if "purge" in asked:
        cluster.wait(2 * KEEP_ENDED_JOBS_MS / 1000)
        assert not cluster.state.jobs
    commit(check() if asked == "after the purge" else facts)
    assert [fate(cluster, 4 + n) for n in range(len(VERDICTS))] == [
        "runs" if met else "dependency" for _, met in VERDICTS
    ]


def test_a_delay_counts_from_the_start_and_survives_a_failover(cluster):
    parent = cluster.submit(hold=True)
    at_once, delayed = (after(cluster, on(parent, "started", delay=delay)) for delay in (0, 5000))
    cluster.wait(9)
    assert fate(cluster, at_once) == "waits"
    cluster.control(Action.RELEASE, parent)
    cluster.wait(3)
    late = after(cluster, on(parent, "started", delay=5000))
    assert [fate(cluster, job) for job in (at_once, delayed, late)] == ["runs", "waits", "waits"]
    cluster.subscriber = None
    cluster.fail_over()
    cluster.hosts["a"].connect()
    cluster.add_scheduler()
    cluster.wait(2.5)
    assert [fate(cluster, job) for job in (delayed, late)] == ["runs", "runs"]


def test_a_count_is_decided_as_soon_as_it_can_be(cluster):
    array = cluster.submit(array=((1, 4, 1),), hold=True)
    running, two, four = (
        after(cluster, count(array, *each))
        for each in (("running", "==", None), ("done", ">=", 2), ("done", "==", None))
    )
    assert fate(cluster, running) == "waits"
    cluster.control(Action.RELEASE, array)
    finish(cluster, array, 0, 1)
    finish(cluster, array, 1, 2)
    assert [fate(cluster, job) for job in (running, two, four)] == ["runs", "waits", "dependency"]
    finish(cluster, array, 0, 3)
    assert fate(cluster, two) == "runs"


@pytest.mark.parametrize(("each", "shift"), [("index", 0), ("position", 10)])
def test_each_element_waits_for_its_own_partner(cluster, each, shift):
    parent = cluster.submit(array=((1, 3, 1),))
    finish(cluster, parent, 0, 2)
    child = cluster.state.jobs[after(cluster, on(parent, each=each), array=((1 + shift, 3 + shift, 1),))]
    assert list(child.running) == [2 + shift]
    finish(cluster, parent, 1, 3)
    assert (list(child.pending), list(child.failed)) == ([1 + shift], [3 + shift])
    finish(cluster, parent, 0, 1)
    for index in 1, 2:
        finish(cluster, child.id, 1, index + shift)
    cluster.wait(KEEP_ENDED_JOBS_MS / 2000)
    assert cluster.control(Action.REQUEUE_FAILED, child.id).results[0].changed == 2
    assert (sorted(child.running), list(child.failed)) == ([1 + shift, 2 + shift], [3 + shift])


def test_an_element_without_a_partner_waits_for_the_whole_array_and_for_the_rest_of_its_dependency(cluster):
    parent, gate = cluster.submit(array=((1, 2, 1),)), cluster.submit()
    both = {"is": "all", "of": [on(parent, each="index"), on(gate)]}
    child = cluster.state.jobs[after(cluster, both, array=((1, 3, 1),))]
    finish(cluster, parent, 0, 1)
    assert not child.running
    finish(cluster, gate)
    assert list(child.running) == [1]
    finish(cluster, parent, 0, 2)
    assert (list(child.running), child.waiting_on) == ([1, 2, 3], None)


def test_singletons_run_one_at_a_time_even_if_they_are_committed_together(cluster):
    cluster.commits_held = True
    for name in "xxyxx":
        cluster.ask(Submit, Options(name=name, depends=expression({"is": "singleton"})), argv=(b"work",))
    cluster.release_commits()
    cluster.control(Action.CANCEL, 2)
    assert [fate(cluster, job) for job in range(1, 6)] == ["runs", "cancelled", "runs", "waits", "waits"]
    finish(cluster, 1, 1)
    assert [fate(cluster, job) for job in (4, 5)] == ["runs", "waits"]


def test_a_name_means_the_jobs_that_had_it_at_submission(cluster):
    old, new = cluster.submit(name="a"), cluster.submit(name="a")
    every, last = after(cluster, on("a")), after(cluster, on("a", last=True))
    cluster.submit(name="a")
    finish(cluster, new)
    assert [fate(cluster, job) for job in (every, last)] == ["waits", "runs"]
    finish(cluster, old)
    assert fate(cluster, every) == "runs"


def test_a_job_may_stay_pending_on_an_impossible_dependency_until_that_is_cleared(cluster):
    parent = cluster.submit()
    child = after(cluster, on(parent), stays_pending=True)
    finish(cluster, parent, 1)
    cluster.wait(2 * KEEP_ENDED_JOBS_MS / 1000)
    assert (fate(cluster, child), cluster.state.jobs[child].waiting_on) == ("waits", Known(False, "job 1 ended EXIT"))
    cluster.ask(Modify, (JobRef(child),), Options(depends=expression({"is": "all", "of": []})))
    assert fate(cluster, child) == "runs"


def nested(depth):
    return {"is": "not", "of": nested(depth - 1)} if depth else on(1)


@pytest.mark.parametrize(
    ("tree", "cause"),
    [
        (nested(33), "bad_dependency"),
        ({"is": "not", "of": on(1, each="index")}, "bad_dependency"),
        (on(1, each="position"), "bad_dependency"),
        (on(1, code=["==", 1]), "bad_dependency"),
        (on(1, delay=5), "bad_dependency"),
        (on(1, spans=[[1, 20_000, 1]]), "bad_dependency"),
        (on(1, spans=[[0, 0, 1]]), "no_such_element"),
        (on(9), "no_such_job"),
        (on("nobody"), "no_such_job"),
    ],
)
def test_a_bad_dependency_is_refused_with_its_cause(cluster, tree, cause):
    cluster.submit(array=((1, 20_000, 1),), hold=True)
    with pytest.raises(BadInput) as refusal:
        after(cluster, tree, array=((1, 2, 1),))
    assert refusal.value.cause == cause


def test_a_deadline_ends_waiting_running_and_suspended_jobs_and_no_retry_follows(cluster):
    held, running, suspended = (cluster.submit(deadline=cluster.wall + 4000, hold=not n, retries=2) for n in range(3))
    cluster.wait(1)
    cluster.control(Action.SUSPEND, suspended)
    cluster.wait(2.5)
    assert not cluster.state.ended_jobs
    cluster.wait(1)
    die(cluster)
    assert [fate(cluster, job) for job in (held, running, suspended)] == ["timeout"] * 3
    assert [(each.attempt.number, each.reason) for each in cluster.outcomes()] == [(1, Reason.TIMEOUT)] * 2
    assert not cluster.state.job_alarms


@pytest.mark.parametrize(
    ("default", "asked", "reruns"),
    [
        (None, msgspec.UNSET, True),
        (None, "if_queue", False),
        (True, "if_queue", True),
        (True, "no", False),
        (False, msgspec.UNSET, False),
        (False, "yes", True),
    ],
)
def test_whether_a_job_runs_again_after_a_reboot_does_not_bear_on_a_requeue(cluster, default, asked, reruns):
    cluster.configure(queues={"normal": Queue(defaults=Defaults(rerun=default))})
    job, host = cluster.state.jobs[cluster.submit(rerun_lost=asked)], cluster.hosts["a"]
    cluster.control(Action.REQUEUE, job.id)
    die(cluster)
    assert job.running[0].number == 2
    host.disconnect()
    host.reboot()
    host.connect()
    assert (job.last_attempt(0).number, bool(job.failed)) == (2 + reruns, not reruns)


def test_a_cancel_may_count_as_done(cluster):
    parent, held = cluster.submit(), cluster.submit(hold=True)
    child = after(cluster, on(parent))
    cluster.ask(Control, Action.CANCEL, (JobRef(parent), JobRef(held)), as_done=True)
    die(cluster)
    assert (list(cluster.state.jobs[parent].done), fate(cluster, held), fate(cluster, child)) == (
        [0],
        "cancelled",
        "runs",
    )


def test_of_several_queues_the_first_that_takes_the_job_is_chosen(cluster):
    cluster.configure(
        queues={"short": Queue(maximums=Maximums(time="1m")), "other": Queue(users=("bo",)), "long": Queue()}
    )
    for limit, queue in (1000, "short"), (99_000, "long"):
        assert (
            cluster.state.jobs[cluster.submit(queues=("short", "other", "long"), time_limit=limit)].spec.queue == queue
        )
    with pytest.raises(BadInput, match="There is no queue 'none'"):
        cluster.submit(queues=("short", "none"))
