"""The shapes of one priority and one branch of the fair-share tree, in order.

Shapes that wait for the same thing sleep together, and a round passes them all with one test. That saves only time:
a round decides the same whoever is asleep.
"""

from bisect import bisect_left, insort
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xce.scheduler.picker import Shape
    from xce.scheduler.sleep import Want, Watch

Row = list[tuple[int, int, int, "Shape"]]  # sorted by the place of each shape's first


SHAPES_WATCHED = 16


@dataclass(slots=True)
class Sleepers:
    want: "Want"
    least: int  # none of them needs less
    row: Row = field(default_factory=list)


class Line:
    __slots__ = "_front", "_head", "_wants", "asleep", "awake"

    def __init__(self) -> None:
        self.awake: Row = []
        self.asleep: dict[Want, Sleepers] = {}
        self._head: tuple[int, int, int] | None = None
        self._front: Row | None = None
        self._wants: frozenset[tuple[Want, int]] | None = None

    def reordered(self) -> None:
        self._head = self._front = None

    def _rows(self) -> list[Row]:
        return [row for row in (self.awake, *(each.row for each in self.asleep.values())) if row]

    def head(self) -> tuple[int, int, int]:
        self._head = self._head or min(row[0] for row in self._rows())[:3]
        return self._head

    def front(self) -> Row:
        self._front = self._front or sorted(chain(*(row[:SHAPES_WATCHED] for row in self._rows())))[:SHAPES_WATCHED]
        return self._front

    def put_to_sleep(self, shape: "Shape", want: "Want", amount: int) -> None:
        sleepers = self.asleep.setdefault(want, Sleepers(want, amount))
        sleepers.least, self._wants = min(sleepers.least, amount), None
        _move(shape, sleepers.row)

    def tidy(self) -> None:
        self.asleep, self._wants = {want: each for want, each in self.asleep.items() if each.row}, None

    def walk(self, blocked: Container["Shape"], watch: "Watch") -> Iterator["Shape"]:
        if not self.awake:
            self._wants = self._wants or frozenset(_pair(want, each.least) for want, each in self.asleep.items())
            if watch.passes_all(self._wants):
                return
        awake, stirring, place, passes = self.awake, [*self.asleep.values()], 0, watch.passes
        while True:
            if stirring and (stirring := [it for it in stirring if it.row and not passes(it.want, it.least)]):
                first = min(each.row[0] for each in stirring)
                if place == len(awake) or first < awake[place]:
                    _move(first[3], awake)
                    self.tidy()
            if place == len(awake):
                return
            shape = awake[place][3]
            yield shape
            if shape in blocked:
                place += 1


@lru_cache(10_000)
def _pair(want: "Want", least: int) -> tuple["Want", int]:
    """Sets find the very same tuple far quicker than an equal one."""
    return want, least


def _move(shape: "Shape", row: Row) -> None:
    insort(row, shape.row.pop(bisect_left(shape.row, shape.waiting[0][:3])))
    shape.row = row
