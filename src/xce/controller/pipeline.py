"""Facts on their way to the log. A batch is whatever arrived during the last commit."""

from collections import deque
from collections.abc import Hashable

from xce.model.facts import Controlled, Entry, Fact, Modified, Purged, Reported, Submitted

BATCH_WEIGHT = 2000
BACKLOG_WEIGHT = 20_000  # past this, clients wait. What daemons can add is bounded by the cluster's slots.


def weight(fact: Fact) -> int:
    """Roughly its size, in units of a small fact."""
    if isinstance(fact, Reported):
        return 1 + len(fact.findings)
    if isinstance(fact, Submitted | Modified | Controlled):
        return 1 + sum(map(len, fact.blobs.values())) // 512
    return 1


class Pipeline:
    def __init__(self) -> None:
        self.in_flight: Entry | None = None
        self._queue: deque[tuple[Fact, Hashable]] = deque()
        self._uncommitted: set[Hashable] = set()
        self._keys_in_flight: list[Hashable] = []
        self._weight = 0
        self._blob_droppers = 0

    @property
    def waiting(self) -> bool:
        return bool(self._queue)

    @property
    def full(self) -> bool:
        return self._weight >= BACKLOG_WEIGHT

    @property
    def may_drop_blobs(self) -> bool:
        """Whether a blob that the state holds now could be gone when the next fact is applied."""
        return self._blob_droppers > 0

    def propose(self, fact: Fact, once: Hashable = None) -> None:
        """A fact is left out while another with the same `once` is uncommitted."""
        if once is not None:
            if once in self._uncommitted:
                return
            self._uncommitted.add(once)
        self._queue.append((fact, once))
        self._weight += weight(fact)
        self._blob_droppers += isinstance(fact, Purged | Modified)

    def take(self, position: int, at: int) -> Entry | None:
        if self.in_flight is not None or not self._queue:
            return None
        facts, taken = [], 0
        while self._queue and taken < BATCH_WEIGHT:
            fact, once = self._queue.popleft()
            facts.append(fact)
            self._keys_in_flight.append(once)
            taken += weight(fact)
        self._weight -= taken
        self.in_flight = Entry(position, at, tuple(facts))
        return self.in_flight

    def landed(self) -> Entry:
        entry, self.in_flight = self.in_flight, None
        if entry is None:
            raise ValueError("no entry is being committed")
        self._uncommitted.difference_update(self._keys_in_flight)
        self._keys_in_flight.clear()
        if self._blob_droppers:
            self._blob_droppers -= sum(isinstance(fact, Purged | Modified) for fact in entry.facts)
        return entry
