"""The rarer ways in which a job says where it may go. They can be hashed, since they are part of its shape."""

from typing import Literal

from msgspec import Struct

from xce.model.host_names import host_set

Pairs = tuple[tuple[str, int], ...]  # amounts, in order of name


class Tasks(Struct, array_like=True, frozen=True, gc=False):
    """A total that is spread over hosts in whole tasks.

    With "even" and "tiled" the job's `hosts` and `needs` are those of its widest host. With "free" and "one" the
    scheduler chooses: any number of hosts, or one, and from `count` to `most` tasks.
    """

    count: int
    most: int
    each: Pairs
    layout: Literal["even", "tiled", "free", "one"]
    per_host: int = 1  # how many the job's `needs` include

    @property
    def is_flexible(self) -> bool:
        return self.layout in ("free", "one")

    def on_each(self, hosts: int) -> list[int]:
        if self.layout == "tiled":
            return [self.per_host] * (hosts - 1) + [self.count - self.per_host * (hosts - 1)]
        return [self.count // hosts + (place < self.count % hosts) for place in range(hosts)]


class Alternative(Struct, array_like=True, frozen=True, gc=False):
    needs: Pairs = ()
    shared: Pairs = ()


class Placing(Struct, array_like=True, frozen=True, gc=False):
    on_hosts: tuple[str, ...] = ()  # patterns
    not_on_hosts: tuple[str, ...] = ()
    tasks: Tasks | None = None
    alternatives: tuple[Alternative, ...] = ()  # the first that fits is added to what the job asks for

    @property
    def named(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return self.on_hosts, self.not_on_hosts

    def allows(self, host: str) -> bool:
        return (not self.on_hosts or host in host_set(self.on_hosts)) and host not in host_set(self.not_on_hosts)


ANYWHERE = Placing()
