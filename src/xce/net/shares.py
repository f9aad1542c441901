"""Sharing a daemon among its users, so that one user's runaway script leaves room for the rest."""

import asyncio
import resource
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from xce.model import limits
from xce.model.errors import XceError

_SIGN_OF_LIFE_EVERY = 3  # seconds


class TooManyConnections(ConnectionRefusedError):
    pass


class Connections:
    """A user may open another while they hold fewer than are free. So one gets half, and a newcomer finds room."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._held: Counter[Hashable] = Counter()
        self._total = 0

    @property
    def most(self) -> int:
        """The other half of the open files is for daemons, and for the connection that output comes on."""
        return min(self._most, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)

    @contextmanager
    def holding(self, user: Hashable) -> Iterator[None]:
        held, most = self._held[user], self.most
        if held >= most - self._total:
            raise TooManyConnections(
                f"You have {held:,} connections open, and the limit for one user is as many as are free "
                f"of the {most:,} for all. End some commands or requests, and try again."
            )
        self._held[user] += 1
        self._total += 1
        try:
            yield
        finally:
            self._held[user] -= 1
            self._total -= 1


@dataclass(slots=True)
class _Lane:
    places: asyncio.Semaphore
    present: int = 0  # at work or waiting
    served: int = 0


class Lanes:
    """A few requests of one key are at work at once. The rest wait in order, and only behind their own."""

    def __init__(self) -> None:
        self._lanes: dict[Hashable, _Lane] = {}

    @asynccontextmanager
    async def taking(
        self, key: Hashable, reassure: Callable[[], None] | None = None, places: int = limits.REQUESTS_AT_ONCE
    ) -> AsyncIterator[None]:
        """`reassure` is called now and then during the wait, but only while the lane moves."""
        lane = self._lanes.get(key) or self._lanes.setdefault(key, _Lane(asyncio.Semaphore(places)))
        lane.present += 1
        signs = asyncio.create_task(_while_moving(lane, reassure)) if reassure and lane.places.locked() else None
        try:
            async with lane.places:
                if signs:
                    signs.cancel()
                try:
                    yield
                except XceError:
                    lane.served += 1  # a refusal is an answer too
                    raise
                lane.served += 1
        finally:
            if signs:
                signs.cancel()
            lane.present -= 1
            if not lane.present:
                del self._lanes[key]


async def _while_moving(lane: _Lane, reassure: Callable[[], None]) -> None:
    while True:
        served = lane.served
        await asyncio.sleep(_SIGN_OF_LIFE_EVERY)
        if lane.served != served:
            reassure()
