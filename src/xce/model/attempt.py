"""An attempt is one run of a job's element. These types say what it holds and how it went."""

import signal
from enum import StrEnum
from typing import Literal

from msgspec import Struct, structs

from xce.model.resources import SLOTS, Allocation, Amounts, part_of
from xce.model.spec import JobSpec


class Attempt(Struct, array_like=True, frozen=True, order=True, gc=False):
    """Of two attempts of one element, the greater is the newer."""

    job: int
    index: int
    generation: int
    number: int

    def __str__(self) -> str:
        return f"{self.job}.{self.index}.{self.generation}.{self.number}"


class Reason(StrEnum):
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    MEMORY = "memory"
    DEPENDENCY = "dependency"
    LAUNCH = "launch"
    LOST = "lost"


class Status(StrEnum):
    RUNNING = "running"
    FINISHED_OK = "ok"
    FINISHED_FAIL = "fail"
    LOST = "lost"  # it started and is gone, with no status to be had
    UNRECOGNIZED = "unrecognized"


class Finding(Struct, array_like=True, frozen=True, gc=False):
    """What a keeper says of one attempt, as it happens or in answer to a query. Times are its host's."""

    attempt: Attempt
    status: Status
    started_at: int | None = None
    finished_at: int | None = None
    exit_code: int | None = None
    signal: int | None = None
    reason: Reason | None = None  # CANCELLED whenever the controller had it stopped, for whatever cause
    detail: str = ""
    host_fault: bool = False  # it never started, and another host could do better
    cpu_ms: int | None = None
    peak_memory: int | None = None
    extra: bool = False  # not queried; then the next two fields carry what an adoption needs
    spec: JobSpec | None = None
    allocation: Allocation | None = None
    epilog_failure: str | None = None
    preemption: int = 0  # the number of the one that has suspended or ended it
    post_failed: bool = False

    def describe(self) -> str:
        status = ""
        if self.signal is not None:
            meaning = signal.strsignal(self.signal) if 0 < self.signal < signal.NSIG else "unknown"
            status = f"signal {self.signal} ({meaning})"
        elif self.exit_code is not None:
            status = f"exit code {self.exit_code}"
        return "; ".join(part for part in (self.detail, status) if part)


class Standing(StrEnum):
    CURRENT = "current"
    GIVEN_UP = "given up"  # the job has moved on and its shared resources are free; its host stays charged
    STALE = "stale"  # known to run though the job has moved on: charged in full until it is dead


class Stop(StrEnum):
    CANCEL = "cancel"
    REQUEUE = "requeue"


How = Literal["suspend", "requeue"]


class Preemption(Struct, array_like=True, frozen=True, gc=False):
    """An order to make way, on the terms of the configuration as it then was."""

    number: int  # among those of its attempt
    how: How
    for_job: int | None  # None if a run window has closed
    signal: str
    grace: int
    releasable: tuple[str, ...]

    def frees(self, resource: str) -> bool:
        return self.how == "requeue" or resource == SLOTS or resource in self.releasable


class Part(Struct, array_like=True, gc=False):
    """One host's part of an attempt on several."""

    ready: bool = False  # the command need not wait for it
    obeyed: int = 0  # the last preemption that has suspended it
    written_off: bool = False  # its host stays charged, but the job does not wait for it


class Parts(Struct, array_like=True, gc=False):
    hosts: dict[str, Part]  # those that have not ended
    ending: bool = False  # one has ended or is written off, so all must stop
    outcome: Finding | None = None  # the first host's
    mishap: Finding | None = None  # how another part ended, if nobody had stopped it
    loss: str = ""  # how a host was lost
    unrecognized: bool = False  # by the first host
    may_have_started: bool = True
    cpu_ms: int = 0  # of all that have ended
    peak_memory: int = 0  # of the greatest

    @property
    def all_ready(self) -> bool:
        return all(part.ready for part in self.hosts.values())


class Waning(Struct, array_like=True, gc=False):
    """The reservations of a run that last only for a time."""

    since: int
    tenths: dict[str, int] = {}  # what is left of each that has begun to shrink
    alarm: int = 0  # when one next does

    def left_of(self, whole: Allocation) -> Allocation:
        def some(amounts: Amounts) -> Amounts:
            left = {name: -(-amount * self.tenths.get(name, 10) // 10) for name, amount in amounts.items()}
            return {name: amount for name, amount in left.items() if amount}

        shares = tuple(structs.replace(share, amounts=some(share.amounts)) for share in whole.shares)
        return Allocation(shares, some(whole.shared), whole.alternative)


class Run(Struct, array_like=True, gc=False):
    """An attempt that its hosts were given and have not all reported as over."""

    attempt: Attempt
    allocation: Allocation
    spec: JobSpec | None  # as dispatched; only a stale attempt can be without one
    boot_id: str
    spool_id: str
    started_at: int | None = None
    standing: Standing = Standing.CURRENT
    stop: Stop | None = None
    suspended: bool = False
    steered: bool = False  # an intent was committed since the dispatch, so every join must hear it again
    dispatched_at: int = 0
    preemption: Preemption | None = None
    preemptions: int = 0
    yielded: bool = False  # its host has said that `preemption` has suspended it
    paused_since: int | None = None
    paused_for: int = 0
    parts: Parts | None = None  # if it has several hosts
    by: str | None = None  # the user who has suspended or cancelled it
    as_done: bool = False  # the cancel is to count as a success
    yielded_for: int = 0  # the part of `paused_for` that a preemption ended
    waning: Waning | None = None

    @property
    def hosts(self) -> list[str]:
        """Those that are still charged for it."""
        return [self.allocation.host] if self.parts is None else list(self.parts.hosts)

    @property
    def is_stopping(self) -> bool:
        return self.stop is not None or (self.parts is not None and self.parts.ending)

    @property
    def remaining(self) -> Allocation:
        """Its allocation, less the hosts that it has left and the reservations that have run out."""
        whole, parts = self.waning.left_of(self.allocation) if self.waning else self.allocation, self.parts
        if parts is None or len(parts.hosts) == len(whole.shares):
            return whole
        return Allocation(tuple(share for share in whole.shares if share.host in parts.hosts), whole.shared)

    @property
    def holdings(self) -> Allocation:
        held, preemption = self.remaining, self.preemption
        if self.yielded and preemption:
            held = part_of(held, lambda resource: not preemption.frees(resource))
        return Allocation(held.shares) if self.standing is Standing.GIVEN_UP else held

    def paused_by(self, now: int) -> int:
        return self.paused_for + (0 if self.paused_since is None else max(now - self.paused_since, 0))

    def yielded_by(self, now: int) -> int:
        return self.yielded_for + (self.paused_by(now) - self.paused_for) * self.yielded

    @property
    def expected_end(self) -> int | None:
        if self.spec is None or self.spec.time_limit is None or self.paused_since is not None:
            return None
        return (
            None if self.standing is Standing.GIVEN_UP else self.dispatched_at + self.paused_for + self.spec.time_limit
        )


class Ending(Struct, array_like=True, frozen=True, gc=False):
    """The history's record of the last attempt of an element."""

    finding: Finding
    hosts: list[str]
    outputs: tuple[bytes, bytes]
    allocation: Allocation | None = None
    paused: int = 0
    yielded: int = 0  # of that
    by: str | None = None  # who cancelled it
