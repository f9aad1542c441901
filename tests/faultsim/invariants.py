"""The promises, checked at each step. The auditor replays the log and holds it against what the hosts really did."""

import dataclasses
import re
from collections import defaultdict

from tests.faultsim import books, licences, policies, wire
from tests.faultsim.host import STOPPING
from tests.faultsim.outcomes import Outcomes
from tests.faultsim.restores import Aftermath
from tests.faultsim.world import Violation
from xce.model import facts
from xce.model.attempt import Standing, Status
from xce.model.resources import GPUS, MEMORY, SLOTS
from xce.model.spec import digest
from xce.protocol import requests
from xce.state import effects, snapshot
from xce.state.apply import apply
from xce.state.cluster import State
from xce.state.jobs import Jobs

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
    "its post command failed": "seen: post command failed",
    "of CPU time": "seen: CPU time ran out",
    "during the prolog": "seen: stopped in its prolog",
    "the epilog failed": "seen: host closed by an epilog",
    "stuck: ": "seen: stays pending",
    "EXIT with exit code": "seen: dependency on an exit code",
    "the post command of": "seen: dependency on a post command",
    "may have run since the backup": "seen: held after a restore",
    "after the backup that": "seen: job known only to its host",
}
_SIGN = re.compile("|".join(map(re.escape, _SIGNS)))


def _kind_of(request):
    if isinstance(request, requests.ControlQueue):
        return f"{request.action} a queue"
    return getattr(request, "action", type(request).__name__.lower())


class _NeverPacked(Jobs):
    """The auditor reads every job at every commit. And so a fault in packing makes the daemons differ from it."""

    def __init__(self, jobs=()):
        super().__init__()
        for job in jobs:
            self.add(job)

    def _pack(self, number):
        pass


class Auditor:
    def __init__(self, world, hosts):
        self.state = State(jobs=_NeverPacked())
        self.outcomes = Outcomes(world, hosts, self.state)
        self._world, self._hosts = world, hosts
        self._aftermath = Aftermath(world, hosts, self.state)
        self._replayed = {0: self._fingerprint(self.state)}  # by position
        self._answers, self._lost_answers = {}, {}
        self._submitted = {}  # the job of each key
        self._judged = set()
        self._tells = {}  # what a keeper said and the log has not taken yet, by host and token
        self._starts = defaultdict(list)  # of each element, by their generation
        self._most_shared = {}  # a total that is lowered stops no job

    def memo(self):
        """What `rewind` needs, if a backup is made now."""
        return (
            dict(self._answers),
            dict(self._submitted),
            {attempt for _, attempt in self._judged},
            self.outcomes.memo(),
        )

    def rewind(self, backup, memo):
        for field in dataclasses.fields(State):
            setattr(self.state, field.name, getattr(backup, field.name))
        self.state.jobs = _NeverPacked(backup.jobs.values())
        self._lost_answers = self._answers
        self._answers, self._submitted, over, outcomes = memo
        self.outcomes.rewind(outcomes)
        self._aftermath.begin(over)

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
            if state.generation > 1:
                self._aftermath.follow(fact, happened, self.outcomes)
            self._world.counts[f"fact: {type(fact).__name__}"] += 1
            if isinstance(fact, facts.Reported):
                self._check_report(fact)
            elif isinstance(fact, facts.RoundEnded):
                self._check_round_end(fact)
            elif isinstance(fact, facts.ResourcesProbed):
                licences.check_report(self._world, fact)
            elif isinstance(fact, facts.Configured):
                for name, total in fact.config.shared_resources.items():
                    self._most_shared[name] = max(total, self._most_shared.get(name, 0))
        books.check_state(state)
        self._check_running_is_charged()
        self._replayed[state.position] = self._fingerprint(state)

    def _note(self, fact, effect):
        world = self._world
        match effect:
            case effects.JobEvent(job, index, _, event, detail):
                world.tell(f"log {self.state.position}: job {job}[{index}] {event}: {detail}", job)
                world.counts[f"event: {event}"] += 1
                world.counts["report entry: stale"] += event == "stale"
                for words in _SIGN.findall(f"{event}: {detail}"):
                    world.counts[_SIGNS[words]] += 1
                asked = event == "submitted" and job not in self.state.skipped_jobs
                if asked and self._submitted.setdefault(fact.key, job) != job:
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
                world.counts["seen: start after --begin"] += run.spec.begin is not None
                world.counts["seen: attached job"] += run.spec.attached
                world.counts["seen: start in a restricted queue"] += run.spec.queue == "short"

    def _check_report(self, fact):
        counts = self._world.counts
        for finding in fact.findings:
            if finding.status is not Status.RUNNING:
                self._judged.add((fact.host, finding.attempt))
                if finding.attempt in self.state.host_runs.get(fact.host, ()):
                    raise Violation(f"{finding.attempt} is reported over, and is still charged", finding.attempt.job)
            owes_epilog = self.state.config.epilog and finding.status not in (Status.RUNNING, Status.UNRECOGNIZED)
            if owes_epilog and finding.attempt not in self._hosts[fact.host].past_epilog:
                raise Violation(f"{finding.attempt} frees its slots before its epilog", finding.attempt.job)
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
                if charged or (host.name in self._aftermath.unheard and self._aftermath.is_old(attempt)):
                    continue
                if (attempt, host.name) not in self.outcomes.forgotten:
                    raise Violation(f"{attempt} runs on {host.name}, and is not charged to it", attempt.job)

    # What the daemons hold.

    @staticmethod
    def _fingerprint(state):
        captured = snapshot.capture(state, for_mirror=True)
        captured.config = None  # it is frozen, and quicker to compare than to encode
        return (wire.encode(captured), state.config), set(state.blobs)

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
        if self._lost_answers.get(request.key) == answer:
            return
        if self._answers.get(request.key) != answer:
            raise Violation(f"request {request.key} was acknowledged with an answer that is not in the log")
        self._world.counts[f"request: {_kind_of(request)}"] += 1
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
        if self.state.config.prolog and attempt not in host.past_prolog:
            raise Violation(f"{attempt} is launched before its prolog has passed", attempt.job)
        if attempt.job in self.state.skipped_jobs and not self._aftermath.is_old(attempt):
            return  # what it ran was lost with the log
        if (digest(launch.command), digest(launch.environment)) != (launch.spec.command, launch.spec.environment):
            raise Violation(f"{attempt} is launched without its own command or environment", attempt.job)
        if launch.item != (launch.spec.items and b"item %d" % attempt.index):
            raise Violation(f"{attempt} is given the line {launch.item}", attempt.job)
        self._world.counts["seen: line of a list"] += launch.item is not None

    def started(self, host, execution):
        attempt, spec = execution.launch.attempt, execution.launch.spec
        if not (spec.rerun or execution.launch.placeholder):
            starts = self._starts[attempt.job, attempt.index]
            if attempt.generation in starts or (starts and attempt.job not in self._aftermath.released):
                raise Violation(f"{attempt} is the second start of a --no-rerun job", attempt.job)
            starts.append(attempt.generation)
        # The design lets a forgotten attempt run uncharged, and a given-up one use a licence meanwhile. One from
        # before a restore is adopted whether or not it fits.
        forgotten, given_up, is_old = self.outcomes.forgotten, self.outcomes.given_up, self._aftermath.is_old
        here = [e for each, e in host.live.items() if (each, host.name) not in forgotten and not is_old(each)]
        devices = [device for e in here for device in e.launch.allocation.share_on(host.name).devices.get(GPUS, ())]
        if len(set(devices)) < len(devices):
            raise Violation(f"{attempt} shares a GPU of {host.name}", attempt.job)
        slots = sum(e.launch.spec.needs[SLOTS] for e in here if not self._has_made_way(e))
        if slots > host.capacity[SLOTS]:
            raise Violation(f"{attempt} takes {host.name} to {slots} slots", attempt.job)
        live = [
            e for each in self._hosts.values() for it, e in each.live.items() if it not in given_up and not is_old(it)
        ]
        for name, total in self._most_shared.items():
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
