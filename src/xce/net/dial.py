"""Finding the primary, and finding it again."""

import asyncio
import logging
import random
import ssl
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from xce.home import Home
from xce.model.address import parse_address
from xce.net.link import Link
from xce.net.tls import identify
from xce.protocol.framing import ProtocolError

T = TypeVar("T")

log = logging.getLogger(__name__)

_CONNECT_TIMEOUT = 5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5


async def connect(address: str, tls: ssl.SSLContext, decode: Callable[[bytearray], T]) -> Link[T]:
    async with asyncio.timeout(_CONNECT_TIMEOUT):
        reader, writer = await asyncio.open_connection(*parse_address(address), ssl=tls)
    link = Link(reader, writer, decode)
    role = identify(writer.get_extra_info("peercert")).role
    if role != "controller":
        link.abort()
        raise ProtocolError(f"its certificate is that of a {role}")
    return link


class Dialer(Generic[T]):
    def __init__(self, home: Home, addresses: list[str], tls: ssl.SSLContext, decode: Callable[[bytearray], T]) -> None:
        """With `addresses`, no other is ever tried: they may be a tunnel that must not be bypassed."""
        self.address = ""
        self._home, self._given, self.tls, self._decode = home, addresses, tls, decode

    def _candidates(self) -> list[str]:
        if self._given:
            return self._given
        running_here = [daemon.name for daemon in self._home.daemons() if daemon.role == "controller"]
        return list(dict.fromkeys(self._home.cluster().controllers + running_here))

    async def connect(self, address: str) -> Link[T]:
        return await connect(address, self.tls, self._decode)

    async def learn(self, controllers: tuple[str, ...]) -> None:
        """Keeps the primary's list of controllers, so that one that joined later is found after a restart too."""

        def save() -> None:
            cluster = self._home.cluster()
            if not set(controllers) <= set(cluster.controllers):
                known = list(dict.fromkeys([*cluster.controllers, *controllers]))
                self._home.save_cluster(cluster._replace(controllers=known))

        await asyncio.to_thread(save)

    async def keep_connected(self, converse: Callable[[Link[T]], Awaitable[None]]) -> None:
        """Tries each controller in turn, for ever. `converse` ends a conversation by raising an OSError."""
        loop, pause = asyncio.get_running_loop(), _FIRST_PAUSE
        last_problem: dict[str, str] = {}
        while True:
            for address in await asyncio.to_thread(self._candidates):
                self.address, began = address, loop.time()
                try:
                    link = await self.connect(self.address)
                    try:
                        await converse(link)
                    finally:
                        link.abort()
                except OSError as error:
                    problem, lasted = str(error) or "it did not answer in time", loop.time() - began > 1
                    if lasted or last_problem.get(self.address) != problem:
                        log.warning("controller %s: %s", self.address, problem)
                    last_problem[self.address] = problem
                    pause = _FIRST_PAUSE if lasted else pause
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))  # so that a site's workers do not return as one
            pause = min(pause * 1.5, _LONGEST_PAUSE)


def redirected(primary: str | None) -> ConnectionError:
    return ConnectionRefusedError(f"it is a standby{f' of {primary}' if primary else ''}")
