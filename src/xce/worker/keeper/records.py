"""What a keeper writes to its spool. Reading the records in order gives back what it knew."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from msgspec import Struct

from xce.model.attempt import Attempt, Finding, Preemption, Reason
from xce.model.config import Config
from xce.model.resources import Allocation
from xce.model.spec import JobSpec


class Task(Struct, array_like=True, tag=True, gc=False):
    """An attempt on this host. It is written before the launch, and again whenever its intents change.

    Times that are floats are on the boot's monotonic clock, which a successor shares.
    """

    attempt: Attempt
    spec: JobSpec
    allocation: Allocation
    boot_id: str
    started_at: int
    began: float
    time_limit: int | None
    suspended_since: float | None = None
    suspended_for: float = 0
    stop_reason: Reason | None = None
    stop_detail: str = ""
    stopped: float = 0
    outcome: Finding | None = None
    in_prolog: bool = False  # or past it, and waiting for its other hosts
    awaits_epilog: Finding | None = None  # its outcome, which nobody hears until the epilog is over
    held: bool = False  # its user has suspended it
    preemption: Preemption | None = None
    warned: float = 0  # when it was told of that
    yielded: bool = False  # that has suspended it
    placeholder: bool = False  # another host runs the command, and keeps its time limit
    stop_signals: tuple[tuple[int, int], ...] = ()  # as in `Handling`, if it is being stopped in a way of its own
    warned_of: int | None = None  # the time limit that it has had its warning of
    deadline: float | None = None

    @property
    def wants_report(self) -> bool:
        return self.spec.handling is not None and self.spec.handling.report is not None and not self.placeholder


class Over(Struct, array_like=True, frozen=True, tag=True, gc=False):
    outcome: Finding


class Acknowledged(Struct, array_like=True, frozen=True, tag=True, gc=False):
    attempts: tuple[Attempt, ...]


class Generation(Struct, array_like=True, frozen=True, tag=True, gc=False):
    number: int


class Settings(Struct, array_like=True, frozen=True, tag=True, gc=False):
    """Those that a new keeper acts on before any controller has spoken to it."""

    kill_grace: str
    worker_resync_window: str
    epilog: str = ""
    epilog_timeout: str = Config().epilog_timeout

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(config.kill_grace, config.worker_resync_window, config.epilog, config.epilog_timeout)


Record = Task | Over | Acknowledged | Generation | Settings


@dataclass(slots=True)
class Ledger:
    running: dict[Attempt, Task] = field(default_factory=dict)
    unacknowledged: dict[Attempt, Task] = field(default_factory=dict)
    generation: int = 0
    settings: Settings = field(default_factory=lambda: Settings.of(Config()))

    def enter(self, record: Record) -> list[Task]:
        """Returns the tasks that the record lets go."""
        match record:
            case Task():
                (self.running if record.outcome is None else self.unacknowledged)[record.attempt] = record
            case Over(outcome) if task := self.running.pop(outcome.attempt, None):
                task.outcome, task.awaits_epilog = outcome, None
                self.unacknowledged[task.attempt] = task
            case Acknowledged(attempts):
                return [task for attempt in attempts if (task := self.unacknowledged.pop(attempt, None))]
            case Generation(number):
                self.generation = number
            case Settings():
                self.settings = record
        return []

    def checkpoint(self) -> list[Record]:
        return [Generation(self.generation), self.settings, *self.running.values(), *self.unacknowledged.values()]


def read_ledger(records: Iterable[Record]) -> Ledger:
    ledger = Ledger()
    for record in records:
        ledger.enter(record)
    return ledger


def acknowledged_tasks(records: Iterable[Record]) -> Iterable[Task]:
    ledger = Ledger()
    return (task for record in records for task in ledger.enter(record))
