"""Feeding a workload to a projection. The planner decides; this plays the users, their arrays and dependencies."""

import gc
import heapq
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import cast

from msgspec import Struct

from xce.model.resources import Allocation
from xce.model.spec import JobSpec
from xce.scheduler.picker import Demand
from xce.scheduler.planner import Planner
from xce.scheduler.projection import Life, Projection
from xce.sim.whatif.scenario import Admission, Scenario
from xce.sim.whatif.workload import Key, Task, Workload

_WEEK_AND_A_DAY = 8 * 86_400_000  # every run window opens within this
_PROGRESS_EVERY = 1000


class Course(Demand, kw_only=True):
    """How one task fares."""

    task: Task
    place: int = 0  # in the workload
    run: int = 0  # of its next attempt
    reruns: int = 0  # those that it has begun
    ready: int = 0  # for its next attempt
    first_ready: int = 0
    start: int | None = None  # of its first
    end: int | None = None  # of its last
    waited: int = 0
    ran: int = 0


class Spell(Struct, frozen=True, gc=False):
    """A wait, and the unbroken run that follows it."""

    ready: int
    began: int
    ended: int
    allocation: Allocation
    kept: Allocation | None  # during the wait, if that was a suspension


@dataclass(slots=True)
class Result:
    scenario: Scenario
    finished: list[Course]  # in the workload's order, without what was carried over
    spells: list[Spell]
    preemptions: int
    stuck: list[Course]  # they would wait for ever
    refused: Counter[str]


def simulate(workload: Workload, scenario: Scenario, progress: Callable[[int], None] = lambda _: None) -> Result:
    """`progress` is told now and then about how many attempts have ended."""
    gc.disable()  # nearly all that it makes lives to the end, so collections only cost time
    try:
        return _Simulation(workload, scenario).run(progress)
    finally:
        gc.enable()


class _Simulation:
    def __init__(self, workload: Workload, scenario: Scenario) -> None:
        config = scenario.config
        self._scenario, self._admission = scenario, Admission(workload, config)
        self._planner = Planner(config, scenario.hosts, {}, workload.site.unix_groups)
        self._projection = Projection(self._planner, config.shared_resources, attrgetter("run"))
        self._courses: list[Course] = []
        for place, task in enumerate(workload.tasks):
            course = Course(task.job, task.spec, task=task, place=place)
            if self._prepare(course, task.spec, task.run):
                self._courses.append(course)
        self._arrivals = sorted(((each.task.due, each.place, each) for each in self._courses), reverse=True)
        self._spells: list[Spell] = []

        self._seats_taken: Counter[int] = Counter()  # under each array's cap
        self._over_cap: dict[int, list[tuple[int, Course]]] = defaultdict(list)  # heaps

        self._unended: Counter[Key] = Counter()
        if workload.awaits:
            self._unended.update(key for course in self._courses for key in _keys(course.task))
        self._dependants: dict[Key, list[Key]] = defaultdict(list)
        self._awaited: Counter[Key] = Counter()
        for dependant, keys in workload.awaits.items():
            for key in filter(self._unended.__contains__, keys):
                self._dependants[key].append(dependant)
                self._awaited[dependant] += 1
        self._gated: dict[Key, list[Course]] = defaultdict(list)

    def _prepare(self, course: Course, asked: JobSpec, run: int) -> bool:
        if (spec := self._admission.admit(course.task, asked)) is None:
            return False
        # A real job's run time already shows its own limit, with the time that it took to die.
        limit = spec.time_limit if asked.time_limit is None else None
        course.spec, course.count, course.run = spec, 1, min(run, limit or run)
        return True

    def run(self, progress: Callable[[int], None]) -> Result:
        planner, projection, arrivals, spells = self._planner, self._projection, self._arrivals, self._spells
        now = last_busy = arrivals[-1][0] if arrivals else 0
        clocked, told = planner.next_change(now) is not None, 0
        last_booking = max((booking.end for booking in planner.rules.bookings), default=0)
        while True:
            at = projection.next_alarm
            if arrivals and (at is None or arrivals[-1][0] < at):
                at = arrivals[-1][0]
            if clocked and (planner.picker.shapes or projection.lives) and (change := planner.next_change(now)):
                if at is not None:
                    at = min(at, change)
                elif change <= max(last_busy, last_booking) + _WEEK_AND_A_DAY:
                    at = change
            if at is None:
                break
            if clocked and (arrivals or projection.next_alarm is not None):
                last_busy = at
            now = at
            for life in projection.advance(now):
                self._ended(life, now)
            while arrivals and arrivals[-1][0] <= now:
                self._arrive(arrivals.pop()[-1], now)
            projection.round(now)
            if len(spells) >= told + _PROGRESS_EVERY:
                progress(told := len(spells))
        counted = [course for course in self._courses if not course.task.carried_over]
        finished = [course for course in counted if course.end is not None]
        stuck = [course for course in counted if course.end is None]
        return Result(self._scenario, finished, spells, projection.preemptions, stuck, self._admission.refused)

    def _arrive(self, course: Course, now: int) -> None:
        for key in _keys(course.task) if self._awaited else ():
            if key in self._awaited:
                self._gated[key].append(course)
                return
        course.ready, cap = now, course.spec.max_running
        if cap is not None:
            if self._seats_taken[course.job] >= cap:
                heapq.heappush(self._over_cap[course.job], (course.place, course))
                return
            self._seats_taken[course.job] += 1
        self._planner.picker.offer(course)

    def _ended(self, life: Life, now: int) -> None:
        course, holder = cast(Course, life.demand), life.holder
        ready, began, kept = course.ready, holder.began, None
        for paused, resumed, holdings in life.pauses:
            self._spells.append(Spell(ready, began, paused, holder.allocation, kept))
            ready, began, kept = paused, resumed, holdings
        self._spells.append(Spell(ready, began, now, holder.allocation, kept))
        if course.start is None:
            course.first_ready, course.start = course.ready, holder.began
        course.waited += holder.began - course.ready + life.paused_for
        course.ready = now
        if life.requeued:
            return
        course.ran += course.run
        if not (course.task.reruns and self._rerun(course, now)):
            course.end = now
            if self._dependants:
                self._tell_dependants(course.task, now)
        if course.spec.max_running is not None:
            if waiting := self._over_cap[course.job]:
                self._planner.picker.offer(heapq.heappop(waiting)[1])
            else:
                self._seats_taken[course.job] -= 1

    def _rerun(self, course: Course, now: int) -> bool:
        if course.reruns == len(course.task.reruns):
            return False
        rerun = course.task.reruns[course.reruns]
        course.reruns += 1
        if admitted := self._prepare(course, rerun.spec, rerun.run):
            insort(self._arrivals, (now + rerun.delay, course.place, course), key=lambda each: (-each[0], -each[1]))
        return admitted

    def _tell_dependants(self, task: Task, now: int) -> None:
        for key in _keys(task):
            self._unended[key] -= 1
            for dependant in () if self._unended[key] else self._dependants.pop(key, ()):
                self._awaited[dependant] -= 1
                if not self._awaited[dependant]:
                    del self._awaited[dependant]
                    for course in self._gated.pop(dependant, ()):
                        self._arrive(course, now)


def _keys(task: Task) -> tuple[Key, Key]:
    return (task.job, None), (task.job, task.index or 0)
