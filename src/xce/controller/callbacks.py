"""Getting a new connection from a worker, for what must not travel on its control connection."""

import asyncio
import secrets
from collections.abc import Callable

from xce.controller.primary import Primary
from xce.net.link import Link
from xce.protocol.daemons import Message, ToController

LEAST_PATIENCE = 5


class Callbacks:
    def __init__(self, primary: Primary) -> None:
        self._primary = primary
        self._expected: dict[tuple[str, str], asyncio.Future[Link[ToController]]] = {}

    @property
    def patience(self) -> float:
        return max(self._primary.state.config.silence_limit, LEAST_PATIENCE)

    async def call(self, host: str, order: Callable[[str], Message]) -> Link[ToController]:
        """`order` makes the message that asks for it, from a token."""
        token = secrets.token_hex(8)
        if not self._primary.core.sessions.send(host, order(token)):
            raise ConnectionError(f"{host} is not connected")
        self._primary.carry_out()
        waiter = self._expected[host, token] = asyncio.Future[Link[ToController]]()
        try:
            return await asyncio.wait_for(waiter, self.patience)
        finally:
            del self._expected[host, token]

    def opened(self, host: str, token: str, link: Link[ToController]) -> bool:
        """Takes over a worker's new connection, if it was asked for."""
        waiter = self._expected.get((host, token))
        if waiter is None or waiter.done():
            return False
        waiter.set_result(link)
        return True
