"""The scheduler's side of the feed, with no I/O: it resumes, takes snapshots, and resends what is unanswered.

After each `step`, a shell that records stores what `recorder.drain()` gives, and only then sends the messages.
"""

from msgspec import msgpack

from xce.model.facts import Configured, Entry, Order
from xce.model.timings import Timings
from xce.protocol.daemons import (
    CaughtUp,
    Decisions,
    Explain,
    Explained,
    Heartbeat,
    Message,
    SnapshotPart,
    Subscribe,
    ToScheduler,
    UsageChanged,
)
from xce.scheduler.core import Event, Scheduler
from xce.scheduler.decisions import Pend
from xce.scheduler.explanation import explain
from xce.scheduler.recorder import Recorder
from xce.state import snapshot

RESEND_AFTER = 1.0
MANY_JOBS = 20_000


class Subscriber:
    def __init__(self, pid: int = 0) -> None:
        self.scheduler: Scheduler | None = None
        self.recorder = Recorder()
        self.fault: str | None = None  # what the shell wants `xce status` to say
        self.rounds, self.round_times = 0, Timings()  # the shell times them
        self._pid = pid
        self._events: list[Event] = []
        self._questions: list[Explain] = []  # the controller puts one at a time
        self._parts: list[bytes] = []
        self._outbox: list[Message] = []
        self._attended = self._caught_up = False
        self._next_beat = 0.0
        self._overdue: list[Order] = []

    def connected(self) -> None:
        self._parts.clear()
        self._questions.clear()
        self._outbox.clear()
        self._events.clear()  # the feed sends them again
        self._subscribe()

    def disconnected(self) -> None:
        self._attended = self._caught_up = False

    def _subscribe(self) -> None:
        self._caught_up = False
        state = self.scheduler.state if self.scheduler else None
        self._outbox.append(Subscribe(state.generation if state else 0, state.position if state else 0, self._pid))

    def receive(self, message: ToScheduler) -> None:
        self._attended |= not isinstance(message, Heartbeat)  # one that waits its turn is sent nothing else
        self.recorder.in_reserve = not self._attended
        match message:
            case Entry() | UsageChanged():
                self._events.append(message)
            case Explain():
                self._questions.append(message)
            case SnapshotPart():
                self._parts.append(message.data)
                if message.last:
                    self.scheduler = Scheduler(snapshot.decode(b"".join(self._parts), "the feed's snapshot"))
                    self.recorder.resynced(self.scheduler)
                    self.connected()
            case CaughtUp() if self.scheduler:
                self._caught_up = True
                self._overdue, self._next_beat = self.scheduler.unanswered, 0

    @property
    def has_a_long_step(self) -> bool:
        """Whether the next may go through all of many jobs, for long enough to be taken for silence."""
        scheduler = self.scheduler
        if scheduler is None or len(scheduler.state.jobs) < MANY_JOBS:
            return False
        facts = (fact for event in self._events if isinstance(event, Entry) for fact in event.facts)
        replans = any(isinstance(it, Configured) or getattr(it, "unix_groups", None) is not None for it in facts)
        return replans or self.recorder.opens_next or len(scheduler.pending.changed) >= MANY_JOBS

    def step(self, wall: int, monotonic: float) -> list[Message]:
        """Runs a round on what has arrived, and returns what to send. Call it after each read, and now and then."""
        scheduler, decisions = self.scheduler, []
        if scheduler and self._caught_up and not self.recorder.taking_over:
            alarm = scheduler.next_alarm
            due = not self._next_beat or (alarm is not None and alarm <= wall) or self.recorder.wants_round
            if self._events or due or self._questions:
                decided = self.recorder.round(scheduler, wall, self._events)
                decisions = [decision for decision in decided if not isinstance(decision, Pend)]
                self._events = []
                self.rounds += 1
            self._outbox += (_answer(scheduler, question, wall) for question in self._questions)
            self._questions.clear()
        if monotonic >= self._next_beat:
            self._next_beat = monotonic + RESEND_AFTER
            self._outbox.append(Heartbeat(fault=self.fault, round_times=self.round_times))
            if scheduler and self._caught_up:
                earlier, self._overdue = self._overdue, scheduler.unanswered
                unanswered = set(map(id, self._overdue))
                decisions = [old for old in earlier if id(old) in unanswered] + decisions
        if decisions:
            self._outbox.append(Decisions(tuple(decisions)))
        messages, self._outbox = self._outbox, []
        return messages


def _answer(scheduler: Scheduler, question: Explain, now: int) -> Explained:
    job = scheduler.state.jobs.get(question.job)
    if job is None or not scheduler.pending.waits(job):
        return Explained(question.token, None)
    return Explained(question.token, msgpack.encode(explain(scheduler, job, now)))
