"""Use and waiting over time. It comes from the history, so it is whole even if the server has only just started."""

from collections import Counter
from collections.abc import Iterable, Mapping
from copy import deepcopy

from xce.api.shapes import Point
from xce.model.past import Stint
from xce.model.resources import SLOTS
from xce.model.units import format_time

POINTS = 120


class _Level:
    """The mean, in each step, of a quantity that rises and falls."""

    def __init__(self, step: int) -> None:
        self._step = step
        self._changes: Counter[int] = Counter()
        self._areas: Counter[int] = Counter()  # what a step's own changes add to it

    def change(self, at: int, by: int) -> None:
        number, into = divmod(at, self._step)
        self._changes[number] += by
        self._areas[number] += by * (self._step - into)

    def forget_before(self, first: int) -> None:
        for number in [number for number in self._changes if number < first - 1]:
            self._changes[first - 1] += self._changes.pop(number)
            del self._areas[number]

    def means(self, first: int, now: int) -> list[float]:
        level, means = sum(by for number, by in self._changes.items() if number < first), []
        for number in range(first, now // self._step + 1):
            area, level = level * self._step + self._areas[number], level + self._changes[number]
            to_come = max((number + 1) * self._step - now - 1, 0)
            means.append(round(max(area - level * to_come, 0) / (self._step - to_come), 3))
        return means


class Timeline:
    def __init__(self, window: int, now: int) -> None:
        self.step, self.last_read = window // POINTS, now
        self.loaded_to: int | None = self._first(now) * self.step  # the ends that it has counted; None is all
        self._slots, self._waiting = _Level(self.step), _Level(self.step)
        self._outcomes: Counter[tuple[int, str]] = Counter()

    def _first(self, now: int) -> int:
        return now // self.step - POINTS + 1

    def add(self, stint: Stint) -> None:
        slots = sum(share.amounts.get(SLOTS, 0) for share in stint.allocation.shares)
        self._waiting.change(stint.ready, 1)
        self._waiting.change(stint.began, -1)
        self._slots.change(stint.began, slots)
        if stint.outcome != "running":
            self._slots.change(stint.began + stint.ran, -slots)
            self._outcomes[stint.ended // self.step, stint.outcome] += 1
        elif stint.paused:
            self._slots.change(stint.began, -slots)
            self._slots.change(min(stint.began + stint.paused, stint.ended), slots)

    def points(self, running: Iterable[Stint], waiting_since: Mapping[int, int], now: int) -> list[Point]:
        first, self.last_read = self._first(now), now
        self._slots.forget_before(first)
        self._waiting.forget_before(first)
        self._outcomes = Counter({key: count for key, count in self._outcomes.items() if key[0] >= first})
        whole, outcomes = deepcopy(self), self._outcomes
        for stint in running:
            whole.add(stint)
        for at, elements in waiting_since.items():
            if at <= now:
                whole._waiting.change(at, elements)
        means = zip(whole._slots.means(first, now), whole._waiting.means(first, now), strict=True)
        return [
            Point(
                format_time(n * self.step),
                slots,
                waiting,
                outcomes[n, "done"],
                outcomes[n, "failed"] + outcomes[n, "lost"],
            )
            for n, (slots, waiting) in enumerate(means, first)
        ]
