"""A planner run through time, on hosts that do as they are told at once. Forecasts and what-ifs are made with this."""

import heapq
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from xce.model import accounts
from xce.model.attempt import Attempt, Waning
from xce.model.resources import Allocation, Amounts, part_of
from xce.scheduler.occupancy import Holder
from xce.scheduler.picker import Demand
from xce.scheduler.planner import Planner
from xce.scheduler.policies import run_windows
from xce.scheduler.round import Evict, Round, Start


class Life(Struct, eq=False):
    """One attempt."""

    demand: Demand | None  # None if it was running when the projection began
    holder: Holder
    ends: int | None  # really, if nothing stops it
    paused_since: int | None = None
    paused_for: int = 0
    pauses: tuple[tuple[int, int, Allocation | None], ...] = ()  # from, to, and what it kept meanwhile
    requeued: bool = False  # it was preempted, and waits again
    alarm: int = 0  # of its alarms, only the latest counts


class Projection:
    def __init__(self, planner: Planner, shared_capacity: Amounts, run_time: Callable[[Demand], int | None]) -> None:
        """The caller offers demands to the planner's picker. `run_time` is asked at each start; None is for ever."""
        self.planner, self.shared_capacity, self.preemptions = planner, shared_capacity, 0
        self.lives: dict[Attempt, Life] = {}
        self._occupancy, self._run_time = planner.occupancy, run_time
        self._alarms: list[tuple[int, int, Life]] = []
        self._durations: list[tuple[int, int, str, Life]] = []  # a heap of when reservations run out
        self._count = 0
        self._has_windows = run_windows.any_in(planner.config)

    def take_over(self, holder: Holder, now: int, ends: int | None) -> None:
        """An attempt that is running already, and that the accounts know of."""
        life = self.lives[holder.attempt] = Life(None, holder, ends, now if holder.yielded else None)
        self._occupancy.set(holder)
        self._set_alarm(life, now)
        self._time_durations(life, now)

    def _time_durations(self, life: Life, now: int) -> None:
        """Here one that decays is kept whole to its end, and one that falls due in a suspension for good."""
        holder = life.holder
        for name, (duration, _) in holder.spec.extras.durations.items() if holder.spec else ():
            heapq.heappush(self._durations, (max((holder.began or now) + duration, now + 1), life.alarm, name, life))

    @property
    def next_alarm(self) -> int | None:
        alarms = self._alarms
        while alarms and alarms[0][1] != alarms[0][2].alarm:
            heapq.heappop(alarms)
        if self._durations:
            return min(self._durations[0][0], alarms[0][0]) if alarms else self._durations[0][0]
        return alarms[0][0] if alarms else None

    def _set_alarm(self, life: Life, now: int) -> None:
        self._count = life.alarm = self._count + 1
        at, preemption = life.ends, life.holder.preemption
        if preemption is not None:
            at = now + preemption.grace if at is None else min(at, now + preemption.grace)
        if at is not None and life.paused_since is None:
            heapq.heappush(self._alarms, (at, life.alarm, life))

    def advance(self, now: int) -> list[Life]:
        """Returns the attempts that have ended by now. Those that were requeued are back in the picker."""
        ended = []
        while self._durations and self._durations[0][0] <= now:
            _, _, name, life = heapq.heappop(self._durations)
            if life.holder.attempt in self.lives and not life.holder.yielded:
                left = Waning(0, {name: 0}).left_of(life.holder.allocation)
                self._change(life, replace(life.holder, allocation=left, holdings=None), now)
        while self._alarms and self._alarms[0][0] <= now:
            at, alarm, life = heapq.heappop(self._alarms)
            if alarm != life.alarm:
                continue
            holder, preemption = life.holder, life.holder.preemption
            cut_short = preemption is not None and (life.ends is None or at < life.ends)
            if cut_short and preemption and preemption.how == "suspend":
                kept = part_of(holder.allocation, lambda name, frees=preemption.frees: not frees(name))  # type: ignore[misc]
                life.paused_since = at
                self._change(life, replace(holder, yielded=True, holdings=kept, used=None, ends=None), now)
                continue
            self._occupancy.remove(holder.attempt)
            self._account(holder, -1, now)
            del self.lives[holder.attempt]
            ended.append(life)
            life.requeued = cut_short
            if cut_short and life.demand is not None:
                life.demand.count += 1
                if life.demand.shape is None:
                    self.planner.picker.offer(life.demand)
        return ended

    def round(self, now: int) -> list[Life]:
        """Returns the attempts that it starts."""
        started: list[Life] = []
        if not (self._occupancy.yielded or self._has_windows or self.planner.has_slots_for_any(now)):
            return started
        with Round(self.planner, self.shared_capacity, now) as this_round:
            for move in this_round.moves():
                if isinstance(move, Start):
                    started.append(self._start(move, now))
                    continue
                life = self.lives[move.holder.attempt]
                if isinstance(move, Evict):
                    self.preemptions += 1
                    number = move.preemption.number
                    self._change(life, replace(life.holder, preemption=move.preemption, preemptions=number), now)
                else:
                    self._resume(life, now)
                self._set_alarm(life, now)
        return started

    def _start(self, move: Start, now: int) -> Life:
        demand, limit, run_time = move.demand, move.demand.spec.time_limit, self._run_time(move.demand)
        attempt = Attempt(demand.job, self._count, 0, 1)
        holder = Holder(attempt, demand.spec, move.allocation, None if limit is None else now + limit, now, True)
        life = self.lives[attempt] = Life(demand, holder, None if run_time is None else now + run_time)
        self._occupancy.set(holder)
        self._account(holder, 1, now)
        self._set_alarm(life, now)
        if demand.spec.rare:
            self._time_durations(life, now)
        return life

    def _resume(self, life: Life, now: int) -> None:
        holder, pause = life.holder, now - (now if life.paused_since is None else life.paused_since)
        life.pauses += ((now - pause, now, holder.holdings),)
        life.paused_since, life.paused_for = None, life.paused_for + pause
        life.ends = None if life.ends is None else life.ends + pause
        limit = holder.spec and holder.spec.time_limit
        expected = holder.began + life.paused_for + limit if limit else None
        self._change(life, replace(holder, preemption=None, yielded=False, holdings=None, ends=expected), now)

    def _change(self, life: Life, holder: Holder, now: int) -> None:
        self._account(life.holder, -1, now)
        life.holder = holder
        self._occupancy.set(holder)
        self._account(holder, 1, now)

    def _account(self, holder: Holder, sign: int, now: int) -> None:
        if (tree := self.planner.config.fair_share) and holder.spec:
            accounts.post(self.planner.accounts, tree, holder.spec, holder.holdings or holder.allocation, sign, now)
