"""One user's runaway script leaves room for the workers and the other users."""

import asyncio
import json
import socket
from collections import Counter
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from msgspec import msgpack

from tests.api.tools import Api, anonymous, start_server, token
from tests.harness import PATIENCE, until
from tests.limits.caps import capped
from xce.client.connection import Connection
from xce.controller.turns import Turns
from xce.home import Home
from xce.model import limits
from xce.model.address import parse_address
from xce.model.errors import XceError
from xce.model.host import HostInfo
from xce.net import shares, tls
from xce.net.shares import Connections, Lanes, TooManyConnections
from xce.protocol import requests
from xce.protocol.daemons import Join
from xce.protocol.framing import frame

FILES = 200  # so 100 connections, and 50 for one user


def fill(stack, connections, user):
    for held in range(1000):
        try:
            stack.enter_context(connections.holding(user))
        except TooManyConnections:
            return held
    return None


def test_each_runaway_gets_half_of_what_is_left():
    connections = Connections(64)
    for _ in range(2):
        with ExitStack() as stack:
            assert [fill(stack, connections, user) for user in "abcd"] == [32, 16, 8, 4]


def test_a_flood_of_requests_waits_only_behind_itself():
    async def play():
        turns, at_work, done = Turns(), [], asyncio.Event()

        async def ask(user, request):
            await turns.begin(user)
            async with turns.taking(user, request, lambda: None):
                at_work.append((user, type(request)))
                await done.wait()

        others = [("ada", requests.Status()), ("bo", requests.Select()), *[("cy", requests.Wait(()))] * 100]
        others += [("di", requests.Submit("key", requests.Options()))] * 1000
        tasks = [asyncio.create_task(ask(*each)) for each in [("ada", requests.Select())] * 1000 + others]
        await asyncio.sleep(0)
        assert ("bo", requests.Select) in at_work
        assert len(at_work) < 60  # in one turn of the loop
        for _ in range(1000):
            await asyncio.sleep(0)
        assert Counter(at_work) == {
            ("ada", requests.Select): limits.REQUESTS_AT_ONCE,
            ("ada", requests.Status): 1,
            ("bo", requests.Select): 1,
            ("cy", requests.Wait): 100,
            ("di", requests.Submit): limits.SUBMISSIONS_PER_REQUEST,
        }
        done.set()
        await asyncio.gather(*tasks)
        assert len(at_work) == len(tasks)

    asyncio.run(play())


def test_a_waiting_request_is_reassured_only_while_its_lane_moves(monkeypatch):
    monkeypatch.setattr(shares, "_SIGN_OF_LIFE_EVERY", 0)

    async def play():
        lanes, signs, one_may_end = Lanes(), [], asyncio.Semaphore(0)

        async def ask(number):
            async with lanes.taking("ada", lambda: signs.append(number)):
                await one_may_end.acquire()
                raise XceError("no")

        tasks = [asyncio.create_task(ask(number)) for number in range(limits.REQUESTS_AT_ONCE + 3)]
        for step, heard in (tasks[0].cancel, 0), (one_may_end.release, 1):
            step()
            for _ in range(20):
                await asyncio.sleep(0)
            assert signs.count(len(tasks) - 1) == heard
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    asyncio.run(play())


def hold_connections(stack, home, count):
    for _ in range(count):
        stack.enter_context(closing(Connection(Home(str(home))))).call("Resources")


def join_at_once(stack, cluster, address, count):
    """Workers that all come from one address."""
    connections = []
    for name in (f"node{number}" for number in range(count)):
        plain = stack.enter_context(socket.create_connection(parse_address(address), PATIENCE))
        context = tls.context(Home(str(cluster.home)), "worker", name)
        connections.append(connection := stack.enter_context(context.wrap_socket(plain)))
        join = Join(name, HostInfo({"slots": 0}, "boot", name), holds_attempts=False, generation=0)
        connection.sendall(frame(msgpack.encode(join)))
    for connection in connections:
        until(lambda connection=connection: b"Joined" in connection.recv(1 << 16), "a worker to be let in")


@pytest.mark.slow
def test_commands_past_their_share_are_refused_and_workers_still_join(cluster):
    (address,) = cluster.init()
    cluster.start_controller(address, preexec_fn=capped(60, files=FILES))
    cluster.start("scheduler")
    cluster.join_worker("login", trusted=True)
    cluster.join_worker("small", trusted=True, preexec_fn=capped(60, files=FILES // 2))
    (cluster.work / "big.sh").write_text("true\n" * 500_000)  # it is still being sent when the refusal comes

    def refusal(**settings):
        return cluster.xce("submit", "big.sh", status=1, **settings).stderr

    def is_served(**settings):
        return cluster.xce("jobs", status=None, **settings).returncode == 0

    with ExitStack() as stack:
        hold_connections(stack, cluster.machine("small")["XCE_HOME"], FILES // 8)
        assert "You have 25 connections open" in refusal(env=cluster.machine("small"))
        hold_connections(stack, cluster.home, FILES // 8)
        for said in refusal(), refusal(env=cluster.machine("login")):
            assert "You have 50 connections open" in said
            assert "100 for all" in said
        join_at_once(stack, cluster, address, FILES // 3)  # more than a user may hold
    until(lambda: is_served() and is_served(env=cluster.machine("small")), "the connections to be let go")


@pytest.mark.slow
def test_a_flood_of_submissions_is_all_taken(site):
    program = """if True:
        import xce
        from concurrent.futures import ThreadPoolExecutor
        client = xce.Client()
        with ThreadPoolExecutor(100) as pool:
            futures = [pool.submit(client.submit, ["true"], hold=True) for _ in range(500)]
            futures += [client.submit_nowait(["true"], hold=True) for _ in range(3000)]
        print(len({str(future.result()) for future in futures}))
    """
    assert site.xce("-c", program, program="python").stdout == "3500\n"


@pytest.mark.slow
def test_http_connections_past_a_users_share_and_past_all_are_refused(site):
    server = start_server(site, "--listen", "127.0.0.1:0", preexec_fn=capped(60, 1 << 30, files=FILES))
    api, port = Api(server.url, token(site)), urlsplit(server.url).port

    with ExitStack() as stack:

        def ask(path):
            """On a connection that is then left open."""
            connection = stack.enter_context(closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE)))
            connection.request("GET", path, headers={"Authorization": f"Bearer {api.token}"})
            reply = connection.getresponse()
            return reply.status, json.load(reply).get("error")

        assert {ask("/api/v1/queues") for _ in range(FILES // 4)} == {(200, None)}
        for _ in range(FILES):  # more than all, so a refused one must be closed
            status, error = ask("/api/v1/queues")
            assert (status, error.partition(",")[0]) == (429, "You have 50 connections open")
        assert {ask("/healthz") for _ in range(FILES // 4)} == {(200, None)}
        assert ask("/healthz") == (503, "The server is at its limit of 100 connections.")
    until(lambda: api.http.get("/queues").status_code == 200, "the connections to be let go")
    with anonymous(server.url) as balancer:
        assert [balancer.head(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    server.terminate()
    server.wait(PATIENCE)
