"""Finding the primary, and finding it again."""

import asyncio
import logging
import random
import ssl
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from msgspec import msgpack

from xce.home import Home
from xce.model.address import parse_address
from xce.net.link import Link
from xce.net.runtime import race
from xce.net.tls import identify
from xce.protocol.daemons import Leading, Redirect, Seek
from xce.protocol.framing import ProtocolError

T = TypeVar("T")
Conversation = Callable[[Link[T]], Coroutine[Any, Any, None]]

log = logging.getLogger(__name__)

_CONNECT_TIMEOUT = 5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
_REDIAL_STANDBYS_EVERY = 2
_decode_greeting: Callable[[bytearray], Leading | Redirect] = msgpack.Decoder(Leading | Redirect).decode


async def connect(address: str, tls: ssl.SSLContext, decode: Callable[[bytearray], T]) -> Link[T]:
    async with asyncio.timeout(_CONNECT_TIMEOUT):
        reader, writer = await asyncio.open_connection(*parse_address(address), ssl=tls)
    link = Link(reader, writer, decode)
    link.notice_a_dead_peer()
    role = identify(writer.get_extra_info("peercert")).role
    if role != "controller":
        link.abort()
        raise ProtocolError(f"its certificate is that of a {role}")
    return link


class Dialer(Generic[T]):
    def __init__(self, home: Home, addresses: list[str], tls: ssl.SSLContext, decode: Callable[[bytearray], T]) -> None:
        """With `addresses`, no other is ever tried: they may be a tunnel that must not be bypassed."""
        self.address = ""  # of the latest primary
        self.primary: str | None = None  # the same, while the conversation with it lasts
        self.hints: list[str] = []  # more addresses to try, which are not kept
        self._home, self._given, self.tls, self._decode = home, addresses, tls, decode
        self._rank, self._pause = Leading(0, 0), _FIRST_PAUSE
        self._conversing, self._stirred = asyncio.Lock(), asyncio.Event()
        self._problems: dict[str, tuple[str, str | None]] = {}
        self._unsaved: list[str] = []

    def _candidates(self) -> list[str]:
        if self._given:
            return self._given
        running_here = [daemon.name for daemon in self._home.daemons() if daemon.role == "controller"]
        return list(dict.fromkeys(self._home.cluster().controllers + running_here + self._unsaved + self.hints))

    async def connect(self, address: str) -> Link[T]:
        return await connect(address, self.tls, self._decode)

    async def learn(self, controllers: tuple[str, ...]) -> None:
        """Keeps the primary's list of controllers, so that one that joined later is found after a restart too."""

        def save() -> None:
            cluster = self._home.cluster()
            if not set(controllers) <= set(cluster.controllers):
                known = list(dict.fromkeys([*cluster.controllers, *controllers]))
                self._home.save_cluster(cluster._replace(controllers=known))

        try:
            await asyncio.to_thread(save)
        except OSError as error:  # a full disk is no reason to hang up
            log.warning("the list of controllers cannot be saved in %s: %s", self._home.path, error.strerror)
            self._unsaved = list(controllers)

    async def keep_connected(self, converse: Conversation[T]) -> None:
        """Converses with the primary, for ever. `converse` ends a conversation by raising an OSError.

        A connection waits at every other controller, which says when it has taken over. So a primary that is frozen or
        cut off is left at once, and a failover costs no handshakes.
        """
        calls: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                for address in await asyncio.to_thread(self._candidates):
                    if address not in calls:
                        calls[address] = asyncio.create_task(self._call(address, converse))
                if self.primary:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._until(lambda: not self.primary), _REDIAL_STANDBYS_EVERY)
                if not self.primary:
                    await asyncio.sleep(self._pause * random.uniform(0.5, 1.5))  # or a site would return as one
                    self._pause = min(self._pause * 1.5, _LONGEST_PAUSE)
                for address in [address for address, call in calls.items() if call.done()]:
                    calls.pop(address).result()
        finally:
            for call in calls.values():
                call.cancel()
            await asyncio.gather(*calls.values(), return_exceptions=True)

    async def _call(self, address: str, converse: Conversation[T]) -> None:
        try:
            link = await connect(address, self.tls, _decode_greeting)
            try:
                link.send(Seek())
                while isinstance(answer := await link.receive(), Redirect):
                    standby = f"it is a standby of {answer.primary}" if answer.primary else "it is a standby"
                    self._note(logging.INFO, address, standby, answer.problem)
                if answer > self._rank or not self._conversing.locked():
                    await self._follow(address, answer, partial(converse, link.recoded(self._decode, msgpack.encode)))
                elif answer == self._rank:  # another name for the same controller
                    await self._until(lambda: not self.primary or self._rank != answer)
            finally:
                link.abort()
        except OSError as error:
            self._note(logging.WARNING, address, str(error) or "it did not answer in time")

    async def _follow(self, address: str, rank: Leading, converse: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def superseded() -> None:
            await self._until(lambda: self._rank > rank)
            raise ConnectionAbortedError("another controller has taken over")

        self._rank = rank
        self._stir()
        async with self._conversing:
            began = asyncio.get_running_loop().time()
            self.address = self.primary = address
            self._stir()
            try:
                await race(superseded(), converse())
            finally:
                self.primary = None
                self._stir()
                if asyncio.get_running_loop().time() - began > 1:
                    self._pause = _FIRST_PAUSE
                    self._problems.pop(address, None)

    def _note(self, level: int, address: str, problem: str, cause: str | None = None) -> None:
        if self._problems.get(address, ("",))[0] != problem:
            log.log(level, "controller %s: %s", address, problem)
        self._problems[address] = problem, cause

    @property
    def why_no_primary(self) -> str:
        tried = "; ".join(f"{address}: {problem}" for address, (problem, _) in self._problems.items())
        causes = (cause for _, cause in self._problems.values() if cause)
        return next(causes, f"This machine reaches none ({tried or 'it is still starting'}).")

    async def primary_within(self, seconds: float) -> str | None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._until(lambda: bool(self.primary)), seconds)
        return self.primary

    async def replaced(self, primary: str) -> None:
        """Waits until another controller has taken over."""
        await self._until(lambda: self.address != primary)

    async def succeeded(self, rank: Leading) -> None:
        """Waits until a controller says that it has won a later term of the same log."""
        await self._until(lambda: self._rank.generation == rank.generation and self._rank > rank)

    def _stir(self) -> None:
        self._stirred.set()
        self._stirred = asyncio.Event()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._stirred.wait()
