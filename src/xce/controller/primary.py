"""The primary's shell. `_commit` is the one place that holds the order: append, apply, tell."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from xce.controller import outbox
from xce.controller.core import Controller
from xce.controller.forked import take_snapshot
from xce.controller.outbox import Peer
from xce.model.facts import Answer, Entry, UserFact, encode_entry
from xce.model.limits import MIB
from xce.model.timings import Timings
from xce.model.units import now_ms, seconds
from xce.net.link import Link
from xce.net.runtime import race
from xce.protocol.daemons import Pull, SnapshotPart, StandingBy, ToController
from xce.state import effects
from xce.store.history import History
from xce.store.log import Log, Unavailable

T = TypeVar("T")

log = logging.getLogger(__name__)

SNAPSHOT_AFTER_BYTES = 4 * MIB  # of log
SNAPSHOT_REST = 20  # times as long as the last one took, unless the log outgrows that snapshot first
SNAPSHOT_WORTH_SHRINKING = 20_000  # jobs and request keys
HISTORY_EVERY = 0.25
HISTORY_BACKLOG = 500_000  # events; past it nothing is committed until the history has caught up
RETRY_EVERY = 0.2
DOUBT_POLL, DOUBT_POLLS = 0.02, 25


class Primary:
    def __init__(self, core: Controller, store: Log, history: History, bytes_since_snapshot: int) -> None:
        self.core, self.state, self.history = core, core.state, history
        self.links: dict[Peer, Link[ToController]] = {}
        self.standbys: dict[Link[ToController], StandingBy] = {}
        self.api_servers: dict[Link[ToController], Pull] = {}
        self.commit_times = Timings()
        self.faults: dict[str, str] = {}
        self.items_being_listed: dict[str, list[bytes]] = {}  # one list from the history, for a listing's next page
        self.leading, self.members_changed, self.reconfigured = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._log = store
        self.bytes_since_snapshot, self._snapshot_after = bytes_since_snapshot, SNAPSHOT_AFTER_BYTES
        self._work, self._room, self._snapshot_wanted = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._answers: dict[str, asyncio.Future[Answer]] = {}
        self._watchers: dict[int, set[asyncio.Event]] = {}
        self._snapshot_for: set[Peer] = set()

    async def run(self) -> None:
        """Ends only by raising `Deposed`."""
        duties = self._commit_forever(), self._tick(), self._archive(), self._snapshot_log(), self._snapshot_mirrors()
        await race(self._log.hold(), *duties)

    async def doubt(self) -> str | None:
        """Why the state may be out of date, if that does not clear in a moment. Then nothing may be answered."""
        for _ in range(DOUBT_POLLS):
            if self._log.doubt() is None:
                return None
            await asyncio.sleep(DOUBT_POLL)
        return self._log.doubt()

    async def _commit_forever(self) -> None:
        while True:
            self._work.clear()
            if entry := self.core.next_entry(now_ms()):
                await self._commit(entry)
            else:
                await self._work.wait()

    async def _commit(self, entry: Entry) -> None:
        if self.history.backlog > HISTORY_BACKLOG:
            await self._persist("history", self.history.flush)
        began, data = time.monotonic(), encode_entry(entry, self.state.version)
        await self._persist("log", lambda: self._log.append(self.core.term, entry.position, data))
        happened = self.core.committed()
        self.commit_times.add(time.monotonic() - began)
        self.bytes_since_snapshot += len(data)
        self.history.add(self.state, happened)
        self.carry_out()
        for effect in happened:
            if isinstance(effect, effects.JobEvent):
                for watcher in self._watchers.get(effect.job, ()):
                    watcher.set()
            elif isinstance(effect, effects.Answered) and (waiter := self._answers.pop(effect.key, None)):
                waiter.set_result(effect.answer)
            elif isinstance(effect, effects.MembersChanged):
                self.members_changed.set()
            elif isinstance(effect, effects.ConfigChanged):
                self.reconfigured.set()
        self.leading.set()
        self._room.set()

    async def _persist(self, what: str, write: Callable[[], Awaitable[T]]) -> T:
        """Tries until it works. Meanwhile `xce status` shows the fault."""
        while True:
            try:
                result = await write()
            except Unavailable as error:
                if self.faults.get(what) != str(error):
                    log.error("%s Trying again.", error)
                self.faults[what] = str(error)
                await asyncio.sleep(RETRY_EVERY * (10 if "snapshot" in what else 1))
            else:
                if self.faults.pop(what, None):
                    log.info("the %s works again", what)
                return result

    def carry_out(self) -> None:
        """Call this after anything was given to the core."""
        for action in self.core.drain():
            match action:
                case outbox.Send(peer, message, lazily) if peer in self.links:
                    self.links[peer].send(message, lazily=lazily)
                case outbox.Close(peer, why) if peer in self.links:
                    log.warning("closing the connection of %s %s: %s", peer.role, peer.name, why)
                    self.links.pop(peer).close()
                case outbox.SendSnapshot(peer):
                    self._snapshot_for.add(peer)
                    self._snapshot_wanted.set()
                case outbox.Say(text):
                    log.info("%s", text)
        if self.core.has_work:
            self._work.set()

    async def wait_for_room(self) -> None:
        while self.core.pipeline.full:
            self._room.clear()
            await self._room.wait()

    async def answer(self, fact: UserFact) -> Answer:
        waiter = self._answers.setdefault(fact.key, asyncio.get_running_loop().create_future())
        self.core.request(fact)
        self._work.set()
        return await asyncio.shield(waiter)  # a retry of the request may share it

    @contextmanager
    def _watching(self, jobs: set[int]) -> Iterator[asyncio.Event]:
        changed = asyncio.Event()
        for job in jobs:
            self._watchers.setdefault(job, set()).add(changed)
        try:
            yield changed
        finally:
            for job in jobs:
                self._watchers[job].remove(changed)
                if not self._watchers[job]:
                    del self._watchers[job]

    async def until(self, job: int | set[int], condition: Callable[[], bool], deadline: float) -> bool:
        """Waits until a change to the job makes the condition hold, or the event loop's clock reaches the deadline."""
        with self._watching({job} if isinstance(job, int) else job) as changed:
            try:
                async with asyncio.timeout_at(deadline):
                    while not condition():
                        changed.clear()
                        await changed.wait()
            except TimeoutError:
                return False
        return True

    async def _tick(self) -> None:
        await self.leading.wait()
        while True:
            self.core.tick(time.monotonic(), now_ms())
            self.carry_out()
            await asyncio.sleep(min(0.1, seconds(self.state.config.heartbeat_interval) / 4))

    async def _archive(self) -> None:
        archived = 0
        while True:
            await asyncio.sleep(HISTORY_EVERY)
            if archived < self.state.position:
                archived = (await self._persist("history", self.history.flush)).position

    async def _snapshot_log(self) -> None:
        """A restart should cost what the state holds now, and not what it once held."""
        rested_at = most_held = 0.0
        while True:
            await asyncio.sleep(0.5)
            held, logged = len(self.state.jobs) + self.state.answers.count, self.bytes_since_snapshot
            most_held = max(most_held, held)
            worthwhile = logged >= SNAPSHOT_AFTER_BYTES or most_held > 2 * held + SNAPSHOT_WORTH_SHRINKING
            if logged >= self._snapshot_after or (worthwhile and time.monotonic() >= rested_at):
                took = await self._persist("snapshot", self._save_snapshot)
                rested_at, most_held = time.monotonic() + SNAPSHOT_REST * took, held

    async def _save_snapshot(self) -> float:
        """Returns the seconds that it took."""
        covered, began = self.bytes_since_snapshot, time.monotonic()
        position, data = await take_snapshot(self.state, for_mirror=False)
        await self.history.flush()
        await self._log.save_snapshot(position, data)
        self.bytes_since_snapshot -= covered
        self._snapshot_after = max(SNAPSHOT_AFTER_BYTES, len(data))
        log.info("saved a snapshot of %d bytes at entry %d", len(data), position)
        return time.monotonic() - began

    async def _snapshot_mirrors(self) -> None:
        while await self._snapshot_wanted.wait():
            self._snapshot_wanted.clear()
            peers, self._snapshot_for = self._snapshot_for, set()
            _, data = await self._persist("snapshot for mirrors", lambda: take_snapshot(self.state, for_mirror=True))
            for peer in peers:
                await self._send_snapshot(peer, data)
            del data  # the next may be days away

    async def _send_snapshot(self, peer: Peer, data: bytes) -> None:
        link = self.links.get(peer)
        if link is None:
            return
        try:
            for start in range(0, len(data), MIB):
                link.send(SnapshotPart(data[start : start + MIB], last=start + MIB >= len(data)))
                await asyncio.wait_for(link.drain(), self.state.config.silence_limit)
        except OSError as error:
            log.warning("%s %s did not take its snapshot: %r", peer.role, peer.name, error)
            link.abort()
