"""The primary, with no I/O: messages and the time in, entries to commit and an outbox out.

The shell takes `next_entry`, makes it durable, and only then calls `committed`.
"""

from collections import OrderedDict
from itertools import islice

from msgspec import msgpack, structs

from xce.controller.feed import Feed, Tail
from xce.controller.licences import Licences
from xce.controller.outbox import Close, Outbox, Peer, Say, Send
from xce.controller.pipeline import Pipeline
from xce.controller.sessions import Sessions
from xce.model.attempt import Attempt, Run, Standing
from xce.model.facts import (
    Dispatch,
    Elapsed,
    Elected,
    Entry,
    HostBusy,
    HostDiskFault,
    HostProbed,
    Purged,
    Reported,
    RoundEnded,
    SchedulerChanged,
    Submitted,
    Undelivered,
    UserFact,
)
from xce.model.timings import Timings
from xce.protocol import daemons
from xce.protocol.daemons import Heartbeat, Launch, Steer, ToController
from xce.state import alarms, effects
from xce.state.apply import apply_entry
from xce.state.cluster import State

KEEP_ENDED_JOBS_MS = 30_000  # in memory; the history keeps them for good
KEEP_REQUEST_KEYS_MS = 15 * 60_000  # far longer than a command retries
PURGE_EVERY_MS = 5000
PURGE_AT_ONCE = 20_000
PURGE_KEYS_AT_ONCE_MS = 60_000
A_LEAP_MS = 60_000
REFUSALS_REMEMBERED = 10_000  # twice what a scheduler leaves unanswered


class Controller:
    def __init__(self, state: State, term: int, tail: Tail) -> None:
        self.state, self.term = state, term
        self._outbox: Outbox = []
        self.pipeline = Pipeline()
        self.feed = Feed(state, tail, self._outbox)
        self.sessions = Sessions(state, term, self.pipeline, self._outbox)
        self.licences = Licences(state, self.pipeline)
        self.scheduler_faults: dict[Peer, str | None] = {}
        self.round_times: Timings | None = None  # the active scheduler's
        self._scheduler: Peer | None = None
        self._declined: OrderedDict[Attempt, Dispatch] = OrderedDict()
        self._item_lists: dict[str, list[bytes]] = {}
        self._last_tick: float | None = None
        self._last_purge = 0
        self._last_wall, self._keep_keys_until = state.now, 0.0
        self.pipeline.propose(Elected(term))

    @property
    def leading(self) -> bool:
        """Its first fact is committed, so its state is the latest. Until then it must serve nobody."""
        return self.state.term == self.term

    @property
    def has_work(self) -> bool:
        return self.pipeline.waiting or self.sessions.joins_waiting

    def drain(self) -> Outbox:
        actions = self._outbox.copy()
        self._outbox.clear()
        return actions

    def request(self, fact: UserFact) -> None:
        """Queues a request that was checked. Its answer is an `Answered` effect of a later commit."""
        if isinstance(fact, Submitted) and not self.pipeline.may_drop_blobs:
            new = {name: blob for name, blob in fact.blobs.items() if name not in self.state.blobs}
            fact = structs.replace(fact, blobs=new)
        self.pipeline.propose(fact, once=fact.key)

    def receive(self, peer: Peer, message: ToController) -> None:
        match peer.role, message:
            case "worker", daemons.Join():
                self.sessions.join(peer, message)
            case "worker", daemons.Heartbeat() | daemons.Update() | daemons.ReportPage():
                self._from_worker(peer, message)
            case "worker", daemons.Probed():
                self._probed(peer, message)
            case "scheduler", daemons.Decisions():
                for decision in message.decisions:
                    # The scheduler drops a refused decision from its books, so a late copy must not be accepted.
                    if decision != self._declined.get(decision.attempt):
                        self.pipeline.propose(decision, once=(type(decision), decision.attempt))
            case "scheduler", daemons.Subscribe():
                if self._scheduler not in (None, peer):  # a term's first comes after the joins, which do as much
                    self.pipeline.propose(SchedulerChanged())
                self._scheduler = peer
                self.feed.subscribe(peer, message)
            case "scheduler", daemons.Heartbeat():
                self.scheduler_faults[peer], self.round_times = message.fault, message.round_times
                self._outbox.append(Send(peer, Heartbeat()))
            case _:
                self._outbox.append(Close(peer, f"a {peer.role} may not send {type(message).__name__}"))

    def _from_worker(self, peer: Peer, message: Heartbeat | daemons.Update | daemons.ReportPage) -> None:
        if (session := self.sessions.heard_from(peer)) is None:
            return
        match message:
            case daemons.Update():
                self.pipeline.propose(Reported(peer.name, message.findings))
            case daemons.ReportPage():
                self.sessions.rounds.receive(peer, message, self.sessions.listened)
            case daemons.Heartbeat():
                self.feed.measured(peer.name, message.usage)
                if (host := self.state.hosts.get(peer.name)) and host.busy != message.busy:
                    self.pipeline.propose(HostBusy(host.name, session.id, message.busy), once=("busy", host.name))
                if host and host.disk_fault != message.disk_fault:
                    fact = HostDiskFault(host.name, session.id, message.disk_fault)
                    self.pipeline.propose(fact, once=("disk", host.name, session.id))
                self.sessions.answer_heartbeat(session)

    def _probed(self, peer: Peer, result: daemons.Probed) -> None:
        """Only a change is worth a fact. One that is missed here comes again with the next probe."""
        session, host = self.sessions.heard_from(peer), self.state.hosts.get(peer.name)
        if session and host and (host.variables, host.unhealthy) != (result.variables, result.problem):
            fact = HostProbed(host.name, session.id, result.variables, result.problem)
            self.pipeline.propose(fact, once=("probed", host.name, session.id))

    def closed(self, peer: Peer) -> None:
        self.sessions.closed(peer)
        self.feed.subscribers.pop(peer, None)
        self.scheduler_faults.pop(peer, None)

    def tick(self, monotonic: float, wall: int) -> None:
        elapsed = 0 if self._last_tick is None else monotonic - self._last_tick
        self.sessions.tick(elapsed)
        if wall - self._last_wall > elapsed * 1000 + A_LEAP_MS:  # the clock was stepped, or the last primary's was slow
            self._keep_keys_until = monotonic + KEEP_REQUEST_KEYS_MS / 1000  # they may be younger than they look
        self._last_tick, self._last_wall = monotonic, wall
        if (due := alarms.next_alarm(self.state)) is not None and due <= wall:
            self.pipeline.propose(Elapsed(), once="elapsed")
        if abs(wall - self._last_purge) >= PURGE_EVERY_MS:
            self._last_purge = wall
            self._purge(wall, keys=monotonic >= self._keep_keys_until)

    def _purge(self, wall: int, *, keys: bool) -> None:
        state, ended_by = self.state, wall - KEEP_ENDED_JOBS_MS
        old = (number for number, at in state.ended_jobs.items() if at <= ended_by)
        jobs = tuple(sorted(islice((number for number in old if number not in state.skipped_jobs), PURGE_AT_ONCE)))
        before = min(wall, state.now) - KEEP_REQUEST_KEYS_MS if keys else 0
        oldest = before if state.answers.oldest is None else state.answers.oldest
        if jobs or oldest < before:
            self.pipeline.propose(Purged(jobs, min(before, oldest + PURGE_KEYS_AT_ONCE_MS), ended_by), once="purge")
            self._item_lists = {name: items for name, items in self._item_lists.items() if name in state.blobs}

    def next_entry(self, wall: int) -> Entry | None:
        if self.pipeline.in_flight is None:
            self.sessions.propose_joins()
        return self.pipeline.take(self.state.position + 1, wall)

    def committed(self) -> effects.Effects:
        """The entry from `next_entry` is durable. Until now, nothing has changed and nobody has been told."""
        entry = self.pipeline.landed()
        happened = apply_entry(self.state, entry)
        # A scheduler counts on its dispatches already, so it is in no hurry to hear that all were accepted.
        accepted = [type(effect) for effect in happened].count(effects.Dispatched)
        self.feed.publish(entry, lazily=accepted == len(entry.facts))
        self.licences.follow(happened)
        for effect in happened:
            self._act_on(effect)
        for fact in entry.facts:
            if isinstance(fact, RoundEnded):
                self.sessions.round_committed(fact)
        return happened

    def _act_on(self, effect: effects.Effect) -> None:
        match effect:
            case effects.JobEvent():
                pass  # the commonest, so it is matched first
            case effects.Dispatched(run):
                self._deliver(run)
            case effects.Declined(decision):
                self._declined.pop(decision.attempt, None)
                self._declined[decision.attempt] = decision
                if len(self._declined) > REFUSALS_REMEMBERED:
                    self._declined.popitem(last=False)
            case effects.HoldingsChanged(attempt) if attempt not in self.state.runs:
                self.feed.forget(attempt)
            case effects.Judged(host, attempts):
                self.sessions.send(host, daemons.Acknowledge(tuple(attempts)), lazily=True)
            case effects.Steered(run, only):
                stop = run.is_stopping or run.standing is Standing.STALE
                time_limit = run.spec.time_limit if run.spec else None
                waits = run.parts is not None and not run.parts.all_ready
                steer = Steer(run.attempt, stop, run.suspended, time_limit, run.preemption, waits)
                for host in [only] if only else run.hosts:
                    self.sessions.send(host, steer)
            case effects.Signalled(run, signal, scope):
                for host in run.hosts:
                    self.sessions.send(host, daemons.Signal(run.attempt, signal, scope))
            case effects.Admitted():
                self.sessions.admit(effect)
            case effects.ConfigChanged():
                for session in self.sessions.by_host.values():
                    self.sessions.configure(session)
            case effects.HostChanged(host, what):
                self._outbox.append(Say(f"host {host}: {what}"))

    def _deliver(self, run: Run) -> None:
        wanted = not run.is_stopping and run.standing is Standing.CURRENT and run.attempt in self.state.runs
        if wanted and run.spec:  # a later fact of the same entry may have replaced the blobs that it names
            now = self.state.jobs[run.attempt.job].spec
            wanted = (run.spec.command, run.spec.environment) == (now.command, now.environment)
        for host in run.hosts:
            if not (wanted and self.sessions.send(host, self._launch(run, host))):
                self.pipeline.propose(Undelivered(run.attempt, host if run.parts else None))

    def item_list(self, name: str) -> list[bytes]:
        """Of a job that is in memory."""
        if name not in self._item_lists:
            self._item_lists[name] = msgpack.decode(self.state.blobs[name])
        return self._item_lists[name]

    def _launch(self, run: Run, host: str) -> Launch:
        spec, blobs = self.state.jobs[run.attempt.job].spec, self.state.blobs
        item = None
        if spec.items is not None and spec.items in blobs:
            item = self.item_list(spec.items)[run.attempt.index - 1]
        # A job adopted after a restore has no command. Its keeper then ends it, and says why.
        command, environment = blobs.get(spec.command, b""), blobs.get(spec.environment, b"")
        spec = (run.spec or spec).as_placed(run.allocation, host)
        left = None if (deadline := spec.extras.deadline) is None else deadline - self.state.now
        return Launch(run.attempt, spec, run.allocation, command, environment, item, host != run.allocation.host, left)
