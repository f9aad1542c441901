"""A host that is cut off, killed or frozen, and what its return repairs."""

import resource
import time

import pytest

from tests.faults.site import await_death, end, note_of, outcome, seconds_of, spooled
from tests.harness import until
from xce.home import Home
from xce.worker.keeper import procs

ELEMENTS = 1000
ROUNDING = 0.005


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("outage", ["no controller", "link cut"])
def test_an_array_that_ends_in_an_outage_gets_its_true_outcomes(cluster, site, proxy, outage):
    cluster.start_worker("w1", "--controller", proxy.address, slots=ELEMENTS)
    latch = cluster.latch()
    work = f"i=$XCE_ARRAY_INDEX; echo $i >> runs; {latch.wait}; : > end$i; exit $((i % 256))"
    job = cluster.submit(work, "--array", f"1-{ELEMENTS}", "--resource", "licence=1", "--output", "/dev/null")
    cluster.await_lines("runs", ELEMENTS)
    assert cluster.charged() == {"w1": ELEMENTS, "licence": ELEMENTS}

    site.kill_primary() if outage == "no controller" else proxy.cut()
    latch.open()
    until(lambda: len(spooled(cluster).unacknowledged) == ELEMENTS, "the array to end")
    all_ended_by = time.time()
    if outage == "no controller":
        site.start_controller()
    else:
        assert cluster.charged() == {"w1": ELEMENTS, "licence": ELEMENTS}
        proxy.heal()
    cluster.xce("wait", job, status=1)

    rows = cluster.json("jobs", job)
    assert [(row["index"], *outcome(row)) for row in rows] == [
        (index, *(("EXIT", "failed") if index % 256 else ("DONE", None)), index % 256, 1)
        for index in range(1, ELEMENTS + 1)
    ]
    for row in rows:
        last_act = (cluster.work / f"end{row['index']}").stat().st_mtime
        assert last_act - ROUNDING <= seconds_of(row["finished_at"]) <= all_ended_by + ROUNDING
    assert sorted(map(int, cluster.lines("runs"))) == list(range(1, ELEMENTS + 1))
    assert not cluster.charged()
    assert "found by rejoin round" in cluster.story(f"{job}_7")


def test_forgetting_a_host_frees_its_jobs_and_they_die_if_it_returns(cluster, site):
    worker, latch = cluster.start_worker(), cluster.latch()
    moving = cluster.submit(f"echo $XCE_HOSTS >> moving; {latch.wait}")
    only_once = cluster.submit(latch.wait, "--no-rerun", "--resource", "licence=1")
    stale = [note_of(cluster, job)[1].main for job in (moving, only_once)]
    assert "Stop its worker" in cluster.xce("host", "forget", "w1", status=1).stderr

    end(worker)
    cluster.await_host("w1", ["DISCONNECTED"])
    cluster.xce("host", "forget", "w1")
    assert cluster.json("hosts") == []
    assert not cluster.charged()
    assert outcome(cluster.job(only_once)) == ("EXIT", "lost", None, 1)
    cluster.start_worker("w2")
    assert cluster.await_lines("moving", 2) == ["w1", "w2"]

    cluster.start_worker("w1")
    for process in stale:
        await_death(process)
    latch.open()
    assert outcome(cluster.ended(moving)) == ("DONE", None, 0, 2)
    assert outcome(cluster.job(only_once)) == ("EXIT", "lost", None, 1)
    until(lambda: not cluster.charged(), "the stale attempts to be released")


def test_a_forced_cancel_ends_the_job_at_once_and_charges_its_host_until_it_is_dead(cluster, site, proxy):
    cluster.start_worker("w1", "--controller", proxy.address)
    job = cluster.submit(cluster.latch().wait, "--resource", "licence=1")
    process = note_of(cluster, job)[1].main
    proxy.cut()
    cluster.await_host("w1", ["DISCONNECTED"])

    cluster.xce("cancel", "--force", job)
    ended = cluster.job(job)
    assert outcome(ended) == ("EXIT", "cancelled", None, 1)
    assert cluster.charged() == {"w1": 1}
    assert procs.is_alive(process)

    proxy.heal()
    until(lambda: not cluster.charged(), "the host to be released")
    assert not procs.is_alive(process)
    assert cluster.job(job) == ended


@pytest.mark.slow
def test_a_worker_that_cannot_save_a_new_controllers_address_stays_and_uses_it(cluster, site_with_standby):
    site, worker = site_with_standby, cluster.join_worker("node")
    cluster.xce("run", "--", "true")
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (0, 0))  # for it, the disk is full
    home = Home(cluster.machine("node")["XCE_HOME"])
    home.save_cluster(home.cluster()._replace(controllers=site.addresses[1:]))
    for _ in site.addresses:
        site.start_controller(site.kill_primary())
        assert cluster.xce("run", "--", "echo", "served").stdout == "served\n"
    assert home.cluster().controllers == site.addresses[1:]
