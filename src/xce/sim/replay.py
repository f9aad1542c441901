"""One segment's rounds, run through the production scheduler and held against what was recorded.

After each round the scheduler is put on the recorded track, so its books are the live run's and one difference
does not cause the next. What the replay *shows* departs from those books in two ways: a recorded dispatch that it did
not reproduce is kept aside until it is confirmed, and a running attempt that has no allocation captures its own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto

from msgspec import structs

from xce.model.attempt import Attempt, Run
from xce.model.config import Config
from xce.model.facts import Dispatch
from xce.model.resources import Allocation
from xce.scheduler.books import Books
from xce.scheduler.core import Scheduler
from xce.scheduler.decisions import Decision, Pend
from xce.scheduler.explanation import Explanation, explain
from xce.scheduler.recording import Opening, Round
from xce.sim.export import EditedRound, checksum
from xce.state import effects


@dataclass(slots=True)
class Pair:
    """What the replay and the recording decided about one job or element in one round."""

    fresh: Decision | None
    recorded: Decision | None
    late: bool = False  # the recording had shown the attempt running before it gave this dispatch

    @property
    def decision(self) -> Decision:
        decision = self.fresh or self.recorded
        if decision is None:
            raise ValueError("a pair holds at least one decision")
        return decision

    @property
    def differs(self) -> bool:
        return self.fresh is not self.recorded and self.fresh != self.recorded and not self.late


class Turn(Enum):
    REFUSED = auto()
    CAPTURED = auto()
    FORGOTTEN = auto()  # by a scheduler that stopped, or took a new snapshot


@dataclass(slots=True)
class Sequel:
    """What became of an earlier dispatch, where that is not the plain confirmation of one that was reproduced."""

    turn: Turn
    attempt: Attempt
    allocation: Allocation
    why: str = ""


@dataclass(slots=True)
class Played:
    round: int
    at: int
    opening: Opening | None  # if this is a segment's first round
    happened: effects.Effects
    sequels: list[Sequel]
    pairs: list[Pair]


@dataclass(frozen=True, slots=True)
class Handover:
    """What the previous segment adds to an opening. A segment replays alone to the same decisions without it."""

    unconfirmed: dict[Attempt, Allocation] = field(default_factory=dict)
    aside: frozenset[Attempt] = frozenset()
    allocations: dict[Attempt, Allocation] = field(default_factory=dict)


class Replay:
    def __init__(self, opening: Opening, config: Config | None = None, handover: Handover | None = None) -> None:
        self.scheduler = scheduler = Scheduler.from_memory(opening.memory)
        self.state = state = scheduler.state
        self.handover = handover = handover or Handover()
        self.first_round = opening.round
        self.aside = {attempt for attempt in scheduler.unconfirmed if attempt in handover.aside}
        self.captured: dict[Attempt, Allocation] = {}
        self._config = config
        self._merged: tuple[Config, Config] | None = None  # the recorded settings, and what `config` made of them
        self._opening: Opening | None = opening
        # After a restore the state has forgotten attempts that still run, and may adopt them with no allocation.
        self._orphans: dict[Attempt, Allocation] = {}
        for attempt, allocation in handover.allocations.items():
            if run := state.runs.get(attempt):
                if not has_allocation(run):
                    self.captured[attempt] = allocation
            elif attempt.generation < state.generation and self._may_be_adopted(attempt):
                self._orphans[attempt] = allocation

    def hand_over(self) -> Handover:
        unconfirmed = {attempt: decision.allocation for attempt, decision in self.scheduler.unconfirmed.items()}
        running = {attempt: run.allocation for attempt, run in self.state.runs.items() if has_allocation(run)}
        return Handover(unconfirmed, frozenset(self.aside), self._orphans | unconfirmed | running | self.captured)

    def play(self, recorded: Round) -> Played:
        scheduler, opening, self._opening = self.scheduler, self._opening, None
        sequels = self._forgotten() if opening else []
        outstanding = scheduler.unconfirmed.copy() if recorded.events else {}
        happened = scheduler.observe(recorded.events)
        for effect in happened:
            if not isinstance(effect, effects.JobEvent):
                self._follow(effect, outstanding, sequels)
        self.aside = {attempt for attempt in self.aside if attempt in scheduler.unconfirmed}
        if self._config is None:
            fresh = scheduler.decide(recorded.at)
        else:
            with self._configured():
                fresh = scheduler.decide(recorded.at)
        if fresh == recorded.decisions:
            pairs = [Pair(decision, decision) for decision in fresh]
            scheduler.waiting.remember(fresh)
        else:
            pairs = self._pair(fresh, recorded.decisions)
            self._return_to_track(fresh, recorded, pairs, sequels)
        return Played(recorded.round, recorded.at, opening, happened, sequels, pairs)

    def _forgotten(self) -> list[Sequel]:
        return [
            Sequel(Turn.FORGOTTEN, attempt, allocation)
            for attempt, allocation in self.handover.unconfirmed.items()
            if attempt not in self.scheduler.unconfirmed and not self._has_begun(attempt)
        ]

    def _follow(self, effect: effects.Effect, outstanding: dict[Attempt, Dispatch], sequels: list[Sequel]) -> None:
        if isinstance(effect, effects.Dispatched):
            outstanding.pop(effect.run.attempt, None)
            if effect.run.attempt in self.aside:
                self.aside.remove(effect.run.attempt)
                sequels.append(Sequel(Turn.CAPTURED, effect.run.attempt, effect.run.allocation))
        elif isinstance(effect, effects.Declined) and outstanding.get(effect.decision.attempt) == effect.decision:
            decision = outstanding.pop(effect.decision.attempt)
            if not self._has_begun(decision.attempt):
                sequels.append(Sequel(Turn.REFUSED, decision.attempt, decision.allocation, effect.why))
        elif isinstance(effect, effects.HoldingsChanged):
            attempt = effect.attempt
            orphan = self._orphans.pop(attempt, None)
            if attempt not in self.state.runs:
                self.captured.pop(attempt, None)
                return
            self.aside.discard(attempt)
            if own := outstanding[attempt].allocation if attempt in outstanding else orphan:
                self._capture(attempt, own, sequels)

    def _capture(self, attempt: Attempt, allocation: Allocation, sequels: list[Sequel]) -> None:
        run = self.state.runs.get(attempt)
        if run is not None and self.allocation_of(run) is None:
            self.captured[attempt] = allocation
            sequels.append(Sequel(Turn.CAPTURED, attempt, allocation))

    def _pair(self, fresh: list[Decision], recorded: list[Decision]) -> list[Pair]:
        pairs = [Pair(decision, None) for decision in fresh]
        unmatched = {self._subject(pair.decision): pair for pair in pairs}
        for decision in recorded:
            if isinstance(decision, Dispatch) and self._is_late(decision):
                pairs.append(Pair(None, decision, late=True))
            elif pair := unmatched.pop(self._subject(decision), None):
                pair.recorded = decision
            else:
                pairs.append(Pair(None, decision))
        return pairs

    def _subject(self, decision: Decision) -> tuple[int, int | None]:
        if not isinstance(decision, Pend):
            return decision.attempt.job, decision.attempt.index
        job = self.state.jobs.get(decision.job)
        return decision.job, 0 if job and job.spec.array is None else None

    def _is_late(self, decision: Dispatch) -> bool:
        """Its confirmation came first. The replay had nothing to decide, so it is no difference unless they clash."""
        if run := self.state.runs.get(decision.attempt):
            return self.allocation_of(run) in (None, decision.allocation)
        return self._has_begun(decision.attempt)

    def _return_to_track(self, fresh: list[Decision], played: Round, pairs: list[Pair], sequels: list[Sequel]) -> None:
        scheduler, track = self.scheduler, played.decisions
        if isinstance(played, EditedRound) and checksum(fresh) == played.exported:
            track = fresh  # what the live scheduler really did, and what the later events answer
            for pair in pairs:
                pair.late = False
        for pair in pairs:
            if pair.fresh and not isinstance(pair.fresh, Pend) and pair.differs:
                scheduler.retract(pair.fresh)
        for decision in track:
            if isinstance(decision, Pend):
                continue
            attempt = decision.attempt
            if not isinstance(decision, Dispatch):
                scheduler.claim(decision)
            elif self._has_begun(attempt):
                self._capture(attempt, decision.allocation, sequels)
            elif attempt.index not in scheduler.pending.claimed.get(attempt.job, ()):
                scheduler.claim(decision)
                self.aside.add(attempt)
        scheduler.waiting.remember(track)

    def _has_begun(self, attempt: Attempt) -> bool:
        job = self.state.jobs.get(attempt.job)
        last = job.last_attempt(attempt.index) if job else None
        return attempt in self.state.runs or (last is not None and attempt <= last)

    def _may_be_adopted(self, attempt: Attempt) -> bool:
        known = attempt.job in self.state.jobs or attempt.job in self.state.skipped_jobs
        return known and not self._has_begun(attempt)

    @property
    def config(self) -> Config:
        """The settings that the picker and allocator see. A queue that only the recording knows keeps its own."""
        if self._config is None:
            return self.state.config
        if self._merged is None or self._merged[0] is not self.state.config:
            recorded, given = self.state.config, self._config
            groups = recorded.host_groups | given.host_groups
            self._merged = recorded, structs.replace(given, queues=recorded.queues | given.queues, host_groups=groups)
        return self._merged[1]

    @contextmanager
    def _configured(self) -> Iterator[None]:
        """Only for deciding: the events were committed under the recorded settings, and must apply as they did."""
        recorded, self.state.config = self.state.config, self.config
        try:
            yield
        finally:
            self.state.config = recorded

    def explain(self, job: int, now: int) -> Explanation:
        with self._configured():
            return explain(self.scheduler, self.state.jobs[job], now)

    def allocation_of(self, run: Run) -> Allocation | None:
        return run.allocation if has_allocation(run) else self.captured.get(run.attempt)

    def in_use(self) -> Books:
        books = Books()
        for attempt, charge in self.scheduler.books.charges.items():
            if attempt in self.captured:
                run = structs.replace(self.state.runs[attempt], allocation=self.captured[attempt])
                books.set(attempt, run.holdings, self.scheduler.usage.get(attempt))
            elif attempt not in self.aside:
                books.set(attempt, charge)
        return books

    def held_back(self) -> Books:
        books = Books()
        for attempt in self.aside:
            books.set(attempt, self.scheduler.unconfirmed[attempt].allocation)
        return books


def has_allocation(run: Run) -> bool:
    return bool(run.allocation.shared) or any(share.amounts for share in run.allocation.shares)
