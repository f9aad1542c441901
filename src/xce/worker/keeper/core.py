"""The keeper, with no I/O: what runs, what it may use, and what to say of it.

The shell carries out the actions in order, so a start is in the spool before its launch, and an outcome before
anyone hears of it.
"""

import signal
from collections.abc import Callable, Iterable, KeysView
from dataclasses import dataclass
from itertools import accumulate

from msgspec import structs

from xce.model.attempt import Attempt, Finding, Reason, Status
from xce.model.config import Config
from xce.model.execution import Handling, Scope
from xce.model.resources import MEMORY, SLOTS
from xce.model.units import format_duration, parse_duration, seconds
from xce.protocol import daemons, keeper
from xce.protocol.daemons import Launch, Steer, Update, Usage
from xce.worker.keeper.actions import (
    Action,
    Freeze,
    Kill,
    RunEpilog,
    RunProlog,
    Spawn,
    StopProlog,
    ToWorker,
    Write,
)
from xce.worker.keeper.findings import (
    NEVER_STARTED,
    PREEMPTED,
    finding_of,
    never_started,
    outcome_of,
    over_memory,
)
from xce.worker.keeper.observations import Exit, Now, Sample
from xce.worker.keeper.records import Acknowledged, Generation, Ledger, Over, Record, Settings, Task

ANNOUNCE_START_AFTER = 0.1  # a shorter job's start rides with its outcome
SPEAK_EVERY = 2.0  # seconds at most, or the worker would take this keeper for hung
CPU_TIME = "of CPU time"


@dataclass(slots=True)
class _Watch:
    """What is known of a running task and is not worth a write."""

    spawned: bool = False
    announced: bool = False
    peak_memory: int = 0
    cpu_ms: int = 0
    sampled: float | None = None
    step: int = 0  # of its stop signals


@dataclass(slots=True)
class _Unstarted:
    launch: Launch
    in_prolog: bool
    waits_for_hosts: bool


class Keeper:
    def __init__(self, boot_id: str, spool_id: str, ledger: Ledger, archive: Callable[[], Iterable[Task]]) -> None:
        """`archive` gives the acknowledged tasks that the spool still has. They are too many to keep in memory.

        For each attempt that is in `launched` after this, the shell owes a call of `spawned` or `ended`.
        """
        self.ledger, self.config = ledger, Config(**structs.asdict(ledger.settings))
        self._boot_id, self._spool_id, self._archive = boot_id, spool_id, archive
        self._outbox: list[Action] = []
        self._news: list[Finding] = []
        self._disowned: dict[Attempt, float] = {}
        self._spoke = 0.0
        self._watches: dict[Attempt, _Watch] = {}
        self._unstarted: dict[Attempt, _Unstarted] = {}
        for task in list(ledger.running.values()):
            if task.awaits_epilog is not None:
                self._conclude(task, task.awaits_epilog)
            elif task.boot_id != boot_id:
                self._conclude(task, Finding(task.attempt, Status.LOST, task.started_at, detail="its host rebooted"))
            elif task.in_prolog:
                self._conclude(task, never_started(task, NEVER_STARTED, task.started_at))
            else:
                self._watches[task.attempt] = _Watch()
        self._news.clear()  # the next worker's round will tell it

    @property
    def launched(self) -> KeysView[Attempt]:
        """The running attempts that are past their prolog, and not yet in their epilog."""
        return self._watches.keys()

    @property
    def awaits_more_news(self) -> bool:
        """It has news, and more jobs than that have only just begun."""
        return 0 < len(self._news) < sum(not watch.announced for watch in self._watches.values())

    def drain(self, *, with_news: bool = True) -> list[Action]:
        if with_news:
            self._flush_news()
        actions, self._outbox = self._outbox, []
        return actions

    def _flush_news(self) -> None:
        if self._news:
            self._outbox.append(ToWorker(Update(tuple(self._news))))
            self._news.clear()

    def _write(self, record: Record) -> None:
        self.ledger.enter(record)
        self._outbox.append(Write(structs.replace(record) if isinstance(record, Task) else record))

    def hello(self, pid: int = 0) -> keeper.Hello:
        ledger = self.ledger
        running, unacknowledged = tuple(ledger.running), tuple(ledger.unacknowledged)
        return keeper.Hello(self._boot_id, self._spool_id, ledger.generation, running, unacknowledged, pid)

    def receive(self, message: keeper.ToKeeper, now: Now) -> None:
        match message:
            case daemons.Launch():
                self._launch(message, now)
            case daemons.Acknowledge():
                self._write(Acknowledged(message.attempts))
            case daemons.Steer():
                self._steer(message, now)
            case daemons.Signal() if message.attempt in self.ledger.running:
                self._signal(self.ledger.running[message.attempt], message.signal, message.scope)
            case daemons.Configure():
                self.config = message.config
                if (settings := Settings.of(self.config)) != self.ledger.settings:
                    self._write(settings)
            case daemons.Reconciled() if message.generation != self.ledger.generation:
                self._write(Generation(message.generation))
            case keeper.Ask():
                self._flush_news()
                self._outbox.append(ToWorker(keeper.Tell(message.token, self._answer(message, now))))

    def _launch(self, launch: Launch, now: Now) -> None:
        attempt = launch.attempt
        if attempt in self._disowned:
            self._news.append(Finding(attempt, Status.UNRECOGNIZED))
        elif attempt not in self.ledger.running and attempt not in self.ledger.unacknowledged:
            spec = launch.spec
            task = Task(attempt, spec, launch.allocation, self._boot_id, now.wall, now.monotonic, spec.time_limit)
            task.placeholder = launch.placeholder
            if launch.until_deadline is not None and not launch.placeholder:
                task.deadline = now.monotonic + launch.until_deadline / 1000
            waits_for_hosts = len(launch.allocation.shares) > 1 and not launch.placeholder
            if not (self.config.prolog or waits_for_hosts):
                self._spawn(task, launch)
                return
            task.in_prolog = True
            self._unstarted[attempt] = _Unstarted(launch, bool(self.config.prolog), waits_for_hosts)
            self._write(task)
            if self.config.prolog:
                self._outbox.append(RunProlog(task))

    def _signal(self, task: Task, number: int, scope: Scope = "all") -> None:
        if not (task.placeholder and scope == "command"):
            self._outbox.append(Kill(task.attempt, number, scope))

    def _spawn(self, task: Task, launch: Launch) -> None:
        self._write(task)
        self._watches[task.attempt] = _Watch()
        self._outbox.append(Spawn(launch))

    def prolog_ended(self, attempt: Attempt, failure: str | None, now: Now) -> None:
        self._unstarted[attempt].in_prolog = False
        self._start_if_ready(self.ledger.running[attempt], now, failure)

    def _start_if_ready(self, task: Task, now: Now, failure: str | None = None) -> None:
        unstarted = self._unstarted.get(task.attempt)
        if unstarted is None or unstarted.in_prolog:
            return
        if failure is not None or task.stop_reason is not None:
            del self._unstarted[task.attempt]
            self._conclude(task, never_started(task, failure or "", now.wall))
            return
        if unstarted.waits_for_hosts:
            return
        launch = self._unstarted.pop(task.attempt).launch
        # The prolog counts towards neither its run time nor its limit.
        task.in_prolog, task.started_at, task.began, task.suspended_for = False, now.wall, now.monotonic, 0
        task.suspended_since = None if task.suspended_since is None else now.monotonic
        self._spawn(task, launch)

    def _steer(self, steer: Steer, now: Now) -> None:
        task = self.ledger.running.get(steer.attempt)
        if task is None or task.stop_reason is not None or task.awaits_epilog is not None:
            return  # its outcome is on its way
        if steer.stop:
            self._stop(task, Reason.CANCELLED, "stopped on request", now)
        else:
            self._obey(task, steer, now)
        if unstarted := self._unstarted.get(task.attempt):
            unstarted.waits_for_hosts &= steer.waits
            self._start_if_ready(task, now)

    def _obey(self, task: Task, steer: Steer, now: Now) -> None:
        task.time_limit, task.held = steer.time_limit, steer.suspended
        if warn := steer.preemption != task.preemption:
            if task.preemption and task.preemption.signal == "TSTP":
                self._outbox.append(Freeze(task.attempt, frozen=False))  # the warning itself may have stopped it
            task.preemption, task.warned, task.yielded = steer.preemption, now.monotonic, False
        self._pause_or_go_on(task, now)
        if warn and task.preemption and task.preemption.signal != "none" and self._has_process(task):
            self._signal(task, signal.Signals[f"SIG{task.preemption.signal}"])
        self._end_grace_if_due(task, now)

    def _has_process(self, task: Task) -> bool:
        return not task.in_prolog and self._watches[task.attempt].spawned

    def _end_grace_if_due(self, task: Task, now: Now) -> None:
        """A job that is suspended, or has yet to begin, can make no use of it."""
        preemption = task.preemption
        if preemption is None or task.yielded:
            return
        if (now.monotonic - task.warned) * 1000 < preemption.grace and self._has_process(task) and not task.held:
            return
        if preemption.how == "requeue":
            self._stop(task, Reason.CANCELLED, PREEMPTED, now)
        else:
            task.yielded = True
            self._pause_or_go_on(task, now)
            self._news.append(finding_of(task))

    def _pause_or_go_on(self, task: Task, now: Now) -> None:
        paused = task.held or task.yielded
        if paused and task.suspended_since is None:
            task.suspended_since = now.monotonic
        elif not paused and task.suspended_since is not None:
            task.suspended_for += now.monotonic - task.suspended_since
            task.suspended_since = None
            self._outbox.append(Freeze(task.attempt, frozen=False))
        self._write(task)
        self._enforce(task)

    def _stop(self, task: Task, reason: Reason, detail: str, now: Now) -> None:
        task.stop_reason, task.stop_detail, task.stopped = reason, detail, now.monotonic
        task.stop_signals = _stop_signals(task, self.config)
        self._write(task)
        self._enforce(task)

    def _enforce(self, task: Task) -> None:
        if task.in_prolog and task.stop_reason is not None:
            self._outbox.append(StopProlog(task.attempt))
        if not self._has_process(task):
            return
        if task.stop_reason is not None:
            first = signal.SIGKILL if task.stop_reason is Reason.MEMORY else signal.SIGTERM
            self._outbox.append(Kill(task.attempt, task.stop_signals[0][0] if task.stop_signals else first))
            if task.stop_signals and task.placeholder:  # that tells it to leave once its tasks have ended
                self._outbox.append(Kill(task.attempt, signal.SIGTERM, "command"))
            self._outbox.append(Freeze(task.attempt, frozen=False))
        elif task.suspended_since is not None:
            self._outbox.append(Freeze(task.attempt, frozen=True))

    def spawned(self, attempt: Attempt) -> None:
        """The attempt has a process, so what was asked of it meanwhile can be done."""
        watch = self._watches[attempt]
        watch.spawned = True
        task = self.ledger.running[attempt]
        if task.suspended_for and task.suspended_since is None:
            self._outbox.append(Freeze(attempt, frozen=False))  # an earlier keeper may have died amid the resume
        self._enforce(task)
        if task.spec.attached or task.placeholder:
            self._announce(task, watch)

    def _announce(self, task: Task, watch: _Watch) -> None:
        watch.announced = True
        self._news.append(finding_of(task))

    def ended(self, attempt: Attempt, end: Exit) -> None:
        """The last process of the attempt is gone."""
        task, watch = self.ledger.running[attempt], self._watches.pop(attempt)
        if self.config.epilog and watch.spawned and not watch.announced:
            self._announce(task, watch)  # its outcome may be long in coming
        self._conclude(task, outcome_of(task, end, watch.cpu_ms, watch.peak_memory))

    def _conclude(self, task: Task, outcome: Finding) -> None:
        """An outcome frees the attempt's slots, so it waits in the spool for the report and the epilog."""
        if self.config.epilog or task.wants_report:
            task.awaits_epilog = outcome
            self._write(task)
            self._outbox.append(RunEpilog(task))
        else:
            self._report(outcome)

    def epilog_ended(self, attempt: Attempt, failure: str | None) -> None:
        if outcome := self.ledger.running[attempt].awaits_epilog:
            self._report(structs.replace(outcome, epilog_failure=failure))

    def _report(self, outcome: Finding) -> None:
        self._write(Over(outcome))
        self._news.append(outcome)

    def measured(self, samples: dict[Attempt, Sample], now: Now) -> None:
        readings = []
        for attempt, sample in samples.items():
            task, watch = self.ledger.running[attempt], self._watches[attempt]
            elapsed = now.monotonic - (task.began if watch.sampled is None else watch.sampled)
            cpus = (sample.cpu_ms - watch.cpu_ms) / 1000 / max(elapsed, 0.2)
            watch.sampled, watch.cpu_ms = now.monotonic, max(watch.cpu_ms, sample.cpu_ms)
            watch.peak_memory = max(watch.peak_memory, sample.memory)
            amounts = {SLOTS: max(int(cpus + 0.25), 0), MEMORY: sample.memory}
            readings.append(Usage(attempt, amounts, watch.cpu_ms, watch.peak_memory))
            limit = task.spec.memory_limit
            if limit and task.stop_reason is None and (sample.out_of_memory or sample.memory > limit):
                self._stop(task, Reason.MEMORY, over_memory(task), now)
            cpu_limit = task.spec.handling and task.spec.handling.cpu_limit
            if cpu_limit and task.stop_reason is None and watch.cpu_ms > cpu_limit:
                self._stop(
                    task, Reason.TIMEOUT, f"it reached its limit of {format_duration(cpu_limit)} {CPU_TIME}", now
                )
        self._spoke = now.monotonic
        self._outbox.append(ToWorker(daemons.Heartbeat(tuple(readings))))

    def tick(self, now: Now) -> None:
        if now.monotonic - self._spoke >= SPEAK_EVERY:  # a host with very many processes is measured seldom
            self._spoke = now.monotonic
            self._outbox.append(ToWorker(Update(())))
        grace = seconds(self.config.kill_grace)
        for attempt, watch in self._watches.items():
            task = self.ledger.running[attempt]
            age = now.monotonic - task.began
            if task.deadline is not None and now.monotonic >= task.deadline and task.stop_reason is None:
                self._stop(task, Reason.TIMEOUT, "it reached its deadline", now)
            if watch.spawned and not watch.announced and age >= ANNOUNCE_START_AFTER:
                self._announce(task, watch)
            if task.stop_reason is not None:
                self._press_on(task, watch, now.monotonic - task.stopped, grace)
            elif (
                task.time_limit
                and not task.placeholder
                and task.suspended_since is None
                and (age - task.suspended_for) * 1000 >= task.time_limit
            ):
                self._stop(task, Reason.TIMEOUT, f"it reached its limit of {format_duration(task.time_limit)}", now)
            else:
                if task.spec.handling and watch.spawned:
                    self._warn_if_due(task, task.spec.handling, age)
                self._end_grace_if_due(task, now)
        if self._disowned:
            horizon = now.monotonic - seconds(self.config.worker_resync_window)
            self._disowned = {attempt: since for attempt, since in self._disowned.items() if since > horizon}

    def _press_on(self, task: Task, watch: _Watch, elapsed: float, grace: float) -> None:
        steps = task.stop_signals
        ends = list(accumulate(wait / 1000 for _, wait in steps)) or [grace]
        if elapsed >= ends[-1]:
            self._outbox.append(Kill(task.attempt, signal.SIGKILL))
        elif watch.spawned and elapsed >= ends[watch.step]:
            watch.step += 1
            self._outbox.append(Kill(task.attempt, steps[watch.step][0]))

    def _warn_if_due(self, task: Task, handling: Handling, age: float) -> None:
        """Each host warns its own processes. A limit that is changed is warned of again."""
        if handling.warning and task.time_limit not in (None, task.warned_of) and task.suspended_since is None:
            number, before, scope = handling.warning
            if (age - task.suspended_for) * 1000 + before >= (task.time_limit or 0):
                task.warned_of = task.time_limit
                self._write(task)
                self._signal(task, number, scope)

    def _answer(self, ask: keeper.Ask, now: Now) -> tuple[Finding, ...]:
        known = self.ledger.running | self.ledger.unacknowledged
        asked = set(ask.attempts)
        if ask.restored or not asked <= known.keys():
            lately = now.wall - parse_duration(self.config.worker_resync_window)
            for task in self._archive():
                finished_at = task.outcome and task.outcome.finished_at
                if (ask.restored or task.attempt in asked) and (finished_at or task.started_at) >= lately:
                    known.setdefault(task.attempt, task)
        findings = []
        for attempt in ask.attempts:
            if attempt not in known:
                self._disowned[attempt] = now.monotonic
            findings.append(finding_of(known[attempt]) if attempt in known else Finding(attempt, Status.UNRECOGNIZED))
        # An element's newest attempt first, or a restored controller would adopt an older one and end the job by it.
        for attempt in sorted(known.keys() - asked, key=lambda a: (a.job, a.index, -a.generation, -a.number)):
            task = known[attempt]
            findings.append(structs.replace(finding_of(task), extra=True, spec=task.spec, allocation=task.allocation))
        return tuple(findings)


def _stop_signals(task: Task, config: Config) -> tuple[tuple[int, int], ...]:
    """A job's own have no say in how long a preemption or a lack of memory must wait."""
    handling = task.spec.handling
    if handling is None or task.stop_reason is Reason.MEMORY or task.stop_detail == PREEMPTED:
        return ()
    if task.stop_detail.endswith(CPU_TIME):
        return (signal.SIGXCPU.value, 1000), *(
            handling.on_cancel or [(signal.SIGTERM.value, parse_duration(config.kill_grace))]
        )
    return (handling.on_limit if task.stop_reason is Reason.TIMEOUT else ()) or handling.on_cancel
