"""Asking the daemons for their vitals: for `xce doctor`, and to learn when all of them know newer facts."""

import asyncio
import logging
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import Any

from xce.controller.membership import Membership
from xce.controller.primary import Primary
from xce.home import Home
from xce.model import version
from xce.model.facts import Upgraded
from xce.model.units import now_ms, seconds
from xce.net import tls
from xce.net.dial import Dialer
from xce.net.link import Link
from xce.protocol.daemons import Examine, ToWorker, Vitals
from xce.protocol.requests import Examined

log = logging.getLogger(__name__)

ANSWER_WITHIN = 3


class Examiner:
    def __init__(self, home: Home, primary: Primary, membership: Membership, dialer: Dialer[ToWorker]) -> None:
        self._home, self._primary, self._membership, self._dialer = home, primary, membership, dialer
        self._connected: dict[Link[Any], tls.Identity] = {}
        self._answers: dict[Link[Any], asyncio.Future[Vitals]] = {}
        self._turn = asyncio.Lock()

    @contextmanager
    def attending(self, link: Link[Any], identity: tls.Identity) -> Iterator[None]:
        self._connected[link] = identity
        try:
            yield
        finally:
            del self._connected[link]

    def heard(self, link: Link[Any], vitals: Vitals) -> None:
        if (answer := self._answers.get(link)) and not answer.done():
            answer.set_result(vitals)

    async def examine(self, roles: tuple[str, ...] = ("scheduler", "worker", "api")) -> list[Examined]:
        """Every controller, and the connected daemons of those roles."""
        async with self._turn:
            here = [
                daemon.name for daemon in await asyncio.to_thread(self._home.daemons) if daemon.role == "controller"
            ]
            controllers = dict.fromkeys([*self._membership.controllers, *here])
            return await asyncio.gather(
                *(_timed("controller", address, self._ask_controller(address)) for address in controllers),
                *(
                    _timed(who.role, who.name, self._ask(link))
                    for link, who in self._connected.items()
                    if who.role in roles
                ),
            )

    async def _ask(self, link: Link[Any]) -> Vitals:
        self._answers[link] = asyncio.get_running_loop().create_future()
        try:
            link.send(Examine())
            return await self._answers[link]
        finally:
            del self._answers[link]

    async def _ask_controller(self, address: str) -> Vitals:
        link = await self._dialer.connect(address)
        try:
            link.send(Examine())
            if isinstance(answer := await link.receive(), Vitals):
                return answer
            raise ConnectionRefusedError("it would not be examined")
        finally:
            link.abort()

    async def raise_version(self) -> None:
        """Once every controller and mirror knows newer facts, the log may hold them. There is no way back."""
        state = self._primary.state
        await asyncio.sleep(state.config.silence_limit)  # after a failover, the schedulers have yet to connect
        while state.version < version.FACTS:
            known = min(
                (each.vitals.facts if each.vitals else 0 for each in await self.examine(("scheduler", "api"))),
                default=0,
            )
            if (known := min(known, version.FACTS)) > state.version:
                log.info("every controller and scheduler knows the facts of version %d", known)
                self._primary.core.pipeline.propose(Upgraded(known), once="upgrade")
                self._primary.carry_out()
            await asyncio.sleep(seconds(state.config.heartbeat_interval))
        await asyncio.Future()


async def _timed(role: str, name: str, asking: Awaitable[Vitals]) -> Examined:
    asked = now_ms()
    try:
        vitals = await asyncio.wait_for(asking, ANSWER_WITHIN)
    except OSError as error:
        return Examined(role, name, problem=error.strerror or str(error) or f"no answer within {ANSWER_WITHIN}s")
    # Its clock was read at some time between the question and the answer.
    return Examined(role, name, vitals, clock_offset=vitals.clock - min(max(vitals.clock, asked), now_ms()))
