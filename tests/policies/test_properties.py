from collections import Counter
from copy import deepcopy
from random import Random

import pytest
from msgspec import msgpack

from tests.policies.model import GIB, SECOND, Work, info, random_hosts, random_jobs, random_spec, simulate, spec
from tests.replay import rig
from xce.model import facts
from xce.model.accounts import Account
from xce.model.attempt import Finding, Reason, Status
from xce.model.config import Queue
from xce.model.policies import Branch, FairShare, Group, Limit, Reservation
from xce.scheduler.core import Memory, Scheduler
from xce.scheduler.explanation import explain
from xce.scheduler.forecast import forecast
from xce.scheduler.line import Line
from xce.scheduler.picker import Demand
from xce.scheduler.policies import backfill, preemption

VCS = {"shared_resources": {"vcs": 3}}
SEEDS = range(60)


def two_queues(how="suspend", **normal):
    return {"normal": Queue(when_preempted=how, **normal), "urgent": Queue(priority=90, preempts=("normal",))}


def test_backfill_keeps_every_promise(monkeypatch):
    real, promised, passed = backfill.promise, [], 0
    monkeypatch.setattr(backfill, "promise", lambda *given: promised.append(made := real(*given)) or made)
    for rng in map(Random, SEEDS):
        promised.clear()
        simulate(random_hosts(rng), jobs := random_jobs(rng), placement=rng.choice(("pack", "spread")), **VCS)
        for promise in promised:
            assert jobs[promise.job - 1].starts[0] <= promise.at
            passed += any(job.starts and job.starts[0] < jobs[promise.job - 1].starts[0] for job in jobs[promise.job :])
    assert passed > 500


def test_the_first_job_that_waits_starts_no_later_than_if_nothing_could_pass_it():
    helped = 0
    for rng in map(Random, SEEDS):
        hosts, easy = random_hosts(rng), [Work(job.spec, job.spec.time_limit) for job in random_jobs(rng)]
        simulate(hosts, fcfs := deepcopy(easy), policy="fcfs", **VCS)
        simulate(hosts, easy, **VCS)
        first = next(number for number, job in enumerate(fcfs) if job.starts not in ([], [0]))
        assert easy[first].starts == fcfs[first].starts
        assert [bool(job.starts) for job in easy] == [bool(job.starts) for job in fcfs]
        helped += any(job.starts == [0] for job in easy[first:])
    assert helped > len(SEEDS) / 2


@pytest.mark.parametrize("limit", [None, 20 * SECOND])
@pytest.mark.parametrize("large", [spec(8), spec(4, hosts=2), spec(exclusive=True), spec(shared={"vcs": 3})])
@pytest.mark.parametrize("settings", [{}, {"fair_share": FairShare("1m")}, {"limits": {"all": Limit(slots=8)}}])
def test_a_large_job_never_starves_in_a_stream_of_small_ones(large, limit, settings):
    small = [Work(spec(limit=limit, user="bo", shared={"vcs": 1} if n % 3 == 0 else {}), 9000 + n) for n in range(900)]
    jobs = [*small[:12], waiting := Work(large, SECOND), *small[12:]]
    waiting.submitted = SECOND
    simulate({"a": info(8), "b": info(4)}, jobs, **VCS, **settings)
    assert waiting.starts[0] < 60 * SECOND < max(job.starts[0] for job in small) / 4


def test_jobs_that_pass_the_promised_one_leave_it_its_part_of_a_limit():
    theirs = [Work(spec(limit=20 * SECOND, user="bo"), 20 * SECOND, n * 5 * SECOND) for n in range(99)]
    own = [Work(spec(limit=3 * SECOND), 3 * SECOND, n * 6 * SECOND) for n in range(3, 80)]
    wide = Work(spec(4, limit=SECOND), SECOND, 16 * SECOND)
    jobs = sorted([wide, *theirs, *own], key=lambda job: job.submitted)
    simulate({"a": info(4)}, jobs, limits={"each": Limit(per=("user",), slots=4)})
    assert wide.starts == [35 * SECOND]


def test_a_wide_job_keeps_its_promise_while_a_job_on_one_of_its_hosts_is_suspended():
    victim = Work(spec(limit=20 * SECOND), 20 * SECOND)
    wide = Work(spec(hosts=2, limit=SECOND), SECOND, SECOND)
    urgent = Work(spec(queue="urgent", limit=5 * SECOND, select="name == a"), 5 * SECOND, 2 * SECOND)
    long = Work(spec(limit=900 * SECOND), 900 * SECOND, 3 * SECOND)
    simulate({"a": info(1), "b": info(1)}, [victim, wide, urgent, long], queues=two_queues())
    assert (urgent.starts, wide.starts) == ([2 * SECOND], [25 * SECOND])


def test_a_job_that_another_queue_never_lets_reach_the_front_still_has_its_promise():
    queues = {"gpu": Queue(priority=90, hosts=("g",)), "normal": Queue(hosts=("a",))}
    busy = [Work(spec(queue="gpu"), 10 * SECOND) for _ in range(100)]
    small = [Work(spec(), 9000 + n) for n in range(400)]
    simulate(
        {"g": info(1), "a": info(4)}, [*busy, *small[:4], wide := Work(spec(4), SECOND), *small[4:]], queues=queues
    )
    assert wide.starts[0] < 10 * SECOND


@pytest.mark.parametrize("policy", ["easy", "fcfs"])
def test_a_job_that_nothing_could_fit_blocks_nobody(policy):
    hopeless = spec(9), spec(hosts=2), spec(shared={"vcs": 4}), spec(select="name == b"), spec(needs={"gpus": 1})
    jobs = [Work(each, SECOND) for each in (*hopeless, spec(8, shared={"vcs": 3}))]
    simulate({"a": info(8)}, jobs, policy=policy, **VCS)
    assert [job.starts for job in jobs] == [[]] * len(hopeless) + [[0]]


def test_no_limit_and_no_capacity_is_ever_exceeded_and_no_gpu_is_shared():
    at_a_limit = 0
    for rng in map(Random, SEEDS):
        hosts, jobs = random_hosts(rng), random_jobs(rng, ("normal", "normal", "urgent"))
        per = rng.choice((("user",), ("project",), ("queue",), ("host",), ("group",), ("host", "user"), ()))
        resource, most = rng.choice((("jobs", 2), ("slots", 6), ("gpus", 2), ("vcs", 3), ("mem", 6 * GIB)))
        only = rng.choice(({}, {}, {"users": ("ann",)}, {"hosts": ("h[0-1]",)}, {"queues": ("normal",)}))
        amount = {"vcs": {"resources": {"vcs": most}}, "mem": {"mem": "6G"}}.get(resource, {resource: most})

        def watch(projection, _, per=per, resource=resource, most=most, only=only, hosts=hosts):
            nonlocal at_a_limit
            counted, held, devices = Counter(), Counter(), Counter()
            for holder in (life.holder for life in projection.lives.values()):
                its, seen = holder.spec, set()
                for share in (holder.holdings or holder.allocation).shares:
                    held.update({(share.host, name): share.amounts.get(name, 0) for name in ("slots", "mem")})
                    devices.update((share.host, device) for device in share.devices.get("gpus", ()))
                for share in holder.allocation.shares:
                    who = {"user": its.user, "project": its.project, "queue": its.queue, "host": share.host}
                    who["group"] = "chip" * (its.user != "cy")
                    selected = {"users": its.user == "ann", "hosts": share.host < "h2", "queues": its.queue == "normal"}
                    if all(selected[kind] for kind in only) and all(key := tuple(who[kind] for kind in per)):
                        once = ({"jobs": 1} | its.shared).get(resource, 0) * (key not in seen)
                        counted[key] += share.amounts.get(resource, 0) + once
                        seen.add(key)
            assert max(counted.values(), default=0) <= most
            assert all(amount <= hosts[host].capacity[name] for (host, name), amount in held.items())
            assert set(devices.values()) <= {1}
            at_a_limit += most in counted.values()

        limits, groups = {"it": Limit(per=per, **only, **amount)}, {"chip": Group(("ann", "bo"))}
        queues = two_queues(rng.choice(("suspend", "requeue")))
        projection = simulate(hosts, jobs, watch, limits=limits, groups=groups, queues=queues, **VCS)
        assert not projection.lives
    assert at_a_limit > 500


@pytest.mark.parametrize("seed", range(4))
def test_shares_converge_to_their_targets(seed):
    rng = Random(seed)
    chip, lab, red = (rng.randint(1, 5) for _ in range(3))
    tree = FairShare("5m", groups={"chip": Branch(chip, projects={"red": Branch(red)}), "lab": Branch(lab)})
    of_chip = chip / (chip + lab + 1)
    targets = {
        ("ann", "red"): of_chip * red / (red + 1),
        ("bo", ""): of_chip / (red + 1),
        ("cy", ""): lab / (chip + lab + 1) / 2,
        ("di", ""): lab / (chip + lab + 1) / 2,
        ("outsider", ""): 1 / (chip + lab + 1),
    }
    jobs = [
        Work(spec(rng.choice((1, 2)), limit=60 * SECOND, user=user, project=project), rng.randint(5, 40) * SECOND)
        for user, project in targets
        for _ in range(700)
    ]
    groups = {"chip": Group(("ann", "bo")), "lab": Group(("cy", "di"))}
    simulate({"a": info(24)}, jobs, until=1500 * SECOND, fair_share=tree, groups=groups)
    used = Counter()
    for job in jobs:
        if job.starts and job.starts[0] > 300 * SECOND:
            used[job.spec.user, job.spec.project] += job.runs * job.spec.needs["slots"]
    assert {who: amount / used.total() for who, amount in used.items()} == pytest.approx(targets, abs=0.02)


def test_use_halves_in_a_half_life_however_often_it_is_brought_up_to_date():
    hour = 3_600_000
    assert Account("ann", "", 0, used=10**9).used_by(3 * hour, hour) == pytest.approx(10**9 / 8, rel=1e-6)
    often = Account("ann", "", 0, rate=7)
    for now in range(0, 2 * hour, 997):
        often.advance(now, hour)
    assert often.used_by(2 * hour, hour) == pytest.approx(
        Account("ann", "", 0, rate=7).used_by(2 * hour, hour), rel=1e-5
    )


def test_no_victim_could_have_been_spared_and_every_preempted_job_ends(monkeypatch):
    real, evictions = preemption.Search.make_room, 0

    def make_room(search, wanted, *others, **options):
        nonlocal evictions
        room = real(search, wanted, *others, **options)
        allocator = search._allocator
        for spared in room[1] if room else ():
            evictions += 1
            free = Counter(search._coming)
            for victim in room[1]:
                free.update(victim.gives if victim is not spared else {})
            books = allocator.occupancy.books
            places = [(None, wanted.shared, allocator.shared_capacity, books.shared)]
            for share in room[0].shares:
                places.append(
                    (share.host, share.amounts, allocator.hosts.capacity[share.host], books.hosts.get(share.host, {}))
                )
            assert any(
                used.get(name, 0) - free[place, name] + amount > capacity[name]
                for place, need, capacity, used in places
                for name, amount in need.items()
            )
        return room

    monkeypatch.setattr(preemption.Search, "make_room", make_room)
    for rng in map(Random, SEEDS):
        hosts, jobs = random_hosts(rng), random_jobs(rng, ("normal", "normal", "urgent"))
        queues = two_queues(rng.choice(("suspend", "requeue")), preempt_grace=rng.choice(("0s", "2s")))
        simulate(hosts, jobs, queues=queues, releasable=rng.choice(((), ("vcs",))), **VCS)
        assert all(job.ended for job in jobs if job.starts)
        assert all(len(job.starts) <= 1 for job in jobs if job.spec.queue == "urgent")
    assert evictions > 100


def test_one_large_victim_goes_before_several_small_and_one_with_the_licence_before_two():
    running = [Work(spec(4), 99 * SECOND), *(Work(spec(), 99 * SECOND, SECOND) for _ in range(4))]
    urgent = Work(spec(4, queue="urgent"), SECOND, 5 * SECOND)
    assert simulate({"a": info(8)}, [*running, urgent], queues=two_queues()).preemptions == 1

    running = [Work(spec(), 99 * SECOND), Work(spec(shared={"vcs": 3}), 99 * SECOND)]
    urgent = Work(spec(queue="urgent", shared={"vcs": 1}), SECOND, 5 * SECOND)
    hosts = {"a": info(1), "b": info(1)}
    assert simulate(hosts, [*running, urgent], queues=two_queues("requeue"), **VCS).preemptions == 1
    assert urgent.starts == [15 * SECOND]


@pytest.mark.parametrize(("releasable", "starts"), [((), 20), (("vcs",), 5)])
def test_a_suspended_job_keeps_its_licence_unless_that_is_releasable(releasable, starts):
    urgent = Work(spec(queue="urgent", shared={"vcs": 3}), SECOND, 5 * SECOND)
    jobs = [Work(spec(shared={"vcs": 1}), 20 * SECOND), urgent]
    simulate({"a": info(1)}, jobs, queues=two_queues(), releasable=releasable, **VCS)
    assert urgent.starts == [starts * SECOND]


def test_a_suspended_job_resumes_ahead_of_pending_work_of_any_queue_that_cannot_preempt_it():
    victim, urgent = Work(spec(4), 20 * SECOND), Work(spec(queue="urgent"), 10 * SECOND, 5 * SECOND)
    high = Work(spec(queue="high"), SECOND, 6 * SECOND)
    simulate({"a": info(4)}, [victim, urgent, high], queues=two_queues() | {"high": Queue(priority=99)})
    assert (victim.starts, victim.ended, high.starts) == ([0], 30 * SECOND, [30 * SECOND])


def test_there_is_an_estimate_behind_a_suspended_job():
    victim = Work(spec(limit=20 * SECOND), 20 * SECOND)
    urgent = Work(spec(queue="urgent", limit=10 * SECOND), 10 * SECOND, 5 * SECOND)
    planner = simulate({"a": info(1)}, [victim, urgent], until=6 * SECOND, queues=two_queues()).planner
    assert 30 * SECOND <= forecast(planner, {}, (), Demand(3, spec()), 6 * SECOND) <= 35 * SECOND


def test_a_reservation_is_kept_from_everybody_else():
    span = {"start": "1970-01-01 00:00:40", "end": "1970-01-01 00:01:20"}
    theirs = {"it": Reservation(**span, hosts=("h0",), resources={"vcs": 2}, users=("ann",))}
    used_by_ann = 0
    for rng in map(Random, SEEDS):
        simulate(random_hosts(rng), jobs := random_jobs(rng), reservations=theirs, **VCS)
        for second in range(40, 80):
            running = [job for job in jobs if job.starts and job.starts[0] <= second * SECOND < job.ended]
            others = [job for job in running if job.spec.user != "ann"]
            assert not any("h0" in job.allocation.hosts for job in others)
            assert sum(job.spec.shared.get("vcs", 0) for job in others) <= 1
            used_by_ann += any("h0" in job.allocation.hosts for job in running)
    assert used_by_ann > 500


def test_a_retry_gets_no_more_memory_than_a_host_that_it_may_use_has(tmp_path):
    cluster = rig.Live(tmp_path, {"small": 1})
    cluster.join("large", 1, mem=64 * GIB)
    cluster.request(facts.Submitted, spec(needs={"mem": 6 * GIB}, select="name == small", retries=1, retry_mem=200))
    cluster.confirm(decided := cluster.round())
    killed = Finding(decided[0].attempt, Status.FINISHED_FAIL, cluster.now, cluster.now, reason=Reason.MEMORY)
    cluster.commit(facts.Reported("small", (killed,)))
    assert [each.allocation.shares[0].amounts["mem"] for each in rig.dispatches(cluster.round())] == [8 * GIB]


def test_a_remedy_really_starts_the_job_and_asking_changes_nothing(tmp_path):
    remedies = Counter()
    for seed, rng in enumerate(map(Random, SEEDS[:30])):
        settings = rng.choice(({}, {"policy": "fcfs"}, {"fair_share": FairShare()}, {"limits": {"it": Limit(slots=9)}}))
        cluster = rig.Live(tmp_path / str(seed), {}, **VCS, **settings)
        for name, its in random_hosts(rng).items():
            cluster.commit(facts.HostJoined(name, (1, 1), its, False))
        for _ in range(15):
            cluster.request(facts.Submitted, random_spec(rng, limit=rng.choice((None, 600_000, 3_600_000))))
            cluster.confirm(cluster.round())
        cluster.round()
        state = cluster.scheduler.state
        for job in (job for job in state.jobs.values() if job.pending):
            found = explain(cluster.scheduler, job, cluster.now)
            assert found.reasons
            if found.remedy:
                twin = Scheduler.from_memory(msgpack.decode(msgpack.encode(cluster.scheduler.memory()), type=Memory))
                change = facts.Modified("key", "ann", (facts.Change(job.id, 0, found.remedy.spec),))
                decided = twin.round(cluster.now, [facts.Entry(state.position + 1, cluster.now, (change,))])
                started = {each.attempt.job: each.allocation.hosts for each in rig.dispatches(decided)}
                assert started.get(job.id) == found.remedy.hosts
                old, new = job.spec, found.remedy.spec
                remedies.update(name for name in old.__struct_fields__ if getattr(old, name) != getattr(new, name))
        cluster.round()
        assert rig.mismatches(cluster.folder) == []
    assert remedies.keys() >= {"needs", "shared", "hosts", "time_limit"}


def test_the_estimated_start_is_when_the_job_starts_if_all_run_to_their_limits(tmp_path):
    for seed, rng in enumerate(map(Random, SEEDS[:8])):
        hosts, jobs = random_hosts(rng), [Work(job.spec, job.spec.time_limit) for job in random_jobs(rng)[:20]]
        simulate(hosts, jobs, **VCS)
        cluster = rig.Live(tmp_path / str(seed), {}, **VCS)
        cluster.commit(*(facts.HostJoined(name, (1, 1), its, False) for name, its in hosts.items()))
        for job in jobs:
            cluster.request(facts.Submitted, job.spec)
        cluster.round()
        for record, job in zip(cluster.scheduler.state.jobs.values(), jobs, strict=True):
            if job.starts != [0]:
                starts = explain(cluster.scheduler, record, cluster.now).starts
                assert [starts - cluster.now] == job.starts if starts else not job.starts


def test_a_suspended_job_resumes_on_a_host_that_has_shrunk_below_it(tmp_path):
    cluster = rig.Live(tmp_path, {"h1": 4}, queues=two_queues())
    cluster.submit(slots=4)
    cluster.confirm(cluster.round())
    urgent = cluster.submit(queue="urgent")
    cluster.commit(order := cluster.round()[0])
    cluster.control("cancel", urgent)
    cluster.join("h1", 2)
    suspended = Finding(order.attempt, Status.RUNNING, cluster.now, preemption=1)
    cluster.commit(facts.Reported("h1", (suspended,)), facts.RoundEnded("h1", (1, 2), "1.1", True))
    cluster.commit(*cluster.round())
    cluster.round()
    run = cluster.scheduler.state.runs[order.attempt]
    assert (run.preemptions, run.preemption, run.yielded) == (1, None, False)


@pytest.mark.parametrize("settings", [{}, {"fair_share": FairShare()}, {"policy": "fcfs"}], ids=str)
def test_sleeping_shapes_change_no_start(monkeypatch, settings):
    queues = {"normal": Queue(default=True), "same": Queue(), "high": Queue(priority=90)}

    def starts(seed):
        rng = Random(seed)
        hosts, jobs = random_hosts(rng), random_jobs(rng, list(queues))
        simulate(hosts, jobs, queues=queues, shared_resources={"vcs": rng.choice((2, 4))}, **settings)
        return [(job.starts, job.allocation) for job in jobs]

    slept, put_to_sleep = [], Line.put_to_sleep
    monkeypatch.setattr(Line, "put_to_sleep", lambda *arguments: slept.append(put_to_sleep(*arguments)))
    with_sleep = [starts(seed) for seed in range(40)]
    assert len(slept) > 100
    monkeypatch.setattr(Line, "put_to_sleep", lambda *_: None)
    assert [starts(seed) for seed in range(40)] == with_sleep
