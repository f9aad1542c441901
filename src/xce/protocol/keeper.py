"""Messages between a worker and its keeper. A keeper outlives upgrades of its worker, so these only ever grow."""

from xce.model.attempt import Attempt, Finding
from xce.model.host import Containment
from xce.protocol.daemons import Acknowledge, Configure, Heartbeat, Launch, Message, Reconciled, Signal, Steer, Update


class Hello(Message, frozen=True):
    """The keeper's first word to each worker."""

    boot_id: str
    spool_id: str
    generation: int
    running: tuple[Attempt, ...]
    unacknowledged: tuple[Attempt, ...]
    pid: int = 0
    build: tuple[str, int] = ("", 0)  # its release, and the facts that it knows
    containment: Containment | None = None


class Retire(Message, frozen=True):
    """A keeper of another build is to exit, and leave its jobs to a successor."""


class Ask(Message, frozen=True):
    token: str
    attempts: tuple[Attempt, ...]
    restored: bool


class Tell(Message, frozen=True):
    """One finding for each attempt that was asked for, then the extras."""

    token: str
    findings: tuple[Finding, ...]


class DiskFault(Message, frozen=True):
    """It comes before word of any launch that failed for it, and again with None."""

    problem: str | None


ToKeeper = Configure | Launch | Steer | Signal | Acknowledge | Reconciled | Ask | Retire
FromKeeper = Hello | Update | Tell | Heartbeat | DiskFault
