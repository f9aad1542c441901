"""The primary's lease, under load."""

import asyncio
import time

import pytest

from xce.store.etcd_log import EtcdLog
from xce.store.settings import EtcdSettings


@pytest.mark.slow
def test_a_primary_whose_event_loop_is_crowded_keeps_its_lease(etcd):
    async def lead_through_slow_turns():
        log = EtcdLog(EtcdSettings(etcd.endpoints), "cluster")
        assert await log.campaign("127.0.0.1:1")
        term = asyncio.ensure_future(log.hold())
        for turn in range(70):
            time.sleep(min(turn * 0.01, 0.2))  # noqa: ASYNC251  what thousands of workers that join do to each turn
            await asyncio.sleep(0)
        assert not term.done(), term.exception()
        assert await log.primary() == "127.0.0.1:1"
        term.cancel()
        await log.close()

    asyncio.run(lead_through_slow_turns())
