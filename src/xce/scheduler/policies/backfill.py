"""EASY backfill. The first job that must wait is promised hosts and a time, and no later job may put that off.

A job with no time limit is never expected to end. If such jobs stand in the way, the promise has no time: then jobs
with a limit may pass, and others may take nothing that the promised job lacks.
"""

import heapq
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from xce.model.attempt import Attempt
from xce.model.resources import Allocation, Amounts, charge, fits
from xce.model.spec import JobSpec
from xce.scheduler.decisions import Promised, distance, shortages
from xce.scheduler.occupancy import Occupancy
from xce.scheduler.open_hosts import Hosts
from xce.scheduler.policies.placement import need_on


@dataclass(slots=True)
class Promise:
    job: int
    at: int | None
    room: dict[str, Amounts]  # what will be free on each promised host then, beyond the job's need
    shared_room: Amounts
    need: Amounts
    shared_need: Amounts

    def outlasted_by(self, ends: int | None) -> bool:
        return ends is None or (self.at is not None and ends > self.at)

    def refuses(self, host: str | None, amounts: Amounts, ends: int | None) -> Promised | None:
        """With no host, the amounts are of shared resources."""
        room = self.shared_room if host is None else self.room.get(host)
        if room is None or not self.outlasted_by(ends):
            return None
        for name in self.shared_need if host is None else self.need:
            if amounts.get(name, 0) > max(room.get(name, 0), 0):
                return Promised(self.job, self.at)
        return None

    def passed_by(self, allocation: Allocation, ends: int | None) -> None:
        if self.outlasted_by(ends):
            charge(self.shared_room, allocation.shared, -1)
            for share in allocation.shares:
                if share.host in self.room:
                    charge(self.room[share.host], share.amounts, -1)


class _Outlook:
    """The books as they will be, and the hosts on which the job will fit."""

    def __init__(self, spec: JobSpec, hosts: Hosts, occupancy: Occupancy) -> None:
        self._spec, self._hosts, self._now = spec, hosts, occupancy.books.hosts
        self._later: dict[str, Amounts] = {}
        self.shared = dict(occupancy.books.shared)
        self.fitting: set[str] = set()

    def used(self, host: str) -> Amounts:
        return self._later[host] if host in self._later else self._now.get(host, {})

    def look_at(self, host: str) -> None:
        if host in self._hosts and fits(need_on(self._spec, self._hosts[host]), self._hosts[host], self.used(host)):
            self.fitting.add(host)

    def free(self, allocation: Allocation) -> None:
        if allocation.shared:
            charge(self.shared, allocation.shared, -1)
        for share in allocation.shares:
            host = share.host
            if (capacity := self._hosts.get(host)) is None:
                continue
            if (used := self._later.get(host)) is None:
                used = self._later[host] = dict(self._now.get(host, ()))
            charge(used, share.amounts, -1)
            if fits(need_on(self._spec, capacity), capacity, used):
                self.fitting.add(host)


def promise(
    job: int,
    spec: JobSpec,
    hosts: Hosts,
    shared_capacity: Amounts,
    occupancy: Occupancy,
    now: int,
    preemptable: Mapping[Attempt, Allocation],
) -> Promise:
    """`hosts` are enough for the job, once empty. `preemptable` is what it could take from other jobs at any time."""
    outlook = _Outlook(spec, hosts, occupancy)
    for host in occupancy.free.hosts_with(spec):
        outlook.look_at(host)
    for allocation in preemptable.values():
        outlook.free(allocation)

    def would_start() -> bool:
        return len(outlook.fitting) >= spec.hosts and fits(spec.shared, shared_capacity, outlook.shared)

    at, charges = now, occupancy.books.charges
    for ends, _, _, attempt in occupancy.ends:
        if ends > at:
            if outlook.fitting and would_start():
                break
            at = ends
        if attempt not in preemptable:
            outlook.free(charges[attempt])

    def lack(host: str) -> tuple[bool, int]:
        return distance(shortages(need_on(spec, hosts[host]), hosts[host], outlook.used(host)))

    enough = len(outlook.fitting) >= spec.hosts
    chosen = sorted(outlook.fitting)[: spec.hosts] if enough else heapq.nsmallest(spec.hosts, hosts, key=lack)
    room = {host: _less(hosts[host], outlook.used(host), need_on(spec, hosts[host])) for host in chosen}
    shared_room = _less(shared_capacity, outlook.shared, spec.shared)
    return Promise(job, at if would_start() else None, room, shared_room, spec.needs, spec.shared)


def left_by(promises: Iterable[Promise], hosts: Hosts, shared_capacity: Amounts) -> tuple[Hosts, Amounts]:
    """What is left to promise to the first job of another queue."""
    for earlier in promises:
        hosts = {name: capacity for name, capacity in hosts.items() if name not in earlier.room}
        shared_capacity = _less(shared_capacity, earlier.shared_need)
    return hosts, shared_capacity


def _less(capacity: Amounts, *taken: Amounts) -> Amounts:
    left = dict(capacity)
    for amounts in taken:
        charge(left, amounts, -1)
    return left
