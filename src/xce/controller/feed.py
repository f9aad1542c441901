"""The feed: committed entries for mirrors, with usage riding along uncommitted."""

from collections import deque
from collections.abc import Iterable
from itertools import islice

from xce.controller.outbox import Outbox, Peer, Send, SendSnapshot
from xce.controller.pipeline import weight
from xce.model.attempt import Attempt
from xce.model.facts import Entry, without_blobs
from xce.model.limits import MIB
from xce.model.resources import MEMORY, Amounts
from xce.protocol.daemons import CaughtUp, Subscribe, Usage, UsageChanged
from xce.state.cluster import State

TAIL_WEIGHT = 30_000
STRETCHED_FOR_MS, JOBS_PER_EXTRA_WEIGHT = 120_000, 4


class Tail:
    """The latest entries, from which a subscriber resumes. A standby keeps one too, for when it takes over."""

    def __init__(self) -> None:
        self.entries: deque[Entry] = deque()
        self._weight = self._extra = self._extra_until = 0

    def stretch(self, state: State) -> None:
        """A mirror needs a snapshot. If the tail moved on while it loaded a large one, it would never catch up."""
        self._extra, self._extra_until = len(state.jobs) // JOBS_PER_EXTRA_WEIGHT, state.now + STRETCHED_FOR_MS

    def add(self, committed: Entry) -> Entry:
        entry = without_blobs(committed)
        self.entries.append(entry)
        self._weight += sum(map(weight, entry.facts))
        most = TAIL_WEIGHT + self._extra * (entry.at < self._extra_until)
        while self._weight > most:
            self._weight -= sum(map(weight, self.entries.popleft().facts))
        return entry


class Feed:
    def __init__(self, state: State, tail: Tail, outbox: Outbox) -> None:
        self.subscribers: dict[Peer, int] = {}  # with their pids
        self.usage: dict[Attempt, Usage] = {}
        self._published: dict[Attempt, Usage] = {}
        self._state, self._tail, self._outbox = state, tail, outbox

    def since(self, generation: int, position: int) -> list[Entry] | None:
        """The entries after that one, if the tail reaches back so far. If not, the caller needs a snapshot."""
        missed, entries = self._state.position - position, self._tail.entries
        if generation != self._state.generation or not 0 <= missed <= len(entries):
            self._tail.stretch(self._state)
            return None
        return list(islice(reversed(entries), missed))[::-1]

    def subscribe(self, peer: Peer, request: Subscribe) -> None:
        if (entries := self.since(request.generation, request.position)) is None:
            self._outbox.append(SendSnapshot(peer))
            return
        self.subscribers[peer] = request.pid
        self._outbox += (Send(peer, entry) for entry in entries)
        if self._published:
            self._outbox.append(Send(peer, UsageChanged(tuple(self._published.values()))))
        self._outbox.append(Send(peer, CaughtUp()))

    def publish(self, committed: Entry, *, lazily: bool) -> None:
        entry = self._tail.add(committed)
        self._outbox += [Send(peer, entry, lazily) for peer in self.subscribers]

    def measured(self, host: str, readings: Iterable[Usage]) -> None:
        changed = []
        for usage in readings:
            run = self._state.runs.get(usage.attempt)
            if run is not None and run.allocation.host == host:
                self.usage[usage.attempt] = usage
                before = self._published.get(usage.attempt)
                if before is None or _differs_materially(before.amounts, usage.amounts):
                    self._published[usage.attempt] = usage
                    changed.append(usage)
        if changed:
            self._outbox += (Send(peer, UsageChanged(tuple(changed)), lazily=True) for peer in self.subscribers)

    def forget(self, attempt: Attempt) -> None:
        self.usage.pop(attempt, None)
        self._published.pop(attempt, None)


def _differs_materially(before: Amounts, now: Amounts) -> bool:
    return any(
        abs(now.get(name, 0) - before.get(name, 0)) > max(before.get(name, 0) // 10, 16 * MIB if name == MEMORY else 0)
        for name in before.keys() | now.keys()
    )
