"""What every back end of the log must do. To add one, add it to `BACK_ENDS`."""

import asyncio
import functools
import random
import socket
from contextlib import ExitStack
from unittest.mock import patch

import pytest

from tests.etcd_cluster import Etcd
from xce.model.limits import MIB
from xce.store.log import Deposed
from xce.store.settings import EtcdSettings, open_log
from xce.store.sqlite_log import SqliteLog


class Sqlite:
    def __init__(self, folder, _):
        self._folder = folder

    def open(self):
        """One more controller's handle on the same log."""
        return SqliteLog(str(self._folder))

    async def expire(self, log):
        """Takes the lead from a controller without its knowing."""
        (self._folder / "primary.lock").unlink()


class Replicated:
    def __init__(self, folder, resources):
        self._settings = EtcdSettings(resources.enter_context(Etcd(folder)).endpoints)
        resources.enter_context(patch("xce.store.etcd_election.LEASE_SECONDS", 1000))  # a busy machine costs no lease

    def open(self):
        return open_log(self._settings, "cluster", "")

    async def expire(self, log):
        from xce.store.etcd_client import EtcdClient

        client = EtcdClient(self._settings)
        (holder,) = await client.range(b"/xce/cluster/primary")
        await client.revoke(holder.lease)
        await client.close()


BACK_ENDS = {"sqlite": Sqlite, "etcd": Replicated}


class Logs:
    def __init__(self, back_end, addresses):
        self.expire, self._back_end, self._open = back_end.expire, back_end, []
        self.a, self.b = addresses

    def open(self):
        self._open.append(self._back_end.open())
        return self._open[-1]

    async def close(self, *logs):
        for log in logs or list(self._open):
            self._open.remove(log)
            await log.close()

    async def lead(self, address=None):
        log = self.open()
        term = await log.campaign(address or self.a)
        assert term is not None
        return log, term


@pytest.fixture(params=BACK_ENDS)
def logs(request, tmp_path):
    with ExitStack() as resources:
        # A rival may knock at the primary's address, to see whether it lives.
        doors = [resources.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        addresses = [f"127.0.0.1:{door.getsockname()[1]}" for door in doors]
        yield Logs(BACK_ENDS[request.param](tmp_path, resources), addresses)


def in_event_loop(test):
    async def run(logs):
        try:
            await test(logs)
        finally:
            await logs.close()

    return functools.wraps(test)(lambda logs: asyncio.run(run(logs)))


async def entries(log, after=0):
    found = []
    while more := await log.follow(found[-1][0] if found else after):
        found += more
    return found


@in_event_loop
async def test_a_new_log_is_empty(logs):
    log = logs.open()
    assert (await log.primary(), await log.follow(0), await log.load_snapshot()) == (None, [], None)


@in_event_loop
async def test_one_controller_leads_at_a_time_and_each_in_a_later_term(logs):
    first, term = await logs.lead(logs.a)
    second = logs.open()
    assert await second.campaign(logs.b) is None
    assert await second.primary() == logs.a
    await logs.close(first)
    assert await second.campaign(logs.b) > term
    assert await logs.open().primary() == logs.b


@in_event_loop
async def test_entries_outlive_their_writer_and_are_followed_in_order_from_any_position(logs):
    log, term = await logs.lead()
    written = [(position, bytes([position % 256]) * position) for position in range(1, 601)]
    for position, data in written:
        await log.append(term, position, data)
    await logs.close(log)
    for after in (0, 9, 600):
        assert await entries(logs.open(), after) == written[after:]


@in_event_loop
async def test_a_retried_append_lands_once(logs):
    log, term = await logs.lead()
    for _ in range(2):
        await log.append(term, 1, b"one")
    assert await entries(log) == [(1, b"one")]


@in_event_loop
async def test_a_used_position_takes_no_other_bytes(logs):
    log, term = await logs.lead()
    await log.append(term, 1, b"one")
    with pytest.raises(Deposed):
        await log.append(term, 1, b"other")
    assert await entries(log) == [(1, b"one")]


@in_event_loop
async def test_a_deposed_primary_appends_nothing(logs):
    old, old_term = await logs.lead(logs.a)
    await old.append(old_term, 1, b"one")
    await logs.expire(old)
    new, new_term = await logs.lead(logs.b)
    with pytest.raises(Deposed):
        await old.append(old_term, 2, b"stale")
    await new.append(new_term, 2, b"two")
    assert await entries(old) == [(1, b"one"), (2, b"two")]


@in_event_loop
async def test_snapshots_trim_the_log_and_a_follower_that_is_behind_sees_the_gap(logs):
    log, term = await logs.lead()
    for position in range(1, 7):
        await log.append(term, position, b"%d" % position)
    follower = logs.open()
    for position in (4, 6):
        await log.save_snapshot(position, b"up to %d" % position)
        assert (await follower.load_snapshot())[1] == b"up to %d" % position
        assert [found for found, _ in await entries(follower, position)] == list(range(position + 1, 7))
    assert (await follower.follow(1))[0][0] > 2


@in_event_loop
async def test_a_primary_that_resigns_has_a_successor_at_once_and_may_win_again(logs):
    first, term = await logs.lead(logs.a)
    await first.resign()
    second, second_term = await logs.lead(logs.b)
    await second.resign()
    assert await first.campaign(logs.a) > second_term > term
    with pytest.raises(Deposed):
        await first.append(term, 1, b"of its earlier term")


@in_event_loop
async def test_entries_and_snapshots_may_be_larger_than_a_request_to_etcd(logs):
    log, term = await logs.lead()
    large, other = (random.Random(seed).randbytes(5 * MIB + 1) for seed in (1, 2))
    for position, data in ((1, large), (1, large), (2, b"small")):
        await log.append(term, position, data)
    with pytest.raises(Deposed):
        await log.append(term, 1, other)
    assert await entries(logs.open()) == [(1, large), (2, b"small")]
    await log.save_snapshot(2, other)
    assert (await logs.open().load_snapshot())[1] == other


@in_event_loop
async def test_the_position_may_jump_as_at_a_restore(logs):
    log, term = await logs.lead()
    await log.append(term, 1, b"before")
    await log.append(term, 10**9, b"after")
    assert await entries(logs.open(), 1) == [(10**9, b"after")]
