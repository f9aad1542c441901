"""The shapes of one priority and one branch of the fair-share tree, in order.

Shapes that lack the same resource sleep together, and a round passes them all with one test. That saves only time:
a round decides the same whoever is asleep.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from xce.scheduler.picker import Shape

Row = list[tuple[int, int, int, "Shape"]]  # sorted by the place of each shape's first


class Want(NamedTuple):
    queue: str
    resource: str
    shared: bool
    hopeless: bool  # keeps those that could never start from waking with the others


@dataclass(slots=True)
class Sleepers:
    want: Want
    least: int  # none of them needs less
    row: Row = field(default_factory=list)


class Line:
    __slots__ = "asleep", "awake"

    def __init__(self) -> None:
        self.awake: Row = []
        self.asleep: dict[Want, Sleepers] = {}

    def rows(self) -> list[Row]:
        return [row for row in (self.awake, *(each.row for each in self.asleep.values())) if row]

    def head(self) -> tuple[int, int, int]:
        return min(row[0] for row in self.rows())[:3]

    def put_to_sleep(self, shape: "Shape", want: Want, amount: int) -> None:
        sleepers = self.asleep.setdefault(want, Sleepers(want, amount))
        sleepers.least = min(sleepers.least, amount)
        _move(shape, sleepers.row)

    def tidy(self) -> None:
        self.asleep = {want: each for want, each in self.asleep.items() if each.row}

    def walk(self, blocked: Container["Shape"], sleeps_on: Callable[[Sleepers], bool]) -> Iterator["Shape"]:
        """Once `sleeps_on` is true of some sleepers, it must stay so."""
        awake, stirring, place = self.awake, [*self.asleep.values()], 0
        while True:
            if stirring and (stirring := [each for each in stirring if each.row and not sleeps_on(each)]):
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


def _move(shape: "Shape", row: Row) -> None:
    insort(row, shape.row.pop(bisect_left(shape.row, shape.waiting[0][:3])))
    shape.row = row
