"""Servers whose primary dies or freezes, that restart, and that fall far behind."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.api.test_access import metrics
from tests.api.tools import Api, anonymous, start_server, token
from tests.faults.site import Site, await_log, end, freeze, thaw
from tests.harness import until
from xce.client.connection import Connection
from xce.controller.feed import TAIL_WEIGHT
from xce.home import Home

pytestmark = pytest.mark.slow


def keep_submitting(writer, reader, submitted, enough):
    while not enough.is_set():
        job = writer.submit("echo $XCE_JOB_ID >> runs")
        assert job in [row["id"] for row in reader.all(limit=1000)]  # the other client may be far ahead by now
        submitted.append(job)


def test_every_job_is_listed_at_once_and_streams_lose_nothing_across_failovers(cluster):
    site, latch = Site(cluster, controllers=2), cluster.latch()
    cluster.start_worker()
    servers, secret = [start_server(cluster, "--listen", "127.0.0.1:0") for _ in range(2)], token(cluster)
    one, other = (Api(server.url, secret) for server in servers)
    start, submitted, enough = one.get("/jobs")["last_event"], [], threading.Event()
    long = one.submit(f"echo before; {latch.wait}; echo after")

    def await_more():
        wanted = len(submitted) + 10
        until(lambda: len(submitted) >= wanted or any(each.done() for each in clients), "more submissions")

    with (
        ThreadPoolExecutor() as pool,
        one.events(after=start) as unbroken,
        one.http.stream("GET", f"/jobs/{long}/logs?follow=true") as output,
    ):
        lines, waiter = output.iter_lines(), pool.submit(other.wait, long)
        assert next(lines) == "before"
        clients = [pool.submit(keep_submitting, one, reader, submitted, enough) for reader in (one, other)]
        try:
            await_more()
            for _ in range(2):
                address = site.kill_primary()
                await_more()
                await_log(site.start_controller(address), "standing by")
        finally:
            enough.set()
            latch.open()
        for client in clients:
            client.result()
        assert (list(lines), waiter.result()) == (["after"], {"DONE": 1})
        cluster.xce("wait", *submitted)
        last = one.get("/jobs")["last_event"]
        seen = []
        while not seen or seen[-1][0] != last:
            seen += [event for event in [next(unbroken)] if event[1] == "job"]
    assert sorted(map(int, cluster.lines("runs"))) == sorted(submitted) == list(range(long + 1, max(submitted) + 1))
    assert [name for name, _, _ in seen] == [f"1-{number}" for number in range(1, len(seen) + 1)]
    assert [data for _, _, data in seen if data["id"] == long] == cluster.json("story", long)
    assert metrics(other)["xce_failovers_total",] == 2
    assert metrics(other)["xce_rejoin_rounds_total",] >= 2

    # It resumes on another server, and on one that was killed and has missed a job.
    end(servers[0])
    missed = other.submit()
    other.wait(missed)
    back = Api(start_server(cluster, "--listen", servers[0].url.removeprefix("http://")).url, secret)
    for api in (other, back):
        with api.events({"Last-Event-ID": seen[20][0]}, follow=False) as events:
            *rest, _ = events
        assert rest[: len(seen) - 21] == seen[21:]
        assert [data for _, _, data in rest[len(seen) - 21 :]] == cluster.json("story", missed)
    assert back.all() == other.all()


def test_without_a_primary_it_says_so_and_far_behind_it_catches_up(cluster):
    site = Site(cluster)
    cluster.start_worker()
    server = start_server(cluster)
    api = Api(server.url, token(cluster))
    first = api.submit()
    api.wait(first)
    assert cluster.json("status")["api"] == server.url
    assert "4 daemons answered" in cluster.xce("doctor", status=None).stdout

    with api.events(status_only=True) as events, anonymous(server.url) as balancer:
        freeze((primary := site.primary).pid)
        next(data for _, _, data in events if not data["current"])
        assert [balancer.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        assert api.get("/jobs", 503)["error"].startswith("Unavailable")
        thaw(primary.pid)
        next(data for _, _, data in events if data["current"])

    freeze(server.pid)
    api_missed = cluster.ended(cluster.submit("exit 7"))
    connection = Connection(Home(str(cluster.home)))
    for _ in range(TAIL_WEIGHT // 200 + 1):
        requests = [{"op": "Submit", "key": str(n), "argv": [b"true"], "options": {"hold": True}} for n in range(200)]
        newest = connection.write("SubmitMany", environment=[], submissions=requests)[-1]["result"]["results"][0]["job"]
    connection.close()
    thaw(server.pid)
    until(lambda: api.http.get("/status").status_code == 200, "it to catch up")
    assert server.log.read_text().count("took a snapshot") == 2
    assert api.get("/status")["jobs"]["HELD"] == newest - 2
    for order in ("newest", "oldest"):  # a search goes through them in many stretches
        assert api.all(name="*", order=order, limit=999) == api.all(order=order, limit=1000)
    assert [row["id"] for row in api.all(name="sh", limit=1)] == [api_missed["id"], first]
    assert [(row["id"], row["exit_code"]) for row in api.all(state="DONE,EXIT")] == [(api_missed["id"], 7), (first, 0)]


def test_a_restore_voids_tokens_and_old_event_ids_and_replaces_the_history(cluster):
    site = Site(cluster)
    server = start_server(cluster)
    old = Api(server.url, token(cluster))
    kept = old.submit(hold=True)
    cluster.xce("backup", "saved")
    lost = old.submit(hold=True)
    old.post(f"/jobs/{lost}/cancel")
    last = old.get("/jobs")["last_event"]
    address = site.kill_primary()
    cluster.xce("restore", "saved", "--force")
    site.start_controller(address)
    api = Api(server.url, token(cluster))
    old.get("/jobs", 401)
    assert [row["id"] for row in api.all()] == [kept]
    later = api.submit(hold=True)
    assert [row["id"] for row in api.all(name="sh") + api.all(name="sh", order="oldest")] == [later, kept, kept, later]
    api.get("/events", 410, after=last)
    with pytest.raises(httpx.RemoteProtocolError), api.events() as events:
        next(events)
        assert end(server, signal.SIGTERM) == 0
        list(events)


def test_the_jobs_that_a_restore_adopted_are_listed(cluster):
    site, first, second = Site(cluster), cluster.latch(), cluster.latch()
    cluster.start_worker()
    kept = cluster.submit("true", "--hold")
    cluster.xce("backup", "saved")
    ending, running = cluster.submit(first.wait), cluster.submit(second.wait)
    for job in (ending, running):
        cluster.await_state(job, "RUN")
    address = site.kill_primary()
    cluster.xce("restore", "saved", "--force")
    site.start_controller(address)
    api = Api(start_server(cluster).url, token(cluster))
    until(lambda: api.http.get(f"/jobs/{ending}").is_success and api.http.get(f"/jobs/{running}").is_success)

    def check(ids):
        for filters in ({}, {"limit": 1}, {"name": "sh"}, {"name": "sh", "limit": 1}):
            assert [row["id"] for row in api.all(**filters)] == ids[::-1]
            assert [row["id"] for row in api.all(order="oldest", **filters)] == ids
        assert [row["id"] for job in [*ids, running + 1] for row in api.all(id=job)] == ids

    check([kept, ending, running])
    first.open()
    api.wait(ending)
    check([kept, ending, running, api.submit(hold=True)])


def test_the_events_go_on_past_one_of_a_job_that_a_restore_lost(cluster):
    site, latch = Site(cluster), cluster.latch()
    for name in ("one", "two"):
        cluster.start_worker(name)
    cluster.xce("backup", "saved")
    lost = cluster.submit(latch.wait, "--hosts", 2)  # no one host can vouch for it, so it is not adopted
    until(lambda: cluster.job(lost)["started_at"], "the job to start")
    address = site.kill_primary()
    cluster.xce("restore", "saved", "--force")
    site.start_controller(address)
    api = Api(start_server(cluster).url, token(cluster))
    later = api.submit()
    api.wait(later)
    generation = api.get("/jobs")["last_event"].partition("-")[0]
    with api.events(after=f"{generation}-0", follow=False) as events:
        seen = {(data["id"], data["event"]) for _, kind, data in events if kind == "job"}
    assert {(lost, "stale"), (later, "ended")} <= seen
