"""What a round decides. Recordings hold these, so a new field goes last and has a default."""

from typing import Literal

from msgspec import Struct

from xce.model.attempt import Attempt
from xce.model.facts import Dispatch
from xce.model.resources import Allocation


class _Tagged(Struct, array_like=True, frozen=True, tag=True, gc=False):
    pass


class Shortage(Struct, array_like=True, frozen=True, gc=False):
    resource: str
    need: int
    used: int
    total: int


class Dependency(_Tagged, frozen=True):
    first: int  # of the jobs that it still waits for
    count: int


class NotBefore(_Tagged, frozen=True):
    at: int


class ArrayCap(_Tagged, frozen=True):
    cap: int


class QueuePaused(_Tagged, frozen=True):
    queue: str


class SharedShort(_Tagged, frozen=True):
    shortages: tuple[Shortage, ...]


class HostsShort(_Tagged, frozen=True):
    """It fits on none of the hosts that take jobs. The shortages are those of the one that comes nearest."""

    open_hosts: int
    nearest: str
    shortages: tuple[Shortage, ...]


class NoOpenHost(_Tagged, frozen=True):
    known_hosts: int


class Backlog(_Tagged, frozen=True):
    """The controller has yet to answer as many decisions as may be outstanding."""

    unconfirmed: int


class Restoring(_Tagged, frozen=True):
    awaited_hosts: int


OwnObstacle = Dependency | NotBefore | ArrayCap  # these keep a job from the picker; the others stop its whole shape
Obstacle = OwnObstacle | QueuePaused | SharedShort | HostsShort | NoOpenHost | Backlog | Restoring


class Pend(_Tagged, frozen=True):
    """Why a job waits, as the round left the books. It is said again only when the obstacle is another."""

    job: int
    revision: int
    obstacle: Obstacle


class Preempt(_Tagged, frozen=True):
    """A running attempt must make way for another job."""

    attempt: Attempt
    allocation: Allocation
    how: Literal["suspend", "requeue"]
    for_job: int


Decision = Dispatch | Pend | Preempt
