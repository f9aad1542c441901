"""The promises, checked at each step. The auditor replays the log and holds it against what the hosts really did."""

from collections import Counter

from tests.faultsim import books, licences, policies
from tests.faultsim.host import STOPPING
from tests.faultsim.outcomes import Outcomes
from tests.faultsim.world import Violation
from xce.model import facts
from xce.model.attempt import Standing, Status
from xce.model.resources import GPUS, MEMORY, SLOTS
from xce.protocol import requests
from xce.state import effects, snapshot
from xce.state.apply import apply
from xce.state.cluster import State

_SIGNS = {
    "to count as DONE": "seen: cancelled as done",
    "its deadline of": "seen: deadline passed",
    "has run out": "seen: reservation ran out",
    "began over": "seen: delay ran out",
    "its partner in job": "seen: partner failed",
    "suspended: for job": "seen: suspended for another job",
    "suspended: while": "seen: suspended by a run window",
    "requeued: preempted": "seen: requeued for another job",
    "preemption is over": "seen: resumed after a preemption",
    "uses no retry": "seen: requeued by its exit code",
}


class Auditor:
    def __init__(self, world, hosts):
        self.state = State()
        self.outcomes = Outcomes(world, hosts, self.state)
        self._world, self._hosts = world, hosts
        self._replayed = [self._fingerprint(self.state)]  # by position
        self._answers = {}
        self._submitted = {}  # the job of each key
        self._judged = set()
        self._tells = {}  # what a keeper said and the log has not taken yet, by host and token
        self._starts = Counter()

    # What the log commits.

    def committed(self, entry):
        state = self.state
        state.position, state.now = entry.position, entry.at
        for fact in entry.facts:
            repeated = isinstance(fact, facts.Requested) and fact.key in self._answers
            current = self.outcomes.before(fact, repeated)
            happened = apply(state, fact)
            for effect in happened:
                self._note(fact, effect)
            self.outcomes.after(fact, current, happened)
            if isinstance(fact, facts.Reported):
                self._check_report(fact)
            elif isinstance(fact, facts.RoundEnded):
                self._check_round_end(fact)
            elif isinstance(fact, facts.ResourcesProbed):
                licences.check_report(self._world, fact)
            elif isinstance(fact, facts.Undelivered | facts.Purged):
                self._world.counts[f"seen: {type(fact).__name__.lower()}"] += 1
        books.check_state(state)
        self._check_running_is_charged()
        self._replayed.append(self._fingerprint(state))

    def _note(self, fact, effect):
        world = self._world
        match effect:
            case effects.JobEvent(job, index, _, event, detail):
                world.tell(f"log {self.state.position}: job {job}[{index}] {event}: {detail}", job)
                world.counts[f"event: {event}"] += 1
                world.counts["report entry: stale"] += event == "stale"
                for words, name in _SIGNS.items():
                    world.counts[name] += words in f"{event}: {detail}"
                if event == "submitted" and self._submitted.setdefault(fact.key, job) != job:
                    raise Violation(f"request {fact.key} made two jobs", job)
            case effects.Answered(key, answer):
                if self._answers.setdefault(key, answer) != answer:
                    raise Violation(f"request {key} was carried out twice")
            case effects.HostChanged(_, what):
                world.counts["seen: busy host"] += what.startswith("busy")
            case effects.Declined():
                world.counts["seen: decision declined"] += 1
            case effects.Dispatched(run):
                books.check_dispatch(self.state, run)
                licences.check_dispatch(self.state, run)
                policies.check_dispatch(self.state, run, fact.at)
                world.counts["seen: tasks spread unevenly"] += len({each.tasks for each in run.allocation.shares}) > 1
                world.counts["seen: second alternative"] += run.allocation.alternative == 2
                world.counts["seen: GPU given out"] += bool(run.allocation.shares[0].devices)
                world.counts["seen: more memory after a kill"] += run.spec.needs.get(MEMORY, 0) > 100 << 20

    def _check_report(self, fact):
        counts = self._world.counts
        for finding in fact.findings:
            if finding.status is not Status.RUNNING:
                self._judged.add((fact.host, finding.attempt))
                if finding.attempt in self.state.host_runs.get(fact.host, ()):
                    raise Violation(f"{finding.attempt} is reported over, and is still charged", finding.attempt.job)
            if fact.round:
                counts[f"report entry: {finding.status.name}"] += 1
                counts["report entry: extra"] += finding.extra
        if fact.round:
            told = self._tells.get((fact.host, fact.round), ())
            if told[: len(fact.findings)] != fact.findings:
                raise Violation(f"round {fact.round} commits what the keeper of {fact.host} did not answer to it")
            self._tells[fact.host, fact.round] = told[len(fact.findings) :]

    def _check_round_end(self, fact):
        self._world.counts["seen: round completed" if fact.complete else "seen: round timed out"] += 1
        if fact.complete and self._tells.get((fact.host, fact.round)) != ():
            raise Violation(f"round {fact.round} of {fact.host} ends without the whole of its own report")

    def _check_running_is_charged(self):
        for host in self._hosts.values():
            for attempt in host.live:
                charged = attempt in self.state.host_runs.get(host.name, ())
                if not charged and (attempt, host.name) not in self.outcomes.forgotten:
                    raise Violation(f"{attempt} runs on {host.name}, and is not charged to it", attempt.job)

    # What the daemons hold.

    @staticmethod
    def _fingerprint(state):
        return snapshot.encode(state, for_mirror=True), set(state.blobs)

    def compare(self, state, whose):
        if self._fingerprint(state) != self._replayed[state.position]:
            raise Violation(f"at entry {state.position} the state of the {whose} differs from the replayed log")

    def compare_scheduler(self, scheduler):
        state = scheduler.state
        if self._fingerprint(state) != (self._replayed[state.position][0], set()):
            raise Violation(f"at entry {state.position} the scheduler's mirror differs from the replayed log")
        books.check_scheduler(scheduler)

    def heard(self, term, host):
        self.outcomes.heard(term, host)

    def answered(self, request, answer):
        if self._answers.get(request.key) != answer:
            raise Violation(f"request {request.key} was acknowledged with an answer that is not in the log")
        self._world.counts[f"request: {getattr(request, 'action', type(request).__name__.lower())}"] += 1
        if isinstance(request, requests.Submit) and self._submitted[request.key] != answer.results[0].job:
            raise Violation(f"request {request.key} was answered with another's job")

    # What the hosts do.

    def launching(self, host, launch):
        attempt = launch.attempt
        if attempt in host.executions:
            raise Violation(f"{attempt} is launched twice", attempt.job)
        if host.name in self.outcomes.wide.hosts_of.get(attempt, ()):
            self.outcomes.wide.check_launch(host, launch)
        elif self.outcomes.dispatched_to.get(attempt) != host.name:
            raise Violation(f"{attempt} is launched on {host.name} with no committed dispatch", attempt.job)
        if attempt in self.outcomes.never_started and not launch.placeholder:
            raise Violation(f"{attempt} starts after the log said that it never had", attempt.job)
        if not launch.command or not launch.environment:
            raise Violation(f"{attempt} is launched without its command or environment", attempt.job)

    def started(self, host, execution):
        attempt, spec = execution.launch.attempt, execution.launch.spec
        self._starts[attempt.job, attempt.index] += not execution.launch.placeholder
        if not spec.rerun and self._starts[attempt.job, attempt.index] > 1:
            raise Violation(f"{attempt} is the second start of a --no-rerun job", attempt.job)
        # The design lets a forgotten attempt run uncharged, and a given-up one use a licence meanwhile.
        forgotten, given_up = self.outcomes.forgotten, self.outcomes.given_up
        here = [e for each, e in host.live.items() if (each, host.name) not in forgotten]
        devices = [device for e in here for device in e.launch.allocation.share_on(host.name).devices.get(GPUS, ())]
        if len(set(devices)) < len(devices):
            raise Violation(f"{attempt} shares a GPU of {host.name}", attempt.job)
        slots = sum(e.launch.spec.needs[SLOTS] for e in here if not self._has_made_way(e))
        if slots > host.capacity[SLOTS]:
            raise Violation(f"{attempt} takes {host.name} to {slots} slots", attempt.job)
        live = [e for each in self._hosts.values() for e in each.live.values() if e.launch.attempt not in given_up]
        for name, total in self.state.config.shared_resources.items():
            holders = (e for e in live if name not in self.state.config.releasable or not self._has_made_way(e))
            if sum({e.launch.attempt: e.launch.spec.shared.get(name, 0) for e in holders}.values()) > total:
                raise Violation(f"{attempt} takes {name} past {total}", attempt.job)

    def _has_made_way(self, execution):
        """One that is thawed only to be killed counts too, and so does one that is frozen as soon as it is seen."""
        stopped = execution.resumed is None or execution.told_to_stop or not execution.watched
        return stopped and execution.launch.attempt in self.outcomes.suspended_for_another

    def signalled(self, execution, number):
        attempt = execution.launch.attempt
        if number in STOPPING and not self.outcomes.may_be_killed(execution):
            raise Violation(f"{attempt} is killed, though nobody asked and it broke no limit", attempt.job)

    def told(self, host, tell):
        self._tells[host.name, tell.token] = tell.findings
        for finding in tell.findings:
            if finding.status is not Status.RUNNING and finding.attempt in host.live:
                raise Violation(f"{finding.attempt} runs, and is called {finding.status.name}", finding.attempt.job)

    def acknowledged(self, host, attempts):
        for attempt in attempts:
            if (host.name, attempt) not in self._judged:
                raise Violation(f"{host.name} lets go of the outcome of {attempt} before it is committed", attempt.job)

    def intent_not_in_force(self):
        """A running attempt that has not heard what the log wants of it."""
        for host in self._hosts.values():
            for attempt, execution in host.live.items():
                run = self.state.runs.get(attempt)
                if execution.told_to_stop:
                    continue
                if run is None or run.is_stopping or run.standing is not Standing.CURRENT:
                    return Violation(f"{attempt} should have been stopped, and runs on", attempt.job)
                if (run.suspended or run.yielded) != (execution.resumed is None):
                    return Violation(f"{attempt} is not {'suspended' if run.suspended else 'resumed'}", attempt.job)
        return None
