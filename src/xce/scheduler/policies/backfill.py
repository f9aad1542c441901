"""EASY backfill. The first job that must wait is promised hosts and a time, and no later job may put that off.

A job with no time limit is never expected to end. If such jobs stand in the way, the promise has no time: then jobs
with a limit may pass, and others may take nothing that the promised job lacks.
"""

import heapq
from collections.abc import Iterable, Mapping
from itertools import chain, islice

from msgspec import Struct

from xce.model.attempt import Attempt
from xce.model.resources import SLOTS, Allocation, Amounts, charge
from xce.model.spec import JobSpec
from xce.scheduler.books import Books
from xce.scheduler.decisions import Promised
from xce.scheduler.occupancy import Occupancy
from xce.scheduler.open_hosts import COMPARED, Hosts
from xce.scheduler.policies.placement import need_on


class Promise(Struct, gc=False):
    job: int
    at: int | None
    room: dict[str, Amounts]  # on each promised host then: of what the job needs, how much more will be free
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
    books, wanted = occupancy.books, spec.hosts
    # The books as they will be: what will be free beyond the job's need, and the hosts on which it will fit.
    shared_room = _room(spec.shared, shared_capacity, books.shared) if spec.shared else {}
    rooms: dict[str, Amounts] = {}
    fitting: set[str] = set()
    for host in occupancy.free.hosts_with(spec) if spec.needs.get(SLOTS, 0) <= occupancy.free.most else ():
        if host in hosts:
            rooms[host] = _room(need_on(spec, hosts[host]), hosts[host], books.hosts.get(host, {}))
            if min(rooms[host].values()) >= 0:
                fitting.add(host)
                if len(fitting) == wanted:
                    break

    at, charges, ending = now, books.charges, occupancy.ends
    if preemptable:
        taken = ((now, 0, 0, attempt) for attempt in preemptable)
        ending, charges = (
            [*taken, *(each for each in ending if each[3] not in preemptable)],
            charges | dict(preemptable),
        )
    for ends, _, _, attempt in ending:
        if ends > at:
            if len(fitting) >= wanted and not (shared_room and min(shared_room.values()) < 0):
                break
            at = ends
        freed = charges[attempt]
        for name in shared_room:
            shared_room[name] += freed.shared.get(name, 0)
        for share in freed.shares:
            host = share.host
            if host not in rooms:
                if host not in hosts:
                    continue
                rooms[host] = _room(need_on(spec, hosts[host]), hosts[host], books.hosts.get(host, {}))
            room, short = rooms[host], False
            for name in room:
                room[name] = spare = room[name] + share.amounts.get(name, 0)
                if spare < 0:
                    short = True
            if not short:
                fitting.add(host)

    if len(fitting) < wanted:
        return Promise(
            job, None, _nearest(job, spec, hosts, fitting, rooms, books), shared_room, spec.needs, spec.shared
        )
    if len(rooms) > wanted:
        rooms = {host: rooms[host] for host in sorted(fitting)[:wanted]}
    lacks_shared = shared_room and min(shared_room.values()) < 0
    return Promise(job, None if lacks_shared else at, rooms, shared_room, spec.needs, spec.shared)


def _nearest(
    job: int, spec: JobSpec, hosts: Hosts, fitting: set[str], rooms: dict[str, Amounts], books: Books
) -> dict[str, Amounts]:
    """The rooms of the hosts on which it will lack least."""

    def room_on(host: str) -> Amounts:
        return rooms.get(host) or _room(need_on(spec, hosts[host]), hosts[host], books.hosts.get(host, {}))

    def lack(host: str) -> int:
        """The thousandths of each need that are missing."""
        needs = need_on(spec, hosts[host])
        return sum(-spare * 1000 // max(needs[name], 1) for name, spare in room_on(host).items() if spare < 0)

    candidates = sorted({*fitting, *_watched(job, hosts, spec.hosts)})
    return {host: room_on(host) for host in heapq.nsmallest(spec.hosts, candidates, key=lack)}


def _room(need: Amounts, capacity: Amounts, used: Amounts) -> Amounts:
    return {name: capacity.get(name, 0) - used.get(name, 0) - amount for name, amount in need.items()}


def _watched(job: int, hosts: Hosts, wanted: int) -> Iterable[str]:
    """The same ones in each round, so that the nearest of them only ever gets nearer."""
    start = job * COMPARED % len(hosts)
    return islice(chain(hosts, hosts), start, start + min(wanted + COMPARED, len(hosts)))


def left_by(promises: Iterable[Promise], hosts: Hosts, shared_capacity: Amounts) -> tuple[Hosts, Amounts]:
    """What is left to promise to the first job of another queue."""
    hosts, shared = dict(hosts), dict(shared_capacity)
    for earlier in promises:
        for name in earlier.room:
            hosts.pop(name, None)
        charge(shared, earlier.shared_need, -1)
    return hosts, shared
