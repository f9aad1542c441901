"""The books, refused decisions, starvation, dependencies and the largest array."""

import resource
from itertools import islice

import pytest

from tests.faults.site import end, freeze, thaw
from tests.faults.test_store import FORGETFUL, await_purge
from tests.faultsim import books
from tests.field.doors import Refused, doors_of, run
from tests.field.patched import start_patched_controller
from tests.harness import until
from tests.rejoin.harness import LICENSED, Cluster
from xce.model.limits import ARRAY_ELEMENTS, MIB
from xce.model.resources import SLOTS
from xce.protocol.daemons import Update
from xce.state import effects


def held_by_live_attempts(cluster):
    """Each of these jobs has one licence."""
    running = [row for row in cluster.json("jobs") if row["state"] == "RUN"]
    slots = {name: sum(row["cpus"] for row in running if row["hosts"] == [name]) for name in ("w1", "w2")}
    return {name: amount for name, amount in (slots | {"licence": len(running)}).items() if amount}


@pytest.mark.slow
def test_16_the_books_are_true_after_a_scheduler_restarts_over_a_drained_host(cluster, site):
    cluster.start_worker()
    first, second = cluster.latch(), cluster.latch()
    draining = cluster.submit(first.wait, "--cpus", 3, "--resource", "licence=1")
    cluster.await_state(draining, "RUN")
    cluster.xce("host", "close", "w1")
    end(site.scheduler)
    cluster.start("scheduler")
    worker = cluster.start_worker("w2", slots=1)

    freeze(worker.pid)
    placed = cluster.submit(second.wait, "--resource", "licence=1")
    until(lambda: cluster.job(placed)["hosts"], "the dispatch")
    cluster.xce("cancel", placed)
    assert cluster.charged() == held_by_live_attempts(cluster) == {"w1": 3, "w2": 1, "licence": 2}
    thaw(worker.pid)
    cluster.ended(placed)
    assert cluster.charged() == held_by_live_attempts(cluster) == {"w1": 3, "licence": 1}

    cluster.xce("host", "open", "w1")
    array = cluster.submit(second.wait, "--array", "1-6", "--resource", "licence=1")
    cluster.await_state(f"{array}[1-2]", "RUN")
    assert cluster.charged() == held_by_live_attempts(cluster) == {"w1": 4, "w2": 1, "licence": 3}
    first.open()
    cluster.await_state(f"{array}[1-5]", "RUN")  # so the new scheduler has freed what it never placed
    assert cluster.charged() == held_by_live_attempts(cluster) == {"w1": 4, "w2": 1, "licence": 5}
    second.open()
    cluster.xce("wait", draining, array)
    assert not cluster.charged()


def refusals(cores):
    return [effect.why for effect in cores.effects if isinstance(effect, effects.Declined)]


def test_16_a_repeated_exit_or_a_cancel_amid_placement_frees_nothing_twice():
    """The harness adds the controller's books up afresh after every commit."""
    cores = Cluster()
    host, scheduler = cores.add_host(), cores.add_scheduler()
    cores.submit(**LICENSED)
    cores.submit(**LICENSED)
    host.finish(host.started[0])
    for report in host.up.of(Update) * 2:
        host.say(report)
        assert cores.in_use(host) == {SLOTS: 1, "licence": 1}
        books.check_scheduler(scheduler)

    cores.feed.held = True
    job = cores.submit()
    cores.control("cancel", job)
    cores.commits_held = True
    cores.feed.deliver()  # the submission, and not yet the cancel
    cores.settle()
    assert [attempt.job for attempt in scheduler.unconfirmed] == [job]
    cores.feed.held = False
    cores.release_commits()
    assert refusals(cores) == ["the job is not pending"]
    assert scheduler.books.hosts == {host.name: {SLOTS: 1}}

    host.finish(host.started[1])
    assert (cores.in_use(host), scheduler.books.hosts, len(host.started)) == ({}, {}, 2)


def test_16_the_controller_refuses_to_book_anything_twice():
    cores = Cluster()
    small, other = cores.add_host("a", slots=1), cores.add_host("b")
    first, for_its_slot, for_its_licence = cores.submit(**LICENSED), cores.submit(), cores.submit(**LICENSED)
    wanted = (first, small), (for_its_slot, small), (for_its_licence, other)
    cores.propose(*(cores.decide(job, host) for job, host in wanted))
    cores.dispatch(first, other)
    assert refusals(cores) == [
        "host a has too little slots free",
        "too little licence is free",
        "the job is not pending",
    ]
    assert ([attempt.job for attempt in small.started], other.started) == ([first], [])


def test_16_a_late_copy_of_a_refused_decision_starts_nothing():
    cores = Cluster()
    host = cores.add_host()
    decision = cores.decide(cores.submit(), host)
    cores.operate("close", host)
    cores.propose(decision)
    cores.operate("open", host)
    cores.propose(decision)
    assert (refusals(cores), host.started) == (["host a takes no jobs"], [])


def test_16_the_refusal_of_an_earlier_decision_leaves_the_latest_in_the_books():
    cores = Cluster()
    closed, other, scheduler = cores.add_host("a"), cores.add_host("b"), cores.add_scheduler()
    cores.operate("close", closed)
    cores.feed.held = True
    earlier = cores.decide(cores.submit(), closed)
    scheduler.observe(cores.log[-1:])
    scheduler.claim(latest := cores.decide(earlier.attempt.job, other))
    cores.propose(earlier)
    scheduler.observe(cores.log[-1:])
    assert refusals(cores) == ["host a takes no jobs"]
    assert (scheduler.unanswered, scheduler.books.hosts) == ([latest], {other.name: {SLOTS: 1}})


def test_17_a_refusal_has_a_reason_spares_the_rest_of_its_batch_and_the_job_goes_elsewhere():
    cores = Cluster()
    closed, other = cores.add_host("a", slots=1), cores.add_host("b", slots=2)
    cores.add_scheduler()
    cores.feed.held = True
    job = cores.submit(array=((1, 2, 1),))
    cores.operate("close", closed)
    cores.feed.deliver()  # the submission, and not yet the closing
    cores.settle()
    assert [fact.allocation.host for fact in cores.log[-1].facts] == ["a", "b"]
    assert (refusals(cores), len(other.started)) == (["host a takes no jobs"], 1)

    cores.feed.held = False
    cores.settle()
    assert (closed.started, len(other.started), len(refusals(cores))) == ([], 2, 1)
    assert not cores.state.jobs[job].pending


def test_17_a_scheduler_that_is_refused_again_and_again_adds_its_books_up_afresh():
    cores = Cluster()
    full, scheduler = cores.add_host("a", slots=1), cores.add_scheduler()
    cores.submit()
    other = cores.add_host("b", slots=2)
    scheduler.planner.occupancy.remove(full.started[0])  # a drift that no fact would ever mend
    cores.feed.held = True
    job = cores.submit()
    for _ in range(20):
        while cores.feed.waiting:
            cores.feed.deliver()
        cores.settle()
    assert set(refusals(cores)) == {"host a has too little slots free"}
    assert [attempt.job for attempt in other.started] == [job]
    books.check_scheduler(scheduler)


@pytest.mark.slow
@pytest.mark.parametrize("limits", [True, False], ids=["with time limits", "without"])
@pytest.mark.parametrize("whole", ["--cpus=4", "--exclusive"])
def test_18_a_whole_host_is_kept_for_a_large_job_amid_endless_small_ones(cluster, site, whole, limits):
    def limit(duration):
        return ["--time", duration] * limits

    cluster.start_worker()
    latch = cluster.latch()
    cluster.await_state(blocker := cluster.submit(latch.wait, *limit("1h")), "RUN")
    misfit = cluster.xce("submit", "--cpus", 5, "--", "true")
    assert "No host has slots=5" in misfit.stderr
    large = cluster.submit("echo large >> starts", whole, *limit("1h"))
    small = cluster.submit(
        "echo small >> starts; sleep 0.0$((XCE_ARRAY_INDEX % 9))", "--array", "1-1000000", *limit("50m")
    )
    if limits:
        cluster.await_lines("starts", 10)  # those that end in time may pass
        cluster.xce("modify", blocker, "--time", "40m")  # as if twenty minutes had gone by
    until(lambda: f"job {large}" in cluster.xce("why", small).stdout, "the room to be kept")
    until(lambda: cluster.charged() == {"w1": 1}, "the small ones to leave")
    passed = len(cluster.lines("starts"))

    latch.open()
    assert cluster.await_lines("starts", passed + 2)[passed:][:2] == ["large", "small"]
    assert "cannot start as the cluster is now" in cluster.xce("why", int(misfit.stdout)).stdout


@pytest.mark.slow
def test_19_a_verdict_is_the_same_whenever_the_parent_leaves_memory(cluster):
    (address,) = cluster.init()
    controller = start_patched_controller(cluster, address, FORGETFUL)
    cluster.start("scheduler")
    cluster.start_worker()
    with doors_of(cluster) as doors:
        good, bad = cluster.submit("true", "--hold"), cluster.submit("false", "--hold")

        def children():
            return [door.submit(["true"], after=parent, hold=True) for door in doors.values() for parent in (good, bad)]

        early = children()
        cluster.xce("release", good, bad)
        await_purge(cluster, good, bad)
        end(controller)
        start_patched_controller(cluster, address, FORGETFUL)
        jobs = early + children()
        cluster.xce("release", *jobs, status=None)
        cluster.xce("wait", *jobs, status=1)
        assert [row["reason"] for row in cluster.json("jobs", *jobs)] == [None, "dependency"] * 2 * len(doors)

        for door in doors.values():
            with pytest.raises(Refused, match="9999"):
                door.submit(["true"], after=9999)
        assert cluster.submit("true") == jobs[-1] + 1


@pytest.mark.slow
def test_20_the_largest_array_is_listed_in_pages_outlasts_a_restart_and_holds_up_nobody(cluster, site):
    site.configure("queues: {normal: {default: true}, other: {priority: 90}}\n")
    cluster.start_worker()

    def another_is_served():
        assert cluster.xce("run", "--queue", "other", "--", "echo", "served").stdout == "served\n"

    with doors_of(cluster) as doors:
        job = cluster.submit(
            "echo $XCE_ARRAY_INDEX >> runs; sleep 0.1", "--array", f"1-{ARRAY_ELEMENTS}", "--output", "/dev/null"
        )
        cluster.await_lines("runs", 10)
        listing = cluster.popen("jobs", job, "--json", preexec_fn=cap_memory)
        assert len(list(islice(listing.stdout, 5000))) == 5000
        another_is_served()  # while that reader has millions of rows to go
        listing.stdout.close()
        page = doors["http"].api.get("/jobs", id=job)
        following = doors["http"].api.get("/jobs", id=job, cursor=page["next"])
        assert [row["index"] for row in page["items"] + following["items"]] == list(range(1, 201))
        assert f"-{ARRAY_ELEMENTS}]" in run(cluster, "squeue", "-o", "%i", preexec_fn=cap_memory).stdout
        assert f"-{ARRAY_ELEMENTS}]" in cluster.xce("jobs", preexec_fn=cap_memory).stdout
        assert str(ARRAY_ELEMENTS) in run(cluster, "bjobs", "-A", preexec_fn=cap_memory).stdout

        site.start_controller(site.kill_primary())
        end(site.scheduler)
        cluster.start("scheduler")
        cluster.await_lines("runs", len(cluster.lines("runs")) + 10)
        cluster.xce("cancel", job)
        another_is_served()
        cluster.xce("wait", job, status=1)
    runs = cluster.lines("runs")
    assert len(set(runs)) == len(runs)
    assert "UNAVAIL" not in cluster.logs() and "silent" not in cluster.logs()
    assert not cluster.charged()


def cap_memory():
    """Far too little for a list of the elements."""
    resource.setrlimit(resource.RLIMIT_DATA, (150 * MIB,) * 2)


@pytest.mark.slow
def test_20_a_larger_range_is_refused_without_being_expanded(cluster, site):
    with doors_of(cluster) as doors:
        for last in (ARRAY_ELEMENTS + 1, 2_000_000_000):
            for door in doors.values():
                with pytest.raises(Refused, match=f"{ARRAY_ELEMENTS:,}"):
                    door.submit(["true"], array=f"1-{last}")
        for words in (
            ["xce", "submit", "--array=1-2000000000:2", "--"],
            ["bsub", "-J", "a[1-2000000000:2]"],
            ["sbatch", "--array=1-2000000000:2", "--wrap"],
        ):
            refused = run(cluster, *words, "true", status=None, preexec_fn=cap_memory)
            assert refused.returncode and f"{ARRAY_ELEMENTS:,}" in refused.stderr
    assert cluster.json("jobs", "--all") == []
