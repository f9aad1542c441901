"""The client and the executor while primaries die."""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import xce
from tests.faults.site import Site, freeze, thaw
from tests.harness import PATIENCE, until

pytestmark = pytest.mark.slow


def test_submissions_events_and_futures_go_on_through_failovers(cluster, enter):
    site = Site(cluster, controllers=2)
    cluster.join_worker("far")
    enter(cluster)
    gate, client = cluster.work / "gate", xce.Client()

    def behind_gate(number):
        while not os.path.exists(gate):
            time.sleep(0.05)
        return -number

    def read_until(stream, name):
        seen = []
        for event in stream:
            seen.append(event)
            if (event.event, event.id) == ("ended", name()):
                break
        return seen

    last = []
    with xce.Executor() as executor, ThreadPoolExecutor() as threads:
        followed = threads.submit(read_until, client.events(), lambda: last and last[0])
        results = executor.map(behind_gate, range(3), timeout=3 * PATIENCE)
        until(lambda: len(client.jobs(state="RUN")) == 3, "the array to run")
        ids = []
        for turn in range(3):
            dead, futures = threads.submit(site.kill_primary), []
            while not dead.done() or len(futures) < 100:  # so that some are in flight when it dies
                futures += [client.submit_nowait(["true"], hold=True, name=f"{turn}-{len(futures)}")]
                futures[max(len(futures) - 20, 0)].result()
            ids += [future.result() for future in futures]
            assert client.jobs(ids[-1])[0].state == "HELD"
            site.start_controller(dead.result())
        gate.touch()
        assert list(results) == [0, -1, -2]
        last.append(client.submit(["true"], hold=True))
        client.cancel(*last)
        assert followed.result(PATIENCE) == list(client.events(after="", follow=False))

    held = client.jobs(state="HELD")
    assert [job.id for job in held] == sorted(ids)
    assert set(Counter(job.name for job in held).values()) == {1}


def test_a_future_names_the_restore_that_fails_it_and_its_job_goes_on(cluster, enter):
    site, latch = Site(cluster), cluster.latch()
    worker = cluster.start_worker()
    cluster.await_host("w1")
    cluster.xce("backup", "saved")
    enter(cluster)
    with xce.Executor() as executor:
        future = executor.submit(os.system, latch.wait)
        until(future.running, "the job to run")
        freeze(worker.pid)  # so that the job is still unknown when the executor asks about it
        site.kill_primary()
        cluster.xce("restore", "saved", "--force")
        site.start_controller()
        assert "restored from a backup" in str(future.exception(PATIENCE))
    thaw(worker.pid)
    latch.open()
    until(lambda: [row["state"] for row in cluster.json("jobs", "--all")] == ["DONE"], "the job to be adopted and end")


def test_a_cursor_of_a_restored_cluster_resumes_its_events(personal, enter):
    personal.xce("backup", "saved")
    personal.xce("down")
    personal.xce("restore", "saved", "--force")
    personal.xce("up")
    enter(personal)
    with xce.Client() as client:
        first, *rest = client.events(client.submit(["true"]))
        assert list(client.events(first.id, after=first.cursor)) == rest
