"""The record of a host."""

from enum import StrEnum

from msgspec import Struct

from xce.model.resources import Amounts

# The primary's term, and its count of joins. A later join is greater.
SessionId = tuple[int, int]


class HostInfo(Struct, array_like=True, frozen=True, gc=False):
    """What a worker says of its host at each join."""

    capacity: Amounts
    boot_id: str
    spool_id: str
    type: str = ""
    model: str = ""
    only_uid: int | None = None  # a worker without root runs only its own user's jobs
    gpus: dict[str, str] = {}  # the type of each, by device id. Only the state counts them into `capacity`.

    def serves(self, uid: int) -> bool:
        return self.only_uid in (None, uid)


class Containment(Struct, array_like=True, frozen=True, gc=False):
    """What a host's keeper can do through cgroups."""

    tracking: bool
    memory: bool
    cpu: bool


class Contact(StrEnum):
    READY = "READY"
    RECONCILING = "RECONCILING"
    DISCONNECTED = "DISCONNECTED"
    UNAVAIL = "UNAVAIL"


class Host(Struct, array_like=True, gc=False):
    name: str
    info: HostInfo
    session: SessionId
    contact: Contact
    joined_position: int  # a decision made before this log position knew nothing of the join
    closed: str | None = None  # the reason
    locked: str | None = None
    faults: int = 0  # launches in a row that failed through the host's fault
    unhealthy: str | None = None  # why its probe has closed it. The probe undoes only this, and never `closed`.
    variables: dict[str, str] = {}  # from its probe
    found: HostInfo | None = None  # what its worker said, where the configuration makes `info` differ
    busy: str | None = None  # the reason
    disk_fault: str | None = None  # why its worker's folder cannot be written. That closes it until it can.

    @property
    def connected(self) -> bool:
        return self.contact in (Contact.READY, Contact.RECONCILING)

    @property
    def takes_jobs(self) -> bool:
        objections = self.closed, self.unhealthy, self.disk_fault, self.locked, self.busy
        return self.contact is Contact.READY and objections == (None,) * 5

    @property
    def flags(self) -> list[str]:
        flags = [] if self.contact is Contact.READY else [self.contact.value]
        closed = (self.closed, self.unhealthy, self.disk_fault) != (None,) * 3
        return (
            flags + ["CLOSED"] * closed + ["LOCKEDU"] * (self.locked is not None) + ["BUSY"] * (self.busy is not None)
        )
