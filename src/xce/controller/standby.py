"""Following the log until this controller wins a term. A first start, a restart and a failover are all this."""

import asyncio
import logging

from xce.controller.core import Controller
from xce.controller.feed import Tail
from xce.model.errors import Damaged
from xce.model.facts import decode_entry
from xce.state import snapshot
from xce.state.apply import apply_entry
from xce.state.cluster import State
from xce.store.history import History
from xce.store.log import Log, Unavailable

log = logging.getLogger(__name__)

_POLL = 0.05
_REMEDY = "Put back a copy of its folder, or move the whole of XCE_HOME away to start afresh."


class Standby:
    def __init__(self, store: Log, history: History) -> None:
        self.primary: str | None = None
        self.replayed_bytes = 0  # since the snapshot
        self._log, self._history = store, history
        self._state, self._tail = State(), Tail()

    async def campaign(self, address: str) -> Controller:
        await self._load_snapshot()
        term, problem = None, ""
        while True:
            try:
                if term := term or await self._log.campaign(address):
                    return await self._take_over(term)
                if (primary := await self._log.primary()) != self.primary:
                    log.info("standing by for %s", primary)
                    self.primary = primary
                # The history is shared with the primary, so what that lacks is left until the takeover.
                await self._follow(await self._history.flush(), beyond=False)
            except Unavailable as error:
                if str(error) != problem:
                    log.error("%s Trying again.", problem := str(error))
            await asyncio.sleep(_POLL)

    async def _take_over(self, term: int) -> Controller:
        self.primary = None
        archived = await self._history.flush()
        if archived < self._state.position:
            raise Damaged(f"{self._history.path} ends at entry {archived}, before the snapshot. {_REMEDY}")
        await self._follow(archived, beyond=True)
        if self._state.position < archived or term <= self._state.term:
            raise Damaged(f"{self._log.location} has lost the entries after {self._state.position}. {_REMEDY}")
        return Controller(self._state, term, self._tail)

    async def _load_snapshot(self) -> None:
        if found := await self._log.load_snapshot():
            source, data = found
            self._state, self._tail = await asyncio.to_thread(snapshot.decode, data, source), Tail()
            self.replayed_bytes = 0

    async def _follow(self, archived: int, *, beyond: bool) -> None:
        while (beyond or self._state.position < archived) and (entries := await self._log.follow(self._state.position)):
            for position, data in entries:
                if position > archived and not beyond:
                    return
                if position != self._state.position + 1:
                    await self._bridge_gap(position)
                    break
                entry = decode_entry(data, f"Entry {position} of {self._log.location}")
                happened = apply_entry(self._state, entry)
                self._tail.add(entry)
                self.replayed_bytes += len(data)
                if position > archived:
                    self._history.add(position, happened)

    async def _bridge_gap(self, next_found: int) -> None:
        reached = self._state.position
        await self._load_snapshot()
        if self._state.position <= reached:
            raise Damaged(f"{self._log.location} lacks entries {reached + 1} to {next_found - 1}. {_REMEDY}")
