"""Totals of tasks, alternatives, durations, candidate hosts and moved jobs, from the request to the allocation."""

from collections import Counter
from random import Random

import pytest
from msgspec import structs

from tests.policies.model import GIB, SECOND, Work, info, random_hosts, random_jobs, simulate, spec
from tests.rejoin.harness import Cluster
from xce.model.config import Queue
from xce.model.errors import BadInput
from xce.model.facts import Action
from xce.model.placing import Alternative, Placing, Tasks
from xce.model.policies import Limit, Maximums
from xce.model.spec import Rare
from xce.protocol.daemons import Launch
from xce.protocol.requests import JobRef, Modify, Options, TaskRequest
from xce.scheduler import wording
from xce.scheduler.explanation import explain
from xce.scheduler.policies import backfill

LICENCES = {"shared_resources": {"a": 1, "b": 1}}


def cluster_of(*slots, **settings):
    cluster = Cluster()
    cluster.configure(**settings)
    for name, count in zip("abcd", slots, strict=False):
        cluster.add_host(name, count)
    cluster.add_scheduler()
    return cluster


def run_of(cluster, job):
    return next((run for attempt, run in cluster.state.runs.items() if attempt.job == job), None)


def tasks_of(cluster, job):
    run = run_of(cluster, job)
    return run and [share.tasks for share in run.allocation.shares]


def finish(cluster, job):
    run = run_of(cluster, job)
    cluster.hosts[run.allocation.host].finish(run.attempt, 0)


def why(cluster, job):
    scheduler = cluster.subscriber.scheduler
    return "\n".join(wording.lines(explain(scheduler, scheduler.state.jobs[job], cluster.wall)))


@pytest.mark.parametrize(
    ("slots", "tasks", "options", "expected"),
    [
        ((4, 8), TaskRequest(4), {}, [4]),
        ((4, 4, 4), TaskRequest(6), {}, [4, 2]),
        ((12, 4), TaskRequest(16), {}, [12, 4]),
        ((5, 5), TaskRequest(4, each={"slots": 2}), {}, [2, 2]),
        ((5, 5), TaskRequest(5, each={"slots": 2}), {}, None),
        ((8, 8), TaskRequest(3, each={"mem": GIB // 2}), {}, [2, 1]),
        ((4, 4), TaskRequest(2, most=6), {}, [4, 2]),
        ((4, 2), TaskRequest(2, most=99), {}, [4, 2]),
        ((2, 4), TaskRequest(2, most=99), {"hosts": 1}, [4]),
        ((4, 4), TaskRequest(5), {"hosts": 1}, None),
        ((3, 2), TaskRequest(5), {"hosts": 2}, [3, 2]),
        ((8, 8, 1), TaskRequest(7, per_host=3), {}, [3, 3, 1]),
        ((8, 8), TaskRequest(7, per_host=3), {}, None),
        ((4, 4, 4), TaskRequest(6), {"not_on_hosts": ("a",), "on_hosts": ("a", "b")}, None),
    ],
)
def test_tasks_are_spread_as_asked(slots, tasks, options, expected):
    cluster = cluster_of(*slots)
    job = cluster.submit(tasks=tasks, **options)
    assert tasks_of(cluster, job) == expected
    if expected is None:
        assert "cannot start as the cluster is now" in why(cluster, job)
        return
    for share in run_of(cluster, job).allocation.shares:
        needs = {name: amount * share.tasks for name, amount in ({"slots": 1} | tasks.each).items()}
        (launch,) = cluster.hosts[share.host].down.of(Launch)
        assert launch.spec.needs == share.amounts == cluster.state.host_used[share.host] == needs


def test_tasks_keep_to_their_queues_maximums_and_fill_a_limit_exactly():
    queues = {"normal": Queue(maximums=Maximums(cpus=3, hosts=2))}
    cluster = cluster_of(8, 8, 8, queues=queues, limits={"all": Limit(slots=5)})
    with pytest.raises(BadInput, match="at most --cpus 3"):
        cluster.submit(tasks=TaskRequest(7))
    assert tasks_of(cluster, cluster.submit(tasks=TaskRequest(5))) == [3, 2]


def test_modifying_a_job_keeps_its_tasks_until_it_is_given_slots():
    cluster = cluster_of(2, 2)
    job = cluster.submit(tasks=TaskRequest(3, each={"mem": 100}), hosts=2, hold=True)
    for options, needs, total in [
        (Options(priority=1), {"slots": 2, "mem": 200}, 3),
        (Options(resources={"mem": 7}), {"slots": 2, "mem": 207}, 3),
        (Options(hosts=3), {"slots": 1, "mem": 107}, 3),
        (Options(resources={"slots": 2}), {"slots": 2, "mem": 7}, 2),
    ]:
        cluster.ask(Modify, (JobRef(job),), options)
        assert (cluster.state.jobs[job].spec.needs, cluster.state.jobs[job].spec.total_slots) == (needs, total)


def spread(count, **options):
    return spec(placing=Placing(tasks=Tasks(count, count, (("slots", 1),), "free")), **options)


@pytest.mark.parametrize("count", [6, 12])  # the second needs all of two unlike hosts
@pytest.mark.parametrize("limit", [None, 20 * SECOND])
def test_a_total_never_starves_in_a_stream_of_small_jobs(count, limit):
    small = [Work(spec(limit=limit, user="bo"), 9000 + n) for n in range(600)]
    jobs = [*small[:12], waiting := Work(spread(count), SECOND, SECOND), *small[12:]]
    simulate({"a": info(8), "b": info(4)}, jobs)
    assert waiting.starts[0] < 60 * SECOND < max(job.starts[0] for job in small) / 4


def test_a_total_preempts_for_itself():
    queues = {"normal": Queue(), "urgent": Queue(priority=90, preempts=("normal",))}
    urgent = Work(spread(6, queue="urgent"), SECOND, SECOND)
    simulate({"a": info(4), "b": info(4)}, [*(Work(spec(), 99 * SECOND) for _ in range(8)), urgent], queues=queues)
    assert urgent.starts == [SECOND]


def test_with_choices_no_capacity_is_exceeded_and_every_promise_is_kept(monkeypatch):
    real, promised, seen = backfill.promise, [], Counter()
    monkeypatch.setattr(backfill, "promise", lambda *given: promised.append(made := real(*given)) or made)
    either = Placing(alternatives=(Alternative(shared=(("a", 1),)), Alternative((("mem", 5 * GIB),), (("b", 1),))))
    totals = {"vcs": 3, "a": 1, "b": 1}
    for rng in map(Random, range(40)):
        hosts, jobs = random_hosts(rng), random_jobs(rng)
        for job in jobs:
            job.spec = rng.choice(
                (
                    job.spec,
                    spread(rng.randint(2, 12), limit=job.spec.time_limit, shared=job.spec.shared),
                    structs.replace(job.spec, placing=either, rare=Rare(durations={"a": (2000, False)})),
                )
            )

        def watch(projection, _, hosts=hosts):
            held = Counter()
            for allocation in (life.holder.allocation for life in projection.lives.values()):
                held.update({(None, name): amount for name, amount in allocation.shared.items()})
                for share in allocation.shares:
                    held.update({(share.host, name): share.amounts.get(name, 0) for name in ("slots", "mem")})
            assert all(n <= (hosts[host].capacity if host else totals)[name] for (host, name), n in held.items())

        promised.clear()
        simulate(hosts, jobs, watch, shared_resources=totals)
        assert all(jobs[promise.job - 1].starts[0] <= promise.at for promise in promised)
        for job in jobs:
            if tasks := job.spec.tasks:
                given = sum(share.amounts["slots"] for share in job.allocation.shares) if job.starts else None
                assert given == (
                    tasks.count if tasks.count <= sum(each.capacity["slots"] for each in hosts.values()) else None
                )
            if job.starts:
                seen[job.allocation.alternative, bool(tasks) and len(job.allocation.shares) > 1] += 1
    assert min(seen[1, False], seen[2, False], seen[0, True]) > 10


def test_the_first_alternative_that_fits_is_taken_and_why_names_them_all():
    cluster = cluster_of(4, **LICENCES)
    first, second, third = (cluster.submit(alternatives=({"a": 1}, {"b": 1})) for _ in range(3))
    assert [launch.spec.shared for launch in cluster.hosts["a"].down.of(Launch)] == [{"a": 1}, {"b": 1}]
    said = why(cluster, third)
    assert all(words in said for words in ("needs shared a=1", "needs shared b=1", "alternatives: a=1 or b=1"))
    assert f"job {first} () of alice holds a=1" in said
    finish(cluster, second)
    assert run_of(cluster, third).allocation.alternative == 2


def test_an_alternative_that_is_at_a_limit_or_hopeless_gives_way_to_the_next():
    cluster = cluster_of(4, shared_resources={"a": 5, "b": 1}, limits={"few": Limit(resources={"a": 1})})
    jobs = [cluster.submit(alternatives=({"a": 9}, {"a": 1}, {"b": 1})) for _ in range(3)]
    assert [run_of(cluster, job).allocation.alternative for job in jobs[:2]] == [2, 3]
    assert "cannot start" not in why(cluster, jobs[2])


def test_a_reservation_runs_out_after_its_duration_but_not_while_the_job_is_suspended():
    cluster = cluster_of(4, **LICENCES)
    first, second = (cluster.submit(resources={"a": 1}, durations={"a": (2000, False)}) for _ in range(2))
    assert "should start by" in why(cluster, second)  # though no job has a limit
    cluster.wait(1)
    cluster.control(Action.SUSPEND, first)
    cluster.wait(5)
    cluster.control(Action.RESUME, first)
    cluster.wait(0.5)
    assert run_of(cluster, second) is None
    cluster.wait(1)
    assert (len(cluster.state.runs), cluster.state.shared_used) == (2, {"a": 1})
    finish(cluster, first)
    assert cluster.state.shared_used == {"a": 1}


def test_a_decaying_reservation_shrinks_in_steps_across_a_failover():
    cluster = Cluster()
    host = cluster.add_host()
    cluster.start(host, resources={"mem": 1000}, durations={"mem": (10_000, True)})
    cluster.wait(3.5)
    assert cluster.in_use(host) == {"slots": 1, "mem": 700}
    cluster.fail_over()
    host.connect()
    cluster.wait(7)
    assert (cluster.in_use(host), list(cluster.state.run_alarms)) == ({"slots": 1}, [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tasks": TaskRequest(4), "resources": {"slots": 2}}, "not both"),
        ({"tasks": TaskRequest(2), "hosts": 3}, "no more than it has tasks"),
        ({"tasks": TaskRequest(4, most=2)}, "may not be below"),
        ({"tasks": TaskRequest(4), "alternatives": ({"mem": 1}, {"a": 1})}, "only among shared"),
        ({"alternatives": ({"slots": 2},)}, "cannot differ in CPUs"),
        ({"alternatives": ({"c": 2},)}, "neither a shared resource"),
        ({"durations": {"slots": (1, False)}}, "cannot have a duration"),
        ({"durations": {"a": (1, False)}}, "must ask for it"),
        ({"on_hosts": ("z",)}, "There is no host 'z'"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, words):
    with pytest.raises(BadInput, match=words):
        cluster_of(4, **LICENCES).submit(**options)


def test_a_job_goes_only_to_its_candidate_hosts():
    cluster = cluster_of(1, 1, 1, host_groups={"late": ("b", "c")})
    jobs = [cluster.submit(on_hosts=("late",), not_on_hosts=("b",)) for _ in range(2)]
    assert (run_of(cluster, jobs[0]).allocation.hosts, run_of(cluster, jobs[1])) == (["c"], None)
    assert run_of(cluster, cluster.submit()).allocation.hosts == ["a"]


def test_a_moved_job_passes_only_its_owners_jobs():
    cluster = cluster_of(1)
    blocker, theirs, first, second, third, fourth = (cluster.submit() for _ in range(6))
    for state in cluster.state, cluster.subscriber.scheduler.state:
        state.jobs[theirs].spec = structs.replace(state.jobs[theirs].spec, user="bo")
    for job, move in (third, "top"), (fourth, "top"), (first, "bottom"):
        cluster.ask(Modify, (JobRef(job),), Options(move=move))
    order = [blocker]
    for _ in range(5):
        finish(cluster, order[-1])
        order += (attempt.job for attempt in cluster.state.runs)
    assert order == [blocker, theirs, fourth, third, second, first]
