"""The state of a cluster: everything that follows from the log."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar, cast

from sortedcontainers import SortedSet

from xce.model.accounts import Accounts, post
from xce.model.attempt import Attempt, Run, Standing
from xce.model.conditions import Cue, leaves
from xce.model.config import Config
from xce.model.host import Contact, Host
from xce.model.indices import IndexSet
from xce.model.job import Job, JobState
from xce.model.members import Invitation, Member
from xce.model.outside_use import UNREPORTED, OutsideUse
from xce.model.resources import Amounts, charge
from xce.model.spec import Blobs
from xce.model.tokens import Token
from xce.state.answers import Answers
from xce.state.fan_in import FanIn, News
from xce.state.jobs import Jobs

T = TypeVar("T")

_QUESTIONS_KEPT = 10_000


@dataclass(slots=True)
class State:
    """Only `apply` and its helpers call the methods that change it."""

    position: int = 0
    now: int = 0  # when the last entry was committed
    version: int = 1  # of the facts that the log may hold
    term: int = 0
    generation: int = 1
    scheduler_since: int = 0  # the position at which the scheduler last changed
    next_job: int = 1
    skipped_jobs: IndexSet = field(default_factory=IndexSet)  # ids that a restore jumped over
    awaited_hosts: set[str] = field(default_factory=set)  # those that have not reported since a restore
    ignored_outcomes: set[tuple[Attempt, str]] = field(default_factory=set)  # from before a restore, with their hosts
    config: Config = field(default_factory=Config)
    closed_queues: set[str] = field(default_factory=set)
    paused_queues: set[str] = field(default_factory=set)
    jobs: Jobs = field(default_factory=Jobs)
    hosts: dict[str, Host] = field(default_factory=dict)
    runs: dict[Attempt, Run] = field(default_factory=dict)
    invitations: dict[str, Invitation] = field(default_factory=dict)  # by the hash of their secret
    members: dict[str, Member] = field(default_factory=dict)
    retired_controllers: set[str] = field(default_factory=set)  # their addresses, which homes may still list
    unix_groups: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of each user, at their last submission
    accounts: Accounts = field(default_factory=dict)  # kept only under fair share
    outside_use: dict[str, OutsideUse] = field(default_factory=dict)
    tokens: dict[str, Token] = field(default_factory=dict)  # by the hash of their secret
    elections: int = 0
    rejoin_rounds: int = 0
    answers: Answers = field(default_factory=Answers)
    blobs: Blobs = field(default_factory=dict)
    is_mirror: bool = False  # then it has no blobs

    # Indexes over the above. A snapshot leaves them out.
    host_used: dict[str, Amounts] = field(default_factory=dict)
    host_runs: dict[str, dict[Attempt, Run]] = field(default_factory=dict)
    shared_used: Amounts = field(default_factory=dict)
    dependants: dict[int, dict[Cue, set[int]]] = field(default_factory=dict)
    fan_ins: dict[int, FanIn] = field(default_factory=dict, compare=False)  # made at a dependant's first news
    ended_jobs: dict[int, int] = field(default_factory=dict)  # with the time
    blob_users: dict[str, int] = field(default_factory=dict)
    job_alarms: "SortedSet[tuple[int, int]]" = field(default_factory=SortedSet)
    run_alarms: "SortedSet[tuple[int, Attempt]]" = field(default_factory=SortedSet)
    _about_hosts: dict[Hashable, object] = field(default_factory=dict, compare=False)

    def about_hosts(self, question: Hashable, work_out: Callable[[], T]) -> T:
        """For a check that looks at what every host is and has. It is kept until `hosts_differ` is called."""
        if question not in self._about_hosts:
            if len(self._about_hosts) >= _QUESTIONS_KEPT:
                self._about_hosts.clear()
            self._about_hosts[question] = work_out()
        return cast("T", self._about_hosts[question])

    def hosts_differ(self) -> None:
        self._about_hosts.clear()

    def add_host(self, host: Host) -> None:
        self.hosts_differ()
        self.hosts[host.name] = host
        self.host_used[host.name] = {}
        self.host_runs[host.name] = {}

    def remove_host(self, name: str) -> None:
        self.hosts_differ()
        del self.hosts[name], self.host_used[name], self.host_runs[name]
        self.awaited_hosts.discard(name)

    def add_run(self, run: Run) -> None:
        self.runs[run.attempt] = run
        for host in run.hosts:
            self.host_runs[host][run.attempt] = run
        if run.waning and run.waning.alarm:
            self.run_alarms.add((run.waning.alarm, run.attempt))
        self._charge(run, 1)

    def remove_run(self, run: Run) -> None:
        del self.runs[run.attempt]
        for host in run.hosts:
            del self.host_runs[host][run.attempt]
        if run.waning:
            self.run_alarms.discard((run.waning.alarm, run.attempt))
        self._charge(run, -1)

    @contextmanager
    def recharging(self, run: Run) -> Iterator[None]:
        """For a change to what the run holds."""
        self._charge(run, -1)
        yield
        self._charge(run, 1)

    def _charge(self, run: Run, sign: int) -> None:
        held = run.holdings
        for share in held.shares:
            charge(self.host_used[share.host], share.amounts, sign)
        charge(self.shared_used, held.shared, sign)
        if self.config.fair_share:
            self.account_for(run, sign)

    def account_for(self, run: Run, sign: int) -> None:
        if self.config.fair_share and run.spec and run.standing is Standing.CURRENT:
            post(self.accounts, self.config.fair_share, run.spec, run.holdings, sign, self.now)

    @property
    def shared_capacity(self) -> Amounts:
        """What the cluster's jobs may hold."""
        totals = self.config.shared_resources
        return totals | {name: min(totals[name], use.left) for name, use in self.probed_resources.items()}

    @property
    def probed_resources(self) -> dict[str, OutsideUse]:
        return {name: self.outside_use.get(name, UNREPORTED) for name in self.config.probed}

    def add_job(self, job: Job, blobs: Blobs) -> None:
        self.jobs.add(job)
        self.use_blobs(job.spec.hashes, blobs)
        self.watch(job)
        if job.alarm:
            self.job_alarms.add((job.alarm, job.id))
        if job.ended_at is not None:
            self.ended_jobs[job.id] = job.ended_at

    def remove_job(self, number: int) -> None:
        job = self.jobs.pop(number)
        self.ended_jobs.pop(job.id, None)
        self.release_blobs(job.spec.hashes)

    def use_blobs(self, hashes: Iterable[str], blobs: Blobs) -> None:
        for name in () if self.is_mirror else hashes:
            self.blob_users[name] = self.blob_users.get(name, 0) + 1
            if name in blobs and name not in self.blobs:
                self.blobs[name] = bytes(memoryview(blobs[name]))  # without the spare room that an encoder leaves

    def release_blobs(self, hashes: Iterable[str]) -> None:
        for name in () if self.is_mirror else hashes:
            self.blob_users[name] -= 1
            if not self.blob_users[name]:
                del self.blob_users[name]
                self.blobs.pop(name, None)

    def blobs_of(self, job: Job) -> Blobs:
        return {name: self.blobs[name] for name in job.spec.hashes if name in self.blobs}

    def set_alarm(self, job: Job, at: int) -> None:
        self.job_alarms.discard((job.alarm, job.id))
        job.alarm = at
        if at:
            self.job_alarms.add((at, job.id))

    def watch(self, job: Job) -> None:
        for leaf in leaves(job.waiting_on):
            self.dependants.setdefault(leaf.job, {}).setdefault(leaf.cue, set()).add(job.id)

    def unwatch(self, job: Job) -> None:
        self.fan_ins.pop(job.id, None)
        self.stop_telling(job, {(leaf.job, leaf.cue) for leaf in leaves(job.waiting_on)})

    def stop_telling(self, job: Job, news: Iterable[News]) -> None:
        for parent, cue in news:
            watched = self.dependants[parent]
            watched[cue].remove(job.id)
            if not watched[cue]:
                del watched[cue]
            if not watched:
                del self.dependants[parent]

    def state_of(self, run: Run) -> JobState:
        if any(self.hosts[host].contact is Contact.UNAVAIL for host in run.hosts):
            return JobState.UNKNOWN
        return JobState.SUSP if run.suspended or run.yielded else JobState.RUN

    def elements_in(self, job: Job, states: Iterable[JobState]) -> IndexSet:
        wanted = set(states)
        found = IndexSet.of(i for i, attempt in job.running.items() if self.state_of(self.runs[attempt]) in wanted)
        for state, indices in resting_elements(job):
            if indices and state in wanted:
                found |= indices
        return found


def resting_elements(job: Job) -> tuple[tuple[JobState, IndexSet], ...]:
    """The elements that are on no host."""
    return (
        (JobState.PEND, job.pending),
        (JobState.HELD, job.held),
        (JobState.DONE, job.done),
        (JobState.EXIT, job.failed),
        (JobState.EXIT, job.cancelled),
    )
