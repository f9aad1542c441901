"""What the keeper's core has its shell do."""

from msgspec import Struct

from xce.model.attempt import Attempt
from xce.model.execution import Scope
from xce.protocol import keeper
from xce.protocol.daemons import Launch
from xce.worker.keeper.records import Record, Task


class Write(Struct, frozen=True, gc=False):
    record: Record


class Spawn(Struct, frozen=True, gc=False):
    launch: Launch


class Kill(Struct, frozen=True):
    """With no scope it is to stop the attempt, and reaches even the process that takes its launches."""

    attempt: Attempt
    signal: int
    scope: Scope | None = None


class Freeze(Struct, frozen=True):
    attempt: Attempt
    frozen: bool


class RunProlog(Struct, frozen=True):
    """The shell owes a call of `prolog_ended`."""

    task: Task


class StopProlog(Struct, frozen=True):
    attempt: Attempt


class RunEpilog(Struct, frozen=True):
    """The shell owes a call of `epilog_ended`."""

    task: Task


class ToWorker(Struct, frozen=True, gc=False):
    message: keeper.FromKeeper


SiteAction = RunProlog | StopProlog | RunEpilog
Action = Write | Spawn | Kill | Freeze | ToWorker | SiteAction
