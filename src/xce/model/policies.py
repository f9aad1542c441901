"""The sections of the configuration that say who gets what. Wherever a list is empty, it holds nobody back."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from xce.model.resources import GPUS, JOBS, MEMORY, SLOTS, Amounts
from xce.model.setting_types import Count, Duration, LoadAverage, Name, Names, Size, Word, Words
from xce.model.units import parse_size

Users = Annotated[Words, Meta(description="Names of users.")]
Groups = Annotated[Names, Meta(description="Names from `groups`.")]
Hosts = Annotated[Words, Meta(description="Names of hosts, or patterns such as gpu* and node[01-16].")]
HostGroups = Annotated[Names, Meta(description="Names from `host_groups`.")]
RunWindow = Annotated[Words, Meta(description="When jobs may run, such as [Mon-Fri 19:00-07:00, Sat-Sun].")]


class Group(Struct, frozen=True):
    users: Users = ()
    unix_groups: Annotated[Words, Meta(description="Their members belong to it too.")] = ()


class Project(Struct, frozen=True):
    """Who may give it to --project."""

    users: Users = ()
    groups: Groups = ()


class Branch(Struct, frozen=True):
    """Users that nothing below it names have one share each."""

    shares: Annotated[int, Meta(ge=1, le=1_000_000, description="Its weight among its siblings.")] = 1
    users: dict[Word, "Branch"] = {}
    projects: dict[Word, "Branch"] = {}
    groups: dict[Name, "Branch"] = {}


class FairShare(Struct, frozen=True):
    half_life: Annotated[Duration, Meta(description="Past use counts half after this long.")] = "7d"
    weights: Annotated[
        dict[Name, Annotated[int, Meta(ge=0, le=1000)]],
        Meta(description="What one of each resource costs, and one G of mem. Left out, a slot costs 1 and all else 0."),
    ] = {}
    users: dict[Word, Branch] = {}
    projects: dict[Word, Branch] = {}
    groups: dict[Name, Branch] = {}


class Limit(Struct, frozen=True):
    """A cap on what the running jobs that it selects hold together."""

    users: Users = ()
    groups: Groups = ()
    projects: Words = ()
    queues: Names = ()
    hosts: Hosts = ()
    host_groups: HostGroups = ()
    per: Annotated[
        tuple[Literal["user", "group", "project", "queue", "host"], ...],
        Meta(description="Each of these has the whole limit to itself."),
    ] = ()
    jobs: Count | None = None
    slots: Count | None = None
    mem: Size | None = None
    gpus: Count | None = None
    resources: dict[Name, Count] = {}

    @property
    def most(self) -> Amounts:
        given = {JOBS: self.jobs, SLOTS: self.slots, MEMORY: _bytes(self.mem), GPUS: self.gpus}
        return {name: amount for name, amount in given.items() if amount is not None} | self.resources


class Defaults(Struct, frozen=True):
    """What a job gets if it does not say."""

    time: Duration | None = None
    mem: Size | None = None
    rerun: Annotated[bool | None, Meta(description="Whether it runs again when its host is lost.")] = None


class Maximums(Struct, frozen=True):
    """A job that asks for more is refused. Where there is no default, `time` and `mem` are that too."""

    time: Duration | None = None
    cpus: Count | None = None
    mem: Size | None = None
    gpus: Count | None = None
    hosts: Count | None = None
    resources: dict[Name, Count] = {}

    @property
    def most(self) -> Amounts:
        given = {SLOTS: self.cpus, MEMORY: _bytes(self.mem), GPUS: self.gpus}
        return {name: amount for name, amount in given.items() if amount is not None} | self.resources


class Reservation(Struct, frozen=True):
    """Keeps hosts and shared resources from everybody else. With no users or groups it is for maintenance."""

    start: Annotated[Word, Meta(description="Such as 2030-01-31 22:00.")] = ""
    end: Word = ""
    hosts: Hosts = ()
    host_groups: HostGroups = ()
    resources: dict[Name, Count] = {}
    users: Users = ()
    groups: Groups = ()


class HostSettings(Struct, frozen=True):
    """What is left out is as the worker finds it."""

    type: Word | None = None
    model: Word | None = None
    variables: Annotated[dict[Name, Word], Meta(description="For --select.")] = {}
    resources: Annotated[dict[Name, Count], Meta(description="Amounts that the host has, for --resource.")] = {}
    gpus: Annotated[dict[Name, Name] | None, Meta(description="The type of each GPU, by its device id.")] = None
    run_window: RunWindow = ()
    busy_load: Annotated[LoadAverage | None, Meta(description="It is BUSY above this load average.")] = None
    busy_mem: Annotated[Size | None, Meta(description="It is BUSY with less available. By default 5%, up to 1G.")] = (
        None
    )


def _bytes(size: str | None) -> int | None:
    return None if size is None else parse_size(size)
