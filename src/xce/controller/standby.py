"""Following the log until this controller wins a term. A first start, a restart and a failover are all this."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from xce.controller.core import Controller
from xce.controller.feed import Tail
from xce.controller.primary import HISTORY_EVERY
from xce.model.envelope import TooNew
from xce.model.errors import Damaged
from xce.model.facts import Entry, decode_entry
from xce.protocol.daemons import Redirect
from xce.state import snapshot
from xce.state.apply import apply_entry
from xce.state.cluster import State
from xce.store.history import History, Progress
from xce.store.log import RESTORE, Log, Unavailable

log = logging.getLogger(__name__)

_POLL, _POLL_REPLICATED = 0.05, 0.1
_UNKNOWN = Progress(0, 0)
_MANY_FACTS = 10
_NEAR_THE_HEAD = 16  # a page of fewer entries. To chase a busy log to its very end would only load it more.


class Standby:
    """It shares its state with each `Controller` that it makes, so it goes on from where a term ended."""

    def __init__(
        self, store: Log, history: History, fill_gap: Callable[[], Awaitable[None]], tell: Callable[[Redirect], None]
    ) -> None:
        self.replayed_bytes = 0  # since the snapshot
        self._log, self._history, self._fill_gap, self._tell = store, history, fill_gap, tell
        self._state, self._tail = State(), Tail()
        self._archived, self._flushed_at = _UNKNOWN, 0.0
        self._loaded = self._checked = False

    async def campaign(self, address: str) -> Controller:
        primary = problem = announced = None
        self._archived = _UNKNOWN
        while True:
            try:
                if not self._loaded:
                    await self._load_snapshot()
                primary = await self._log.primary()
                if won := await self._try_to_win(address):
                    return won
                if primary and (problem or primary != announced):
                    log.info("standing by for %s", announced := primary)
                problem = None
            except Unavailable as error:
                if str(error) != problem:
                    log.error("%s Trying again.", problem := str(error))
            self._tell(Redirect(primary, problem))
            await asyncio.sleep(_POLL_REPLICATED if self._log.replicated else _POLL)

    async def _try_to_win(self, address: str) -> Controller | None:
        while not await self._catch_up(leading=False):
            self._archived = _UNKNOWN
            await self._fill_gap()
        if not self._checked:
            await self._check_the_rest()
        if not (term := await self._log.campaign(address)):
            return None
        try:
            if await self._catch_up(leading=True):
                await self._require_the_same_log(term)
                return Controller(self._state, term, self._tail)
        except Unavailable:
            await self._log.resign()  # another may do better
            raise
        await self._log.resign()
        return None

    async def _check_the_rest(self) -> None:
        """A campaign writes to the log, and files that are damaged or too new must be left as they are."""
        position = self._state.position
        while not self._log.replicated and (entries := await self._log.follow(position)):
            for position, data in entries:
                self._decode(position, data)
        self._checked = True

    async def _require_the_same_log(self, term: int) -> None:
        """etcd may have been emptied, or put back to an earlier state, while this controller ran."""
        state = self._state
        if term <= state.term:
            raise Damaged(f"{self._log.location} is older than the snapshot. {RESTORE}")
        if self._log.replicated and state.position:
            found = [self._decode(*entry) for entry in (await self._log.follow(state.position - 1))[:1]]
            if [(entry.position, entry.at) for entry in found] != [(state.position, state.now)]:
                raise Damaged(f"{self._log.location} has lost entry {state.position}. {RESTORE}")

    async def _catch_up(self, *, leading: bool) -> bool:
        """Returns False if the history has a gap that another controller must fill.

        A history that is shared is the primary's to write, so until the takeover the state goes only as far as that.
        """
        writes = leading or self._log.replicated
        if leading or not self._log.replicated or self._archived == _UNKNOWN:
            self._archived = await self._flush()
        while self._history_is_whole():
            if time.monotonic() > self._flushed_at + HISTORY_EVERY:
                await self._flush()
            behind = Progress.of(self._state) < self._archived
            if not behind and not writes:
                return True
            entries = await self._log.follow(self._state.position)
            if not entries and behind:
                raise Damaged(f"{self._log.location} has lost the entries after {self._state.position}. {RESTORE}")
            await self._apply(entries, writes=writes)
            if not entries or (not leading and len(entries) < _NEAR_THE_HEAD and self._abreast):
                return True
        return False

    @property
    def _abreast(self) -> bool:
        return Progress.of(self._state) == self._archived

    def _history_is_whole(self) -> bool:
        whole = self._archived >= Progress.of(self._state)
        if not whole and not self._log.replicated:
            ends = self._archived.position
            raise Damaged(f"{self._history.path} ends at entry {ends}, before the snapshot. {RESTORE}")
        return whole

    async def _apply(self, entries: list[tuple[int, bytes]], *, writes: bool) -> None:
        for position, data in entries:
            abreast = self._abreast
            if abreast and not writes:
                return
            if position != self._state.position + 1:
                await self._bridge_gap(position)
                return
            entry = self._decode(position, data)
            happened = apply_entry(self._state, entry)
            self._tail.add(entry)
            self.replayed_bytes += len(data)
            if abreast:
                self._history.add(self._state, happened)
                self._archived = Progress.of(self._state)
            if len(entry.facts) > _MANY_FACTS:
                await asyncio.sleep(0)  # the lease may need renewing

    async def _flush(self) -> Progress:
        try:
            progress = await self._history.flush()
        except Damaged as error:
            if isinstance(error, TooNew) or not self._log.replicated:
                raise
            remedy = "Remove it and its -wal file, and this controller will fetch the primary's."
            raise Damaged(str(error).replace(RESTORE, remedy)) from None
        self._flushed_at = time.monotonic()
        return progress

    def _decode(self, position: int, data: bytes) -> Entry:
        with _naming_the_remedy():
            return decode_entry(data, f"Entry {position} of {self._log.location}")

    async def _load_snapshot(self) -> None:
        if found := await self._log.load_snapshot():
            source, data = found
            with _naming_the_remedy():
                self._state, self._tail = await asyncio.to_thread(snapshot.decode, data, source), Tail()
            self.replayed_bytes = 0
        self._loaded = True

    async def _bridge_gap(self, next_found: int) -> None:
        reached = self._state.position
        await self._load_snapshot()
        if self._state.position <= reached:
            if self._log.replicated and (writer := await self._log.primary()):
                raise Unavailable(f"{self._log.location} awaits a snapshot from {writer}.")
            raise Damaged(f"{self._log.location} lacks entries {reached + 1} to {next_found - 1}. {RESTORE}")
        if not self._log.replicated:
            self._archived = await self._flush()  # the primary has written on


@contextmanager
def _naming_the_remedy() -> Iterator[None]:
    try:
        yield
    except TooNew:
        raise
    except Damaged as error:
        raise Damaged(f"{error} {RESTORE}") from None
