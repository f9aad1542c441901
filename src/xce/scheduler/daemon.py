"""The scheduler's process."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import msgpack

from xce.home import Home
from xce.model.config import Config
from xce.model.errors import XceError
from xce.model.units import now_ms
from xce.net import tls, vitals
from xce.net.dial import Dialer
from xce.net.enrolment import renew_forever
from xce.net.link import Link
from xce.net.runtime import race
from xce.protocol.daemons import (
    CaughtUp,
    Controllers,
    Decisions,
    Examine,
    Heartbeat,
    Refused,
    SnapshotPart,
    ToScheduler,
)
from xce.scheduler.archive import Archive
from xce.scheduler.scribe import Scribe
from xce.scheduler.subscriber import RESEND_AFTER, Subscriber

T = TypeVar("T")

log = logging.getLogger(__name__)

TICK = 0.1


class SchedulerDaemon:
    def __init__(self, home: Home, name: str, controllers: list[str]) -> None:
        self._home, self._name = home, name
        self._dialer: Dialer[ToScheduler] = Dialer(
            home, controllers, tls.context(home, "scheduler", name), msgpack.Decoder(ToScheduler).decode
        )
        self._subscriber = Subscriber(os.getpid())
        self._scribe = Scribe(Archive(Path(home.recording)), self._subscriber.recorder)
        self._stepping = asyncio.Lock()
        self._silent_ticks = 0

    async def run(self) -> None:
        with self._home.registered("scheduler", self._name):
            await self._scribe.start()
            renewal = renew_forever(self._home, "scheduler", self._name, self._dialer)
            await race(self._dialer.keep_connected(self._converse), self._scribe.recover_forever(), renewal)

    async def _converse(self, link: Link[ToScheduler]) -> None:
        self._subscriber.connected()
        self._silent_ticks = 0
        try:
            await race(self._tick(link), self._listen(link))
        finally:
            self._subscriber.disconnected()
            await self._scribe.store()

    async def _listen(self, link: Link[ToScheduler]) -> None:
        while True:
            for message in await link.receive_all():
                if isinstance(message, Refused):
                    raise XceError(f"The controller refused this scheduler: {message.reason}.")
                if isinstance(message, Examine):
                    link.send(await vitals.measure(self._home, "scheduler", self._name))
                    continue
                if isinstance(message, Controllers):
                    await self._dialer.learn(message.addresses)
                if isinstance(message, CaughtUp):
                    log.info("following %s", self._dialer.address)
                async with self._stepping:
                    if isinstance(message, SnapshotPart) and message.last:
                        await self._at_length(link, partial(self._subscriber.receive, message))
                    else:
                        self._subscriber.receive(message)
            self._silent_ticks = 0
            await self._step(link)

    async def _tick(self, link: Link[ToScheduler]) -> None:
        while True:
            await self._step(link, store=True)
            await asyncio.sleep(TICK)
            # Counted in ticks, so that a stall of our own is not taken for the controller's silence.
            self._silent_ticks += 1
            scheduler = self._subscriber.scheduler
            config = scheduler.state.config if scheduler else Config()
            if self._silent_ticks * TICK > config.silence_limit + RESEND_AFTER:
                raise TimeoutError("it has fallen silent")

    async def _at_length(self, link: Link[ToScheduler], work: Callable[[], T]) -> T:
        """Works in a thread, and sends heartbeats meanwhile. Nothing else may touch the subscriber until it is done."""
        done = asyncio.ensure_future(asyncio.to_thread(work))
        try:
            while not (await asyncio.wait([done], timeout=RESEND_AFTER))[0]:
                link.send(Heartbeat(fault=self._scribe.fault))
        finally:
            await asyncio.wait([done])
        return done.result()

    async def _step(self, link: Link[ToScheduler], *, store: bool = False) -> None:
        """A round that dispatches is stored before anything is sent. Any other can wait for the next tick."""
        async with self._stepping:
            if store:
                self._subscriber.fault = self._scribe.fault
            began, rounds = time.monotonic(), self._subscriber.rounds
            step = partial(self._subscriber.step, now_ms(), began)
            messages = await self._at_length(link, step) if self._subscriber.has_a_long_step else step()
            if self._subscriber.rounds > rounds:
                self._subscriber.round_times.add(time.monotonic() - began)
            if store or any(isinstance(message, Decisions) for message in messages):
                await self._scribe.store()
            for message in messages:
                link.send(message)
            link.flush()
