"""Sums over attempts, for `xce usage`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from xce.model.past import Stint
from xce.model.resources import GPUS, MEMORY, SLOTS, is_gpu

WHOSE = ("user", "project", "queue")
PERIODS = {"hour": "%Y-%m-%d %H:00", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}

_QUARTER = 900_000  # no time zone begins an hour in the middle of one


@dataclass(slots=True)
class Sums:
    """Amounts are multiplied by milliseconds."""

    jobs: int = 0
    attempts: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)
    waited: int = 0
    longest_wait: int = 0
    held: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    cpu: float = 0
    slots_measured: float = 0  # of the attempts whose CPU time is known
    memory_peak: float = 0
    memory_measured: float = 0

    def add_start(self, stint: Stint) -> None:
        self.jobs += stint.attempt.number == 1
        self.attempts += 1
        self.waited += stint.began - stint.ready
        self.longest_wait = max(self.longest_wait, stint.began - stint.ready)

    def add_use(self, stint: Stint, part: float) -> None:
        """A suspended attempt counts as holding all but its slots."""
        shares, length = stint.allocation.shares, (stint.ended - stint.began) * part
        for amounts in (*(share.amounts for share in shares), stint.allocation.shared):
            for name, amount in amounts.items():
                self.held[name] += amount * (stint.ran * part if name == SLOTS else length)
        if stint.cpu_ms is not None:
            self.cpu += stint.cpu_ms * part
            self.slots_measured += shares[0].amounts.get(SLOTS, 0) * stint.ran * part  # it is that host's reading
        if stint.peak_memory is not None and (reserved := shares[0].amounts.get(MEMORY)):
            self.memory_peak += stint.peak_memory * length
            self.memory_measured += reserved * length

    def fields(self) -> dict[str, object]:
        others = sorted(name for name in self.held if name not in (SLOTS, MEMORY) and not is_gpu(name))
        return {
            "jobs": self.jobs,
            "attempts": self.attempts,
            "failed": self.outcomes["failed"] + self.outcomes["lost"],
            "preempted": self.outcomes["preempted"],
            "mean_wait_seconds": _seconds(self.waited / self.attempts) if self.attempts else None,
            "max_wait_seconds": _seconds(self.longest_wait) if self.attempts else None,
            "slot_seconds": _seconds(self.held.get(SLOTS, 0)),
            "cpu_seconds": _seconds(self.cpu),
            "cpu_efficiency": _ratio(self.cpu, self.slots_measured),
            "memory_byte_seconds": round(self.held.get(MEMORY, 0) / 1000),
            "memory_efficiency": _ratio(self.memory_peak, self.memory_measured),
            "gpu_seconds": _seconds(self.held.get(GPUS, 0)),
            "resource_seconds": {name: _seconds(self.held[name]) for name in others},
        }


def _seconds(milliseconds: float) -> float:
    return round(milliseconds / 1000, 3)


def _ratio(used: float, held: float) -> float | None:
    return round(used / held, 4) if held else None


def tally(stints: Iterable[Stint], by: Sequence[str], since: int, until: int) -> dict[tuple[str, ...], Sums]:
    """Use is split between periods. A wait counts where its attempt began, and an outcome where it ended."""
    unit = next((name for name in by if name in PERIODS), None)
    sums: dict[tuple[str, ...], Sums] = defaultdict(Sums)
    for stint in stints:
        for period, start, stop in _pieces(unit, max(stint.began, since), min(stint.ended + 1, until)):
            its = sums[tuple(period if name == unit else getattr(stint, name) for name in by)]
            if start == stint.began:
                its.add_start(stint)
            if stop > stint.ended:
                its.outcomes[stint.outcome] += 1
            length = stint.ended - stint.began
            its.add_use(stint, (min(stop, stint.ended) - start) / length if length else 1)
    return sums


def report(
    stints: Iterable[Stint], whose: Mapping[str, str | None], by: Sequence[str], since: int, until: int
) -> list[dict[str, Any]]:
    """A row for each group, in order. `whose` narrows it to a user, project or queue."""
    wanted = [(name, value) for name, value in whose.items() if value is not None]
    if wanted:
        stints = (each for each in stints if all(getattr(each, name) == value for name, value in wanted))
    sums = tally(stints, by, since, until)
    return [dict(zip(by, key, strict=True)) | sums[key].fields() for key in sorted(sums)]


def _pieces(unit: str | None, start: int, stop: int) -> Iterator[tuple[str, int, int]]:
    while start < stop:
        name, end = _period(unit, start // _QUARTER) if unit else ("", stop)
        yield name, start, min(end, stop)
        start = end


@lru_cache(maxsize=4096)
def _period(unit: str, quarter: int) -> tuple[str, int]:
    """The name and the end of the one in which that quarter of an hour lies, on this machine's clock."""
    moment = datetime.fromtimestamp(quarter * _QUARTER // 1000, UTC).astimezone()
    if unit == "hour":
        end = moment.replace(minute=0) + timedelta(hours=1)
    else:
        day = datetime(moment.year, moment.month, moment.day)
        if unit == "month":
            end = (day.replace(day=1) + timedelta(days=31)).replace(day=1)
        else:
            end = day + timedelta(days=1 if unit == "day" else 7 - day.weekday())
    return f"{moment:{PERIODS[unit]}}", max(round(end.timestamp() * 1000), (quarter + 1) * _QUARTER)
