"""What a round decides. Recordings hold these, so a new field goes last and has a default."""

from msgspec import Struct

from xce.model.facts import Order
from xce.model.resources import Amounts


class _Tagged(Struct, array_like=True, frozen=True, tag=True, gc=False):
    pass


class Shortage(Struct, array_like=True, frozen=True, gc=False):
    resource: str
    need: int
    used: int
    total: int


def shortages(need: Amounts, capacity: Amounts, used: Amounts) -> tuple[Shortage, ...]:
    found: tuple[Shortage, ...] = ()
    for name, amount in need.items() if len(need) < 2 else sorted(need.items()):
        if used.get(name, 0) + amount > capacity.get(name, 0):
            found += (Shortage(name, amount, used.get(name, 0), capacity.get(name, 0)),)
    return found


def distance(lacks: tuple[Shortage, ...]) -> tuple[bool, int]:
    """A host that could never fit the job is the farthest. Otherwise: the thousandths of each need that are missing."""
    missing = sum((each.used + each.need - each.total) * 1000 // max(each.need, 1) for each in lacks)
    return any(each.need > each.total for each in lacks), missing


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
    """It fits on too few of the open hosts that it may use. The shortages are the nearest other one's."""

    open_hosts: int
    nearest: str
    shortages: tuple[Shortage, ...]
    wanted: int = 1
    fitting: int = 0


class FewHosts(_Tagged, frozen=True):
    """Its queue and its --select leave it fewer of the open hosts than it asks for."""

    wanted: int
    allowed: int
    open_hosts: int


class WindowClosed(_Tagged, frozen=True):
    queue: str
    opens: int | None


class LimitReached(_Tagged, frozen=True):
    limit: str
    whose: str
    shortages: tuple[Shortage, ...]


class LimitAwaited(_Tagged, frozen=True):
    """An earlier job waits for room under the same limit."""

    limit: str
    whose: str
    job: int


class Reserved(_Tagged, frozen=True):
    reservation: str
    what: str  # a host, or a shared resource
    start: int
    end: int


class Promised(_Tagged, frozen=True):
    """It would fit now, but might delay an earlier job."""

    job: int
    at: int | None


class Behind(_Tagged, frozen=True):
    """Under FCFS, an earlier job waits."""

    job: int


class KeptForSuspended(_Tagged, frozen=True):
    job: int


class Preempting(_Tagged, frozen=True):
    """Room is being made for it."""

    hosts: tuple[str, ...]


class NoOpenHost(_Tagged, frozen=True):
    known_hosts: int


class Backlog(_Tagged, frozen=True):
    """The controller has yet to answer as many decisions as may be outstanding."""

    unconfirmed: int


class Restoring(_Tagged, frozen=True):
    awaited_hosts: int


OwnObstacle = Dependency | NotBefore | ArrayCap  # these keep a job from the picker; the others stop its whole shape
Stoppage = QueuePaused | WindowClosed | Backlog | Restoring
Lack = SharedShort | HostsShort | NoOpenHost
Veto = LimitReached | Reserved | Promised | KeptForSuspended  # of a place where the job would fit
Obstacle = OwnObstacle | Stoppage | Lack | Veto | FewHosts | LimitAwaited | Behind | Preempting


class Pend(_Tagged, frozen=True):
    """Why a job waits, as the round left the books. It is said again only when the obstacle is another."""

    job: int
    revision: int
    obstacle: Obstacle


Decision = Order | Pend
