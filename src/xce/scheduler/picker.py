"""The order in which pending work is offered: queue priority, fair share, job priority, age.

A user's jobs that ask for the same are one shape. When the first of a shape cannot be placed none of it can,
so a round costs what it places, not what is queued.
"""

import heapq
from bisect import bisect_left, insort
from collections.abc import Container, Iterator
from itertools import chain

from msgspec import Struct, msgpack

from xce.model.limits import AMOUNT
from xce.model.resources import SLOTS
from xce.model.spec import JobSpec
from xce.scheduler.line import SHAPES_WATCHED, Line, Row
from xce.scheduler.policies import fair_share
from xce.scheduler.sleep import Watch
from xce.scheduler.terms import Rules, Terms

Place = tuple[int, int, int]  # priority, age, and what tells it from any other

_encode = msgpack.Encoder().encode


def place_of(demand: "Demand") -> Place:
    """The least goes first. The id stands for age, and a job that was moved stands beside another."""
    spec = demand.spec
    if spec.rare is None or spec.rare.turn is None:
        return -spec.priority, demand.job, demand.memory
    beside, steps = spec.rare.turn
    return -spec.priority, beside, (steps << 128) + (demand.job << 64) + demand.memory


class Demand(Struct, eq=False):
    """Elements of one job that ask for the same, and may all start."""

    job: int
    spec: JobSpec
    count: int = 1
    memory: int = 0  # what they were given after a memory kill
    shuns: tuple[str, ...] = ()  # hosts that it takes only if there is no other
    shape: "Shape | None" = None  # while it is in the picker


class Shape(Struct, eq=False):
    key: bytes
    spec: JobSpec
    slots: int
    terms: Terms
    line: Line
    only_needs_room: bool  # it is under no limit, preempts nobody, and has no alternatives
    row: Row  # the one of its line that it is in
    waiting: list[tuple[int, int, int, int, Demand]] = []  # a heap; see `Picker.withdraw`
    size: int = 0
    too_wide: int = 0  # for how many turns it has been

    @property
    def first(self) -> Demand:
        return self.waiting[0][-1]

    def places(self) -> Iterator[tuple[Place, Demand]]:
        """In no order."""
        live = {entry[-1]: entry[:3] for entry in self.waiting if entry[-1].shape is self}
        return ((place, demand) for demand, place in live.items())


class Picker:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self.shapes: dict[bytes, Shape] = {}
        priorities = sorted({queue.priority for queue in rules.config.queues.values()}, reverse=True)
        self.tiers: dict[int, dict[fair_share.Path, Line]] = {priority: {} for priority in priorities}
        self._offers = 0
        self._widths: dict[int, int] = {}  # how many shapes need each number of slots
        self.narrowest = AMOUNT  # the least of those numbers

    def offer(self, demand: Demand, *, alone: bool = False) -> None:
        """With `alone`, it gets a turn of its own even if an earlier job of its shape is blocked."""
        spec = demand.spec
        who = spec.queue, spec.uid, spec.user, spec.project, alone, spec.placing
        key = _encode((who, spec.time_limit, spec.hosts, spec.select, spec.exclusive, spec.needs, spec.shared))
        shape = self.shapes.get(key)
        if shape is None:
            terms = self._rules.terms(spec)
            lines = self.tiers[terms.queue.priority]
            line = lines.get(terms.path) or lines.setdefault(terms.path, Line())
            plain = not (terms.caps or terms.queue.preempts or (spec.placing and spec.placing.alternatives))
            shape = self.shapes[key] = Shape(key, spec, spec.needs.get(SLOTS, 0), terms, line, plain, line.awake)
            self._widths[shape.slots] = self._widths.get(shape.slots, 0) + 1
            if shape.slots < self.narrowest:
                self.narrowest = shape.slots
        self._offers += 1
        urgency, age, tie = place_of(demand)
        entry = urgency, age, tie, self._offers, demand
        if not shape.waiting or entry < shape.waiting[0]:
            self._leave_line(shape)
            insort(shape.row, (urgency, age, tie, shape))
        heapq.heappush(shape.waiting, entry)
        demand.shape = shape
        shape.size += 1

    def withdraw(self, demand: Demand) -> None:
        """An entry that is not the first stays in its heap until it comes up, or until most are such."""
        shape, demand.shape = demand.shape, None
        if shape is None:
            return
        shape.size -= 1
        waiting = shape.waiting
        if waiting[0][-1] is demand:
            self._leave_line(shape)
            while waiting and waiting[0][-1].shape is not shape:
                heapq.heappop(waiting)
            if waiting:
                insort(shape.row, (*waiting[0][:3], shape))
                return
            del self.shapes[shape.key]
            if others := self._widths.pop(shape.slots) - 1:
                self._widths[shape.slots] = others
            elif shape.slots == self.narrowest:
                self.narrowest = min(self._widths) if self._widths else AMOUNT
            line = shape.line
            if shape.row is not line.awake:
                line.tidy()
            if not (line.awake or line.asleep):
                del self.tiers[shape.terms.queue.priority][shape.terms.path]
        elif len(waiting) > 2 * shape.size + 16:
            waiting[:] = sorted(entry for entry in waiting if entry[-1].shape is shape)

    def _leave_line(self, shape: Shape) -> None:
        shape.line.reordered()
        if shape.waiting:
            del shape.row[bisect_left(shape.row, shape.waiting[0][:3])]

    def turns(self, blocked: Container[Shape], watch: Watch, standings: fair_share.Standings | None) -> Iterator[Shape]:
        """A shape has another turn, in its first job's place, until the caller puts it in `blocked`."""
        walks = []
        for lines in self.tiers.values():
            if lines and standings is None:
                walks.append(lines[()].walk(blocked, watch))
            elif lines and standings:
                each = {path: (line.head(), line.walk(blocked, watch)) for path, line in lines.items()}
                walks.append(fair_share.interleave(each, blocked, standings))
        return walks[0] if len(walks) == 1 else chain(*walks)

    def first_shapes(self) -> list[Shape]:
        """Fair share aside."""
        shapes: list[Shape] = []
        for lines in self.tiers.values():
            found: Row = []
            for line in sorted(lines.values(), key=Line.head):
                if len(found) == SHAPES_WATCHED and line.head() > found[-1][:3]:
                    break
                found = sorted(found + line.front())[:SHAPES_WATCHED]
            shapes += (entry[-1] for entry in found)
        return shapes[:SHAPES_WATCHED]
