"""Following the log until this controller wins a term. A first start, a restart and a failover are all this."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from xce.controller.core import Controller
from xce.controller.feed import Tail
from xce.model.envelope import TooNew
from xce.model.errors import Damaged
from xce.model.facts import Entry, decode_entry
from xce.state import snapshot
from xce.state.apply import apply_entry
from xce.state.cluster import State
from xce.store.history import History
from xce.store.log import RESTORE, Log, Unavailable

log = logging.getLogger(__name__)

_POLL = 0.05


class Standby:
    def __init__(self, store: Log, history: History) -> None:
        self.primary: str | None = None
        self.replayed_bytes = 0  # since the snapshot
        self._log, self._history = store, history
        self._state, self._tail = State(), Tail()

    async def campaign(self, address: str) -> Controller:
        await self._load_snapshot()
        term, problem, checked = None, "", False
        while True:
            try:
                # The history is shared with the primary, so what that lacks is left until the takeover.
                await self._catch_up(beyond=False)
                if not checked:
                    await self._check_the_rest()
                    checked = True
                if term := term or await self._log.campaign(address):
                    return await self._take_over(term)
                if (primary := await self._log.primary()) != self.primary:
                    log.info("standing by for %s", primary)
                    self.primary = primary
            except Unavailable as error:
                if str(error) != problem:
                    log.error("%s Trying again.", problem := str(error))
            await asyncio.sleep(_POLL)

    async def _check_the_rest(self) -> None:
        """A campaign writes to the log, and files that are damaged or too new must be left as they are."""
        position = self._state.position
        while entries := await self._log.follow(position):
            for position, data in entries:
                self._decode(position, data)

    async def _take_over(self, term: int) -> Controller:
        self.primary = None
        await self._catch_up(beyond=True)
        if term <= self._state.term:
            raise Damaged(f"{self._log.location} is older than the snapshot. {RESTORE}")
        return Controller(self._state, term, self._tail)

    async def _catch_up(self, *, beyond: bool) -> None:
        """Applies the entries that the history has and, once this is the primary, those beyond."""
        archived = await self._history.flush()
        if archived < self._state.position:
            raise Damaged(f"{self._history.path} ends at entry {archived}, before the snapshot. {RESTORE}")
        await self._follow(archived, beyond=beyond)
        if self._state.position < archived:
            raise Damaged(f"{self._log.location} has lost the entries after {self._state.position}. {RESTORE}")

    def _decode(self, position: int, data: bytes) -> Entry:
        with _naming_the_remedy():
            return decode_entry(data, f"Entry {position} of {self._log.location}")

    async def _load_snapshot(self) -> None:
        if found := await self._log.load_snapshot():
            source, data = found
            with _naming_the_remedy():
                self._state, self._tail = await asyncio.to_thread(snapshot.decode, data, source), Tail()
            self.replayed_bytes = 0

    async def _follow(self, archived: int, *, beyond: bool) -> None:
        while (beyond or self._state.position < archived) and (entries := await self._log.follow(self._state.position)):
            for position, data in entries:
                if self._state.position >= archived and not beyond:
                    return
                if position != self._state.position + 1:
                    await self._bridge_gap(position)
                    break
                entry = self._decode(position, data)
                happened = apply_entry(self._state, entry)
                self._tail.add(entry)
                self.replayed_bytes += len(data)
                if position > archived:
                    self._history.add(position, happened)

    async def _bridge_gap(self, next_found: int) -> None:
        reached = self._state.position
        await self._load_snapshot()
        if self._state.position <= reached:
            raise Damaged(f"{self._log.location} lacks entries {reached + 1} to {next_found - 1}. {RESTORE}")


@contextmanager
def _naming_the_remedy() -> Iterator[None]:
    try:
        yield
    except TooNew:
        raise
    except Damaged as error:
        raise Damaged(f"{error} {RESTORE}") from None
