"""The server's picture of the cluster: the state, the history, and what it works out from them."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from xce.api.archive import Archive
from xce.api.live_index import LiveIndex
from xce.api.timeline import Timeline
from xce.model.attempt import Attempt
from xce.model.facts import Entry
from xce.model.past import Stint
from xce.model.timings import Timings
from xce.protocol.daemons import Readings, Usage
from xce.state import effects, stints
from xce.state.apply import apply_entry
from xce.state.cluster import State

_UNFILED_JOBS = 20_000  # past this they are filed unasked, so that no reader waits long for it
_TIMELINE_KEPT_MS = 600_000


class Mirror:
    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.state = State(generation=0)
        self.index = LiveIndex(self.state)
        self.readings = Readings()
        self.usage: dict[Attempt, Usage] = {}
        self.timelines: dict[int, Timeline] = {}  # by window; only those that somebody watches
        self.outcomes: Counter[tuple[str, str]] = Counter()  # by queue, since this process began
        self.waits: defaultdict[str, Timings] = defaultdict(Timings)
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[State]:
        """Nothing changes in here, so the state, the index and the history agree."""
        async with self._turn:
            await self.index.refresh()
            yield self.state

    async def replace(self, state: State, excerpt: str) -> None:
        async with self._turn:
            absorbed = asyncio.ensure_future(self.archive.absorb(excerpt))
            try:
                await asyncio.shield(absorbed)
            finally:  # even at a failover: the history's thread goes on, and the state must match it
                await absorbed
                self.state, self.index, self.timelines = state, LiveIndex(state), {}

    async def apply(self, entries: Iterable[Entry]) -> None:
        async with self._turn:
            state, index = self.state, self.index
            for entry in entries:
                happened = apply_entry(state, entry)
                self.archive.add(state, happened)
                for effect in happened:
                    if isinstance(effect, effects.JobEvent):
                        index.stale.add(effect.job)
                    elif isinstance(effect, effects.StintEnded):
                        self._count(effect.stint)
                    elif isinstance(effect, effects.JobEnded):
                        index.ended(effect.job.id)
            oldest = state.now - _TIMELINE_KEPT_MS
            self.timelines = {window: each for window, each in self.timelines.items() if each.last_read > oldest}
            if len(index.stale) > _UNFILED_JOBS:
                await index.refresh()

    def _count(self, stint: Stint) -> None:
        self.outcomes[stint.queue, stint.outcome] += 1
        self.waits[stint.queue].add((stint.began - stint.ready) / 1000)
        for timeline in self.timelines.values():
            if timeline.loaded_to is None or stint.ended < timeline.loaded_to:
                timeline.add(stint)

    def take(self, readings: Readings) -> None:
        self.readings, self.usage = readings, {usage.attempt: usage for usage in readings.usage}

    def running(self, now: int) -> list[Stint]:
        return stints.so_far(self.state, self.state.runs, now, self.usage)
