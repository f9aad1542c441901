"""A set of array indices, kept as ranges so that a million neighbours cost as much as one."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain, compress
from operator import lt

from msgspec import Struct

from xce.model.ranges import Span, format_bounds

_CLIP_COST = 8  # looking one range up takes about as long as merging this many


class IndexSet(Struct, array_like=True, gc=False):
    bounds: list[int] = []  # start, stop, start, stop...: ascending, half-open, never touching
    size: int = 0

    @classmethod
    def of(cls, indices: Iterable[int]) -> IndexSet:
        return cls.of_ranges((index, index + 1) for index in indices)

    @classmethod
    def of_spans(cls, spans: Iterable[Span]) -> IndexSet:
        ranges: list[tuple[int, int]] = []
        for first, last, step in spans:
            if step == 1:
                ranges.append((first, last + 1))
            else:
                ranges += zip(range(first, last + 1, step), range(first + 1, last + 2, step), strict=True)
        return cls.of_ranges(ranges)

    @classmethod
    def of_ranges(cls, ranges: Iterable[tuple[int, int]]) -> IndexSet:
        bounds: list[int] = []
        for start, stop in sorted(ranges):
            if bounds and start <= bounds[-1]:
                bounds[-1] = max(bounds[-1], stop)
            else:
                bounds += start, stop
        return cls._of_bounds(bounds)

    @classmethod
    def _of_bounds(cls, bounds: list[int]) -> IndexSet:
        return cls(bounds, sum(bounds[1::2]) - sum(bounds[::2]))

    def ranges(self) -> Iterator[tuple[int, int]]:
        bounds = iter(self.bounds)
        return zip(bounds, bounds, strict=True)

    def shifted(self, by: int) -> IndexSet:
        return IndexSet([bound + by for bound in self.bounds], self.size)

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[int]:
        bounds = iter(self.bounds)
        return chain.from_iterable(map(range, bounds, bounds))

    def __contains__(self, index: int) -> bool:
        return bisect_right(self.bounds, index) % 2 == 1

    def __str__(self) -> str:
        return format_bounds(self.bounds)

    def add(self, index: int) -> None:
        if index not in self:
            self._flip(index)
            self.size += 1

    def update(self, indices: Iterable[int]) -> None:
        for index in indices:
            if self.bounds and index == self.bounds[-1]:
                self.bounds[-1], self.size = index + 1, self.size + 1
            else:
                self.add(index)

    def discard(self, index: int) -> None:
        if index in self:
            self._flip(index)
            self.size -= 1

    def _flip(self, index: int) -> None:
        """Flipping one member toggles a bound on each side of it."""
        bounds = self.bounds
        start = bisect_left(bounds, index)
        stop = bisect_right(bounds, index + 1, start)
        present = bounds[start:stop]
        bounds[start:stop] = [bound for bound in (index, index + 1) if bound not in present]

    def _clip(self, start: int, stop: int) -> list[int]:
        left, right = bisect_right(self.bounds, start), bisect_left(self.bounds, stop)
        return [start] * (left % 2) + self.bounds[left:right] + [stop] * (right % 2)

    def _sorted_ends(self, other: IndexSet) -> tuple[list[int], list[int]]:
        """The starts and the stops of both sets. Each stop is then followed by either a gap or an overlap."""
        both = self.bounds + other.bounds
        return sorted(both[::2]), sorted(both[1::2])

    def __and__(self, other: IndexSet) -> IndexSet:
        if not (self.bounds and other.bounds):
            return IndexSet()
        few, many = (self, other) if len(self.bounds) < len(other.bounds) else (other, self)
        if len(few.bounds) * _CLIP_COST < len(many.bounds):
            return self._of_bounds([bound for start, stop in few.ranges() for bound in many._clip(start, stop)])
        starts, stops = self._sorted_ends(other)
        return self._of_bounds(_where_below(starts[1:], stops))

    def __sub__(self, other: IndexSet) -> IndexSet:
        if not (self.bounds and other.bounds):
            return IndexSet(self.bounds.copy(), self.size)
        complement = IndexSet([-1, *other.bounds, 1 << 62])
        return self & complement

    def __or__(self, other: IndexSet) -> IndexSet:
        if not (self.bounds and other.bounds):
            return IndexSet(self.bounds + other.bounds, self.size + other.size)
        starts, stops = self._sorted_ends(other)
        return self._of_bounds([starts[0], *_where_below(stops, starts[1:]), stops[-1]])


def _where_below(lows: list[int], highs: list[int]) -> list[int]:
    """The pairs in which the first is below the second, flattened."""
    return list(chain.from_iterable(compress(zip(lows, highs, strict=False), map(lt, lows, highs))))
