"""Histories of every kind of fact. Most follow from the state; the rest are stale, or could never have been true."""

from copy import deepcopy
from typing import get_args

from msgspec import structs

from xce.model import facts
from xce.model.attempt import Attempt, Finding, Reason, Status
from xce.model.conditions import COMPARE, After, AllOf, AnyOf, Count, Counted, Not, Paired, Singleton
from xce.model.config import Config, Queue
from xce.model.host import HostInfo
from xce.model.indices import IndexSet
from xce.model.job import JobState
from xce.model.members import Invitation
from xce.model.outside_use import OutsideUse
from xce.model.policies import FairShare, HostSettings
from xce.model.resources import Allocation, Share
from xce.model.spec import JobSpec, Rare
from xce.model.tokens import Token

HOSTS = ("a", "b", "c")
WEIGHTS = {
    "submitted": 14, "modified": 5, "controlled": 12, "configured": 2, "host_controlled": 3, "queue_controlled": 2,
    "dispatch": 36, "undelivered": 1, "reported": 28, "joined": 8, "round_ended": 6, "host_fact": 9, "elected": 1,
    "restored": 1, "purged": 4, "echo": 5, "membership": 2, "restore_released": 3, "upgraded": 1,
    "probed": 3, "busy": 2, "resources_probed": 2, "preempt": 8, "resume": 10, "scheduler_changed": 1, "elapsed": 6,
    "disk_fault": 1,
}  # fmt: skip


class Author:
    """Makes up the next fact for a state."""

    def __init__(self, random, state):
        self.random, self.state = random, state
        self._told, self._attempts, self._last_seen = [], [], {}

    def next_fact(self):
        self._last_seen |= self.state.jobs
        (kind,) = self.random.choices(list(WEIGHTS), WEIGHTS.values())
        fact = getattr(self, kind if self.state.hosts else "joined")()
        self._told.append(fact)
        return fact

    def pick(self, *options):
        return self.random.choice(options)

    def rarely(self, odds=10):
        return self.random.randrange(odds) == 0

    def request(self, kind, *fields):
        return kind(f"key {len(self._told)}", "ann", *fields)

    def job_id(self):
        live = [job.id for job in self.state.jobs.values() if job.unended]
        if live and not self.rarely(3):
            return self.pick(*live)
        return self.pick(*self._last_seen, 0, self.state.next_job)

    def host(self):
        return "nowhere" if self.rarely(30) else self.pick(*HOSTS)

    def session(self, name):
        return self.state.hosts[name].session if name in self.state.hosts and not self.rarely() else (0, 1)

    def condition(self, depth=2):
        if depth and self.rarely(3):
            parts = tuple(self.condition(depth - 1) for _ in range(self.pick(0, 2, 2, 3)))
            return self.pick(AllOf(parts), AnyOf(parts), Not(AllOf(parts)))
        job, index = self.job_id(), self.pick(None, None, None, 1, 2, 9)
        if not self.rarely(2):
            return After(job, index, self.pick("done", "exit", "any"))
        return self.pick(
            After(job, index, "started", delay=self.pick(0, 20)),
            After(job, index, "exit", ("==", 1)),
            Count(job, self.pick(*get_args(Counted)), self.pick(*COMPARE), self.pick(None, 0, 1, 2)),
            Singleton(),
        )

    def dependency(self):
        if not self.rarely(4):
            return self.condition()
        paired = Paired(self.job_id(), self.pick("done", "exit", "any"), self.pick(0, 1), IndexSet.of(range(7)))
        return self.pick(paired, AllOf((paired, self.condition())))

    def spec(self):
        return JobSpec(
            "work",
            "ann",
            1000,
            "gone" if self.rarely(30) else self.pick("normal", "normal", "normal", "urgent"),
            self.pick({"slots": 1}, {"slots": 1}, {"slots": 2}, {"mem": 60, "slots": 1}),
            self.pick("command 1", "command 2"),
            "environment",
            shared=self.pick({}, {}, {"vcs": 1}, {"vcs": 2}),
            after=self.dependency() if self.rarely(3) else None,
            array=self.pick(None, None, ((1, 4, 1),), ((0, 6, 3), (1, 2, 1))),
            max_running=self.pick(None, None, 2),
            max_failures=self.pick(None, None, 1),
            retries=self.pick(0, 0, 2),
            rerun=not self.rarely(5),
            project=self.pick("", "chip"),
            retry_mem=self.pick(0, 150),
            requeue_on=self.pick((), (), (1,)),
            rerun_lost=not self.rarely(),
            stays_pending=self.rarely(3),
            rare=self.pick(
                *[None] * 5,
                Rare(deadline=self.state.now + 40),
                Rare(durations={"vcs": (10, False), "mem": (30, True)}),
            ),
        )

    def submitted(self):
        spec = self.spec()
        return self.request(facts.Submitted, spec, self.rarely(), spec.after, _blobs(spec))

    def modified(self):
        number, other = self.job_id(), self.spec()
        job = self.state.jobs.get(number)
        name = self.pick("after", "after", "array", "queue", "needs", "max_failures", "rerun", "command", "time_limit")
        value = self.pick(1000, 2000) if name == "time_limit" else getattr(other, name)
        spec = structs.replace(job.spec, **{name: value}) if job else other
        change = facts.Change(number, job.revision - self.rarely() if job else 0, spec, spec.after)
        return self.request(facts.Modified, (change,), self.rarely(), _blobs(spec))

    def controlled(self):
        action = self.pick(*facts.Action)
        numbers = [self.pick(self.job_id(), self.attempt().job) for _ in range(self.pick(1, 1, 2))]
        targets = tuple(facts.Target(n, self.pick(None, None, IndexSet.of([1]), IndexSet.of([2, 3]))) for n in numbers)
        named = [self._last_seen[n] for n in numbers if n in self._last_seen and action.startswith("requeue")]
        recalled = tuple(deepcopy(job) for job in named if not job.unended)
        blobs = {name: blob for job in recalled for name, blob in _blobs(job.spec).items()}
        states = (self.pick(*JobState),) if self.rarely() else ()
        return self.request(facts.Controlled, action, targets, states, 10, recalled, blobs, "all", self.rarely(4))

    def configured(self):
        queues = {name: Queue() for name in self.pick(["normal"], ["normal", "urgent"], ["normal", "urgent"])}
        shared, probe = {"vcs": self.pick(1, 2, 3)}, self.pick("", "", "/probe")
        policies = {
            "fair_share": self.pick(None, FairShare("1s"), FairShare("2s", {"vcs": 3})),
            "resource_probe": self.pick("", "", "", "/probe"),
            "releasable": self.pick((), ("vcs",)),
            "hosts": self.pick({}, {"a": HostSettings(type="arm", gpus={"0": "t4"})}),
        }
        config = Config(shared_resources=shared, host_probe=probe, queues=queues, **policies)
        return self.request(facts.Configured, config)

    def host_controlled(self):
        action = self.pick("close", "open", "open", "lock", "unlock", "unlock", "forget", "forget")
        return self.request(facts.HostControlled, action, self.host())

    def queue_controlled(self):
        action = self.pick("close", "open", "open", "pause", "resume", "resume")
        return self.request(facts.QueueControlled, action, self.pick("normal", "urgent", "gone"))

    def membership(self):
        secret = self.pick("secret 1", "secret 2", *self.state.invitations)
        return self.pick(
            self.request(facts.Invited, secret, Invitation(self.host(), "worker", self.rarely()), self.pick(5, 5000)),
            self.request(facts.Enrolled, secret, self.pick(None, "here:7411")),
            self.request(facts.Revoked, self.host()),
            self.request(facts.TokenCreated, secret, Token("link", "", "ada", 1, b"/"), 50, self.pick(None, secret)),
            self.request(facts.TokenRevoked, secret),
        )

    def dispatch(self):
        state = self.state
        ready = [job for job in state.jobs.values() if job.pending and (job.ready or self.rarely())]
        if not ready:
            return self.submitted()
        job = self.pick(*ready)
        attempt = job.next_attempt(self.pick(*job.pending), state.generation)
        hosts = [name for name, host in state.hosts.items() if host.takes_jobs]
        names = [self.pick(*hosts)] if hosts and not self.rarely() else [self.host() for _ in range(self.pick(0, 1, 2))]
        allocation = Allocation(tuple(Share(name, job.spec.needs) for name in names), job.spec.shared)
        self._attempts.append(attempt)
        return facts.Dispatch(
            attempt, job.revision - self.rarely(20), state.position * (not self.rarely(20)), allocation
        )

    def attempt(self):
        if self.state.runs and not self.rarely(5):
            return self.pick(*self.state.runs)
        number = self.pick(self.job_id(), *self.state.skipped_jobs)
        unheard_of = Attempt(number, self.pick(0, 1, 9), self.pick(1, self.state.generation), self.pick(1, 2, 5))
        return self.pick(unheard_of, self.pick(unheard_of, *self._attempts))

    def preempt(self):
        run = self.state.runs.get(attempt := self.attempt())
        how, number = self.pick("suspend", "suspend", "requeue"), run.preemptions + 1 - self.rarely() if run else 1
        return facts.Preempt(attempt, Allocation(()), how, self.pick(None, 1), number)

    def resume(self):
        suspended = [run for run in self.state.runs.values() if run.yielded]
        if not suspended:
            warned = [run for run in self.state.runs.values() if run.preemption]
            if not warned:
                return self.preempt()
            run = self.pick(*warned)
            finding = Finding(run.attempt, Status.RUNNING, self.state.now, preemption=run.preemptions)
            return facts.Reported(run.allocation.host, (finding,))
        run = self.pick(*suspended)
        return facts.Resume(run.attempt, run.allocation, run.preemptions - self.rarely())

    def elapsed(self):
        return facts.Elapsed()

    def scheduler_changed(self):
        return facts.SchedulerChanged()

    def undelivered(self):
        return facts.Undelivered(self.attempt())

    def finding(self, attempt, host):
        now = self.state.now
        finding = self.pick(
            Finding(attempt, Status.RUNNING, now),
            Finding(attempt, Status.RUNNING, now),
            Finding(attempt, Status.FINISHED_OK, now, now, 0),
            Finding(attempt, Status.FINISHED_FAIL, now, now, 1, reason=Reason.FAILED),
            Finding(attempt, Status.FINISHED_FAIL, now, now, None, self.pick(9, 0, 999), self.pick(None, *Reason)),
            Finding(attempt, Status.FINISHED_FAIL, None, now, reason=Reason.LAUNCH, host_fault=True),
            Finding(attempt, self.pick(Status.LOST, Status.UNRECOGNIZED)),
        )
        if finding.status is not Status.RUNNING and self.rarely(30):
            finding = structs.replace(finding, epilog_failure="the epilog failed")
        if run := self.state.runs.get(attempt):
            return structs.replace(finding, preemption=run.preemptions * bool(run.preemption or self.rarely()))
        allocation = Allocation((Share(self.pick(host, host, self.host()), {"slots": 1}),), {"vcs": 1})
        extras = {"spec": self.pick(self.spec(), self.spec(), None), "allocation": self.pick(allocation, None)}
        return structs.replace(finding, extra=not self.rarely(4), **extras)

    def reported(self):
        attempts = [self.attempt() for _ in range(self.pick(1, 1, 2))]
        run = self.state.runs.get(attempts[0])
        host = run.allocation.host if run and not self.rarely() else self.host()
        findings = [self.finding(attempt, host) for attempt in dict.fromkeys(attempts)]
        findings = tuple(sorted(findings, key=lambda each: each.spec is None))  # a real extra always has its job's spec
        return facts.Reported(host, findings, self.pick(None, "round"))

    def joined(self):
        away = [name for name in HOSTS if name not in self.state.hosts or not self.state.hosts[name].connected]
        info = HostInfo({"slots": self.pick(1, 3, 4), "mem": 100}, self.pick(*"aaab"), self.pick(*"aaab"))
        session = self.state.term, len(self._told) * (not self.rarely())
        return facts.HostJoined(self.pick(*away or HOSTS), session, info, self.rarely(4))

    def round_ended(self):
        name = self.pick(*[name for name, host in self.state.hosts.items() if "RECONCILING" in host.flags] or HOSTS)
        return facts.RoundEnded(name, self.session(name), "round", not self.rarely())

    def host_fact(self):
        silent = [name for name, host in self.state.hosts.items() if "UNAVAIL" in host.flags]
        if silent and not self.rarely(4):
            return facts.HostLost(name := self.pick(*silent), self.session(name))
        kind = self.pick(facts.HostLeft, facts.HostSilent, facts.HostSilent, facts.HostLost)
        return kind(name := self.host(), self.session(name))

    def probed(self):
        name, problem = self.host(), self.pick(None, None, None, "the probe failed")
        return facts.HostProbed(name, self.session(name), {"load": self.pick("1", "2")}, problem)

    def busy(self):
        return facts.HostBusy(name := self.host(), self.session(name), self.pick(None, None, None, "no memory"))

    def disk_fault(self):
        return facts.HostDiskFault(name := self.host(), self.session(name), self.pick(None, None, None, "is full"))

    def resources_probed(self):
        use = OutsideUse(3, self.pick(0, 0, 2), problem=self.pick(None, None, None, "the probe failed"))
        return facts.ResourcesProbed({self.pick("vcs", "vcs", "gone"): use})

    def elected(self):
        return facts.Elected(self.state.term + self.pick(0, 1, 1))

    def restored(self):
        return facts.Restored(self.state.generation + self.pick(0, 1, 1), self.state.next_job + self.pick(-1, 3, 3))

    def restore_released(self):
        return self.request(facts.RestoreReleased)

    def upgraded(self):
        return facts.Upgraded(self.pick(0, 1))

    def purged(self):
        return facts.Purged((*sorted(self.state.ended_jobs), self.job_id()), self.state.now - 100)

    def echo(self):
        """A fact that comes again, much later. A request cannot outlive the key that makes it harmless."""
        echoes = (
            fact for fact in self._told if not isinstance(fact, facts.Requested) or fact.key in self.state.answers
        )
        return self.pick(*echoes, self.elected())


def _blobs(spec):
    return {name: name.encode() for name in spec.hashes}
