"""Where a job goes. And, by the same tests, why it goes nowhere."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from xce.model.resources import GPUS, SLOTS, Allocation, Amounts, Share, fits
from xce.model.spec import JobSpec
from xce.scheduler.decisions import (
    FewHosts,
    HostsShort,
    KeptForSuspended,
    Lack,
    NoOpenHost,
    Obstacle,
    Reserved,
    SharedShort,
    Shortage,
    Veto,
    distance,
    shortages,
)
from xce.scheduler.occupancy import Occupancy
from xce.scheduler.open_hosts import COMPARED, Hosts, OpenHosts
from xce.scheduler.policies import gpus, limits, reservations, resumption
from xce.scheduler.policies.backfill import Promise
from xce.scheduler.policies.placement import need_on
from xce.scheduler.terms import Terms

_NO_CLAIMS = resumption.Claims()


class Allocator:
    """Serves one round. `promises` are those made to jobs ahead of the one in question."""

    def __init__(self, hosts: OpenHosts, shared_capacity: Amounts, occupancy: Occupancy, now: int) -> None:
        self.hosts, self.shared_capacity, self.occupancy, self.now = hosts, shared_capacity, occupancy, now
        self.claims = _NO_CLAIMS
        self.thorough = False  # whether to look at every host for the nearest
        self._books = occupancy.books

    def most_now(self, resource: str, *, shared: bool) -> int:
        """No job that needs more than this can be placed."""
        if shared:
            return self.shared_capacity.get(resource, 0) - self._books.shared.get(resource, 0)
        return self.occupancy.free.most if resource == SLOTS else self.occupancy.free.most_of(resource)

    def most_ever(self, resource: str, *, shared: bool) -> int:
        return (self.shared_capacity if shared else self.hosts.largest).get(resource, 0)

    def ends(self, spec: JobSpec) -> int | None:
        return None if spec.time_limit is None else self.now + spec.time_limit

    def place(
        self, spec: JobSpec, terms: Terms, promises: Sequence[Promise], shuns: Sequence[str] = ()
    ) -> Allocation | None:
        if spec.shared and (
            not fits(spec.shared, self.shared_capacity, self._books.shared) or self.shared_veto(spec, terms, promises)
        ):
            return None
        allowed, vetoable = self.hosts.allowed(spec), promises or terms.kept_from or terms.caps or self.claims.by_place
        shares: list[Share] = []
        shunned: list[Share] = []
        for host in self.occupancy.free.hosts_with(spec):
            share = self.share(spec, host) if host in allowed else None
            if share and not (vetoable and self.veto(spec, terms, share, promises)):
                (shunned if host in shuns else shares).append(share)
                if len(shares) == spec.hosts:
                    break
        else:
            shares += shunned[: spec.hosts - len(shares)]
            if len(shares) < spec.hosts:
                return None
        allocation = Allocation(tuple(shares), spec.shared)
        return None if terms.caps and self.breach(terms, allocation) else allocation

    def share(self, spec: JobSpec, host: str) -> Share | None:
        capacity = self.hosts.capacity[host]
        need = need_on(spec, capacity)
        if not fits(need, capacity, self._books.hosts.get(host, {})):
            return None
        if GPUS in need:
            return gpus.assign(host, need, self.hosts.known[host].info.gpus, self.occupancy.devices.get(host, ()))
        return Share(host, need)

    def breach(self, terms: Terms, allocation: Allocation) -> Veto | None:
        return next(limits.breaches(terms.caps, allocation, self.occupancy.tallies), None)

    def veto(self, spec: JobSpec, terms: Terms, share: Share, promises: Sequence[Promise]) -> Veto | None:
        host, ends = share.host, self.ends(spec)
        if terms.kept_from and (reserved := reservations.on_host(terms.kept_from, host, self.now, ends)):
            return reserved
        if terms.caps and (breach := self.breach(terms, Allocation((share,), spec.shared))):
            return breach
        if self.claims.by_place:
            capacity, used = self.hosts.capacity[host], self._books.hosts.get(host, {})
            if kept := self.claims.refuse(terms.queue, host, share.amounts, capacity, used):
                return kept
        for promise in promises:
            if promised := promise.refuses(host, share.amounts, ends):
                return promised
        return None

    def shared_veto(self, spec: JobSpec, terms: Terms, promises: Sequence[Promise]) -> Veto | None:
        need, capacity, ends = spec.shared, self.shared_capacity, self.ends(spec)
        return (
            reservations.on_shared(terms.kept_from, need, capacity, self.occupancy.tallies, self.now, ends)
            or self.claims.refuse(terms.queue, None, need, capacity, self._books.shared)
            or next(filter(None, (promise.refuses(None, need, ends) for promise in promises)), None)
        )

    def prospects(self, spec: JobSpec, terms: Terms) -> Hosts | None:
        """The hosts that it lacks only room on. None if no room that comes free could let it start.

        A host where a suspended job resumes first is among them only if the others are too few.
        """
        hosts = self.hosts.large_enough(spec)
        if terms.kept_from or terms.caps or self.claims.by_place:
            if spec.shared and isinstance(self.shared_veto(spec, terms, ()), Reserved):
                return None
            vetoes = self._vetoes_on(hosts, spec, terms)
            clear = [host for host, veto in vetoes.items() if veto is None]
            if len(clear) < spec.hosts:
                clear = [host for host, veto in vetoes.items() if isinstance(veto, KeptForSuspended | None)]
            hosts = {host: hosts[host] for host in clear}
        enough = len(hosts) >= spec.hosts and (not spec.shared or fits(spec.shared, self.shared_capacity, {}))
        return hosts if enough else None

    def _vetoes_on(self, hosts: Hosts, spec: JobSpec, terms: Terms) -> dict[str, Veto | None]:
        return {host: self.veto(spec, terms, Share(host, need_on(spec, its)), ()) for host, its in hosts.items()}

    def obstacles(self, spec: JobSpec, terms: Terms, promises: Sequence[Promise]) -> Iterator[Obstacle]:
        """All that `place` would refuse the job for. What it lacks comes first, whatever was promised."""
        if short := shortages(spec.shared, self.shared_capacity, self._books.shared):
            yield SharedShort(short)
        on_hosts = list(self._obstacles_on_hosts(spec, terms, promises))
        yield from (each for each in on_hosts if not isinstance(each, Veto))
        if spec.shared and not short and (veto := self.shared_veto(spec, terms, promises)):
            yield veto
        yield from (each for each in on_hosts if isinstance(each, Veto))

    def _obstacles_on_hosts(self, spec: JobSpec, terms: Terms, promises: Sequence[Promise]) -> Iterator[Obstacle]:
        serving, allowed = self.hosts.serving(spec), self.hosts.allowed(spec)
        if not serving:
            yield NoOpenHost(len(self.hosts.known))
            return
        if len(allowed) < spec.hosts:
            yield FewHosts(spec.hosts, len(allowed), len(serving))
            return
        fitting: set[str] = set()
        good: list[Share] = []
        vetoes: list[Veto] = []
        for share in self._shares(spec, allowed):
            fitting.add(share.host)
            if veto := self.veto(spec, terms, share, promises):
                vetoes.append(veto)
                continue
            good.append(share)
            if len(good) == spec.hosts:
                if breach := self.breach(terms, Allocation(tuple(good), spec.shared)):
                    yield breach
                return
        if len(fitting) < spec.hosts:
            others = (host for host in self._candidates(spec, allowed) if host not in fitting)
            nearest = min(others, key=lambda host: distance(self._shortages(spec, host)))
            yield HostsShort(len(allowed), nearest, self._shortages(spec, nearest), spec.hosts, len(fitting))
            if terms.kept_from or terms.caps:  # room alone may not be enough
                local = replace(terms, caps=tuple(cap for cap in terms.caps if cap.local))
                lasting = self._vetoes_on(self.hosts.large_enough(spec), spec, local).values()
                barred = [veto for veto in lasting if veto and not isinstance(veto, KeptForSuspended)]
                vetoes += barred if len(lasting) - len(barred) < spec.hosts else ()
        yield from {type(veto): veto for veto in reversed(vetoes)}.values()

    def _shares(self, spec: JobSpec, allowed: Hosts) -> Iterator[Share]:
        return filter(
            None, (self.share(spec, host) for host in self.occupancy.free.hosts_with(spec) if host in allowed)
        )

    def _candidates(self, spec: JobSpec, allowed: Hosts) -> Iterable[str]:
        """Where to look for the host that a job is nearest to fitting on."""
        enough = COMPARED + spec.hosts
        if self.thorough or len(allowed) <= enough:
            return allowed
        emptiest = (host for host in self.occupancy.free.emptiest(COMPARED) if host in allowed)
        return chain(islice(self.hosts.large_enough(spec), COMPARED), emptiest, islice(allowed, spec.hosts))

    def stands(self, spec: JobSpec, said: Lack) -> bool:
        """Whether what was said of a job that cannot be placed is still so. Unlike `obstacles`, it ranks no hosts."""
        if isinstance(said, NoOpenHost):
            return not self.hosts.serving(spec)
        if isinstance(said, SharedShort):
            capacity, used = self.shared_capacity, self._books.shared
        else:
            allowed = self.hosts.allowed(spec)
            if said.nearest not in allowed or len([*islice(self._shares(spec, allowed), spec.hosts)]) == spec.hosts:
                return False
            capacity, used = allowed[said.nearest], self._books.hosts.get(said.nearest, {})
        return not any(fits({each.resource: each.need}, capacity, used) for each in said.shortages)

    def restate(self, spec: JobSpec, standing: Lack) -> Lack:
        """The same obstacle, in the numbers of this round."""
        if isinstance(standing, NoOpenHost):
            return NoOpenHost(len(self.hosts.known))
        if isinstance(standing, SharedShort):
            return SharedShort(shortages(spec.shared, self.shared_capacity, self._books.shared))
        short = self._shortages(spec, standing.nearest)
        return HostsShort(len(self.hosts.allowed(spec)), standing.nearest, short, spec.hosts, standing.fitting)

    def _shortages(self, spec: JobSpec, host: str) -> tuple[Shortage, ...]:
        capacity = self.hosts.capacity[host]
        return shortages(need_on(spec, capacity), capacity, self._books.hosts.get(host, {}))
