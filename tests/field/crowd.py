"""Hundreds of workers in one process. Each has the real dialer and cores, and its own certificate, but its jobs have
no processes. They print what befalls them, an event and a name to a line.
"""

import asyncio
import sys
import time

import uvloop
from msgspec import msgpack

from xce.home import Home
from xce.model.host import HostInfo
from xce.model.units import now_ms
from xce.net import tls
from xce.net.dial import Dialer
from xce.net.runtime import race
from xce.protocol import daemons
from xce.worker import core as worker
from xce.worker.keeper import core as keeper
from xce.worker.keeper.records import Ledger

sleep, decode = asyncio.sleep, msgpack.Decoder(daemons.ToWorker).decode


def say(*words):
    print(*words, flush=True)


async def sleep_aloud(seconds):
    """A dialer sleeps only before it dials again."""
    if name := getattr(asyncio.current_task(), "worker", None):
        say("pause", name, seconds)
    await sleep(seconds)


class StandIn:
    def __init__(self, home, name):
        self._name, self._keeper = name, keeper.Keeper("boot", name, Ledger(), list)
        self._worker = worker.Worker(name, HostInfo({"slots": 1, "mem": 1 << 30}, "", ""))
        self._worker.from_keeper(self._keeper.hello())
        self.dialer = Dialer(home, home.cluster().controllers, tls.context(home, "worker", name), decode)

    async def run(self):
        asyncio.current_task().worker = self._name
        await self.dialer.keep_connected(self._converse)

    async def _converse(self, link):
        self._worker.connected(time.monotonic())
        try:
            await race(self._tick(link), self._listen(link))
        finally:
            self._worker.disconnected()

    async def _tick(self, link):
        while True:
            self._keeper.tick(keeper.Now(now_ms(), time.monotonic()))
            self._worker.tick(time.monotonic())
            self._carry_out(link)
            await sleep(1)

    async def _listen(self, link):
        while True:
            self._worker.from_primary(await link.receive(), time.monotonic())
            self._carry_out(link)

    def _carry_out(self, link):
        while actions := self._worker.drain() + self._keeper.drain():
            for action in actions:
                match action:
                    case worker.ToPrimary(message):
                        link.send(message)
                    case worker.ToKeeper(message):
                        self._keeper.receive(message, keeper.Now(now_ms(), time.monotonic()))
                    case worker.HangUp(why):
                        raise ConnectionAbortedError(why)
                    case keeper.ToWorker(message):
                        self._worker.from_keeper(message)
                    case keeper.Spawn(launch):
                        say("started", self._name)
                        self._keeper.spawned(launch.attempt)
                    case keeper.Kill():
                        say("killed", self._name)


async def main(count):
    stand_ins = [StandIn(Home.find(), f"h{number}") for number in range(count)]
    async with asyncio.TaskGroup() as tasks:
        for stand_in in stand_ins:  # one by one, since they share a core
            tasks.create_task(stand_in.run())
            await stand_in.dialer.primary_within(1)


if __name__ == "__main__":
    asyncio.sleep = sleep_aloud
    uvloop.run(main(int(sys.argv[1])))
