"""The scheduler, with no I/O: a mirror plus its own unconfirmed decisions.

A round is a function of the time, the events and the `Memory`. Everything else here is an index that can be built
again from those, and nothing reads a clock or depends on hash order. That is what makes a recording replay exactly.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Self

from msgspec import Struct

from xce.model.attempt import Attempt, Preemption, Run
from xce.model.facts import Dispatch, Entry, Order, Preempt, Resume
from xce.model.resources import SLOTS, Amounts
from xce.protocol.daemons import Usage, UsageChanged
from xce.scheduler.books import Books
from xce.scheduler.decisions import Backlog, Decision, QueuePaused, Restoring, Stoppage
from xce.scheduler.occupancy import Holder
from xce.scheduler.pending import Pending
from xce.scheduler.planner import Planner
from xce.scheduler.policies import preemption
from xce.scheduler.round import Evict, Move, Round, Start
from xce.scheduler.waiting import Told, Waiting
from xce.state import effects, snapshot
from xce.state.apply import apply_entry
from xce.state.cluster import State
from xce.state.preemption import is_in_contact, is_steerable

Event = Entry | UsageChanged

UNCONFIRMED_AT_ONCE = 5000
REFUSALS_BEFORE_REPLANNING = 3

_STOPPING = Preemption(0, "requeue", None, "none", 0, ())  # a job that is being cancelled will free as much


class Memory(Struct):
    """All that a scheduler carries from one round to the next."""

    mirror: snapshot.Snapshot
    unconfirmed: list[Dispatch]
    usage: list[Usage]
    waiting: list[Told]
    steering: list[Preempt | Resume] = []
    watched_at: int = 0


class Scheduler:
    def __init__(self, state: State) -> None:
        self.state = state
        self.unconfirmed: dict[Attempt, Dispatch] = {}
        self.steering: dict[Attempt, Preempt | Resume] = {}  # unconfirmed too
        self.usage: dict[Attempt, Amounts] = {}
        self.pending = Pending(state)
        self.waiting = Waiting(state, self.pending)
        self._outdated = False
        # Not in the `Memory`: it only says when to build the indexes again, which changes no decision of sound ones.
        self._refusals: Counter[tuple[Attempt, str]] = Counter()
        self._plan_afresh()

    def _plan_afresh(self) -> None:
        state = self.state
        self.planner = Planner(state.config, state.hosts, state.accounts, state.unix_groups)
        self.pending.file_in(self.planner.picker)
        self._outdated = False
        for attempt in (*state.runs, *self.unconfirmed):
            self._post(attempt)

    @property
    def books(self) -> Books:
        return self.planner.occupancy.books

    def memory(self) -> Memory:
        """It shares its records with the mirror, so encode it before the next round."""
        return Memory(
            snapshot.capture(self.state, for_mirror=True),
            list(self.unconfirmed.values()),
            [Usage(attempt, amounts) for attempt, amounts in self.usage.items()],
            self.waiting.grouped(),
            list(self.steering.values()),
            self.waiting.watched_at,
        )

    @classmethod
    def from_memory(cls, memory: Memory) -> Self:
        scheduler = cls(snapshot.restore(memory.mirror))
        for order in (*memory.unconfirmed, *memory.steering):
            scheduler.claim(order)
        scheduler.observe([UsageChanged(tuple(memory.usage))])
        scheduler.waiting.recall(memory.waiting)
        scheduler.waiting.watched_at = memory.watched_at
        return scheduler

    @property
    def unanswered(self) -> list[Order]:
        return [*self.unconfirmed.values(), *self.steering.values()]

    @property
    def next_alarm(self) -> int | None:
        """When a round is due even if nothing happens."""
        alarms = self.pending.next_begin, self.waiting.watch_due, self.planner.next_change(self.pending.now)
        return min((at for at in alarms if at is not None), default=None)

    def round(self, now: int, events: Iterable[Event]) -> list[Decision]:
        self.observe(events)
        decisions = self.decide(now)
        self.waiting.remember(decisions)
        return decisions

    def observe(self, events: Iterable[Event]) -> effects.Effects:
        happened: effects.Effects = []
        for event in events:
            if isinstance(event, Entry):
                for effect in apply_entry(self.state, event):
                    self._follow(effect)
                    happened.append(effect)
                continue
            for usage in event.usage:
                if usage.attempt in self.state.runs:
                    self.usage[usage.attempt] = usage.amounts
                    self._post(usage.attempt)
        return happened

    def _follow(self, effect: effects.Effect) -> None:
        match effect:
            case effects.JobEvent(job):
                self.pending.changed.add(job)
            case effects.Dispatched(run):
                self.retire(run.attempt)
            # The refusal of an earlier decision says nothing of a later one for the same attempt.
            case effects.Declined(decision) if self.unconfirmed.get(decision.attempt) == decision:
                self._count_refusal(decision)
                self.retire(decision.attempt)
            case effects.HoldingsChanged(attempt):
                if attempt in self.state.runs:  # one of its hosts may have failed it, and its other elements shun that
                    self.pending.changed.add(attempt.job)
                self._post(attempt)
            case effects.Steered(run):
                self._post(run.attempt)
            case effects.OrderJudged(order):
                self.retract(order)
            case effects.HostChanged(host) | effects.HostDescribed(host):
                self.planner.host_changed(host)
                for attempt in self.state.host_runs.get(host, ()):
                    self._post(attempt)
            case effects.GroupsChanged(user):
                self._outdated |= self.planner.rules.knows(user)

    def _count_refusal(self, decision: Dispatch) -> None:
        """The mirror has all that the controller went by, so to choose the same again shows a drifted index."""
        self._refusals[key := (decision.attempt, decision.allocation.host)] += 1
        self._outdated |= self._refusals[key] % REFUSALS_BEFORE_REPLANNING == 0
        if len(self._refusals) > UNCONFIRMED_AT_ONCE:
            self._refusals.clear()

    def begin_round(self, now: int) -> Round:
        if self._outdated or self.planner.config is not self.state.config:
            self._plan_afresh()
        self.pending.refile(now)
        return Round(self.planner, self.state.shared_capacity, now, self._stoppage)

    def decide(self, now: int) -> list[Decision]:
        with self.begin_round(now) as this_round:
            decisions: list[Decision] = []
            for move in this_round.moves():
                decisions.append(order := self._order(move, now))
                self.claim(order)
            decisions += self.waiting.explain(this_round)
        return decisions

    def _order(self, move: Move, now: int) -> Order:
        if isinstance(move, Start):
            job = self.state.jobs[move.demand.job]
            attempt = job.next_attempt(self.pending.next_element(move.demand), self.state.generation)
            return Dispatch(attempt, job.revision, self.state.position, move.allocation, now)
        holder = move.holder
        if isinstance(move, Evict):
            order = move.preemption
            return Preempt(holder.attempt, holder.allocation, order.how, order.for_job, order.number)
        return Resume(holder.attempt, holder.allocation, holder.preemptions)

    def _stoppage(self, queue: str) -> Stoppage | None:
        if queue in self.state.paused_queues:
            return QueuePaused(queue)
        if self.state.awaited_hosts:
            return Restoring(len(self.state.awaited_hosts))
        return Backlog(len(self.unconfirmed)) if len(self.unconfirmed) >= UNCONFIRMED_AT_ONCE else None

    def claim(self, order: Order) -> None:
        """A job counts as running from its decision."""
        if isinstance(order, Dispatch):
            self.unconfirmed[order.attempt] = order
            self.pending.claim(order.attempt)
        else:
            self.steering[order.attempt] = order
        self._post(order.attempt)

    def retire(self, attempt: Attempt) -> None:
        """The dispatch was answered, so the mirror alone now says what the attempt holds."""
        if self.unconfirmed.pop(attempt, None):
            self.pending.unclaim(attempt)
        self._post(attempt)

    def retract(self, order: Order) -> None:
        """Likewise, for any decision."""
        if isinstance(order, Dispatch):
            self.retire(order.attempt)
            return
        if self.steering.get(order.attempt) == order:
            del self.steering[order.attempt]
        self._post(order.attempt)

    def _post(self, attempt: Attempt) -> None:
        occupancy = self.planner.occupancy
        if run := self.state.runs.get(attempt):
            occupancy.set(self._holder(run))
            return
        self.usage.pop(attempt, None)
        if decision := self.unconfirmed.get(attempt):
            job = self.state.jobs.get(attempt.job)
            spec = job.spec if job else None
            limit = spec.time_limit if spec else None
            occupancy.set(Holder(attempt, spec, decision.allocation, limit and decision.at + limit))
        else:
            occupancy.remove(attempt)

    def _holder(self, run: Run) -> Holder:
        attempt, order = run.attempt, self.steering.get(run.attempt)
        holder = Holder(attempt, run.spec, run.remaining, run.expected_end, run.dispatched_at)
        holder.steerable, holder.preemptions = is_steerable(self.state, run), run.preemptions
        if run.parts is None or run.allocation.host in run.parts.hosts:  # usage is the first host's
            holder.used = self.usage.get(attempt)
        if isinstance(order, Resume):
            holder.steerable = False
            return holder
        holder.preemption, holder.yielded, holder.holdings = run.preemption, run.yielded, run.holdings
        if run.yielded and holder.used:
            holder.used = holder.used | {SLOTS: 0}  # its last reading is from before
        if run.is_stopping and is_in_contact(self.state, run):
            holder.steerable, holder.preemption, holder.yielded = True, _STOPPING, False
        elif order and not run.preemption:
            holder.preemption = preemption.order_for(self.planner.config, holder, order.for_job)
        return holder
