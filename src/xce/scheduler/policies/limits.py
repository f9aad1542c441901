"""Limits on what running jobs hold together. A suspended job counts in full, so that it can always resume."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from xce.model.config import Config
from xce.model.host_names import HostSet
from xce.model.host_settings import hosts_of
from xce.model.resources import JOBS, Allocation, Amounts, Share
from xce.model.spec import JobSpec
from xce.scheduler.decisions import LimitReached, shortages

Tally = tuple[str, str]  # a limit's name, and whose part of it


@dataclass(frozen=True, slots=True)
class Cap:
    """A limit, as it bears on one job."""

    tally: Tally
    most: Amounts
    hosts: HostSet | None
    per_host: bool

    @property
    def local(self) -> bool:
        """Whether it matters where the job goes."""
        return self.per_host or self.hosts is not None


def caps_on(config: Config, spec: JobSpec, groups: list[str]) -> tuple[Cap, ...]:
    caps = []
    for name, limit in sorted(config.limits.items()):
        own = {
            "user": [spec.user],
            "group": groups,
            "project": [spec.project] * bool(spec.project),
            "queue": [spec.queue],
        }
        chosen = {"user": limit.users, "group": limit.groups, "project": limit.projects, "queue": limit.queues}
        own = {kind: [each for each in own[kind] if each in chosen[kind] or not chosen[kind]] for kind in own}
        named = [own[kind] for kind in ("user", "group") if chosen[kind]]
        if (any(named) or not named) and all(own[kind] for kind in ("project", "queue") if chosen[kind]):
            own["user"] = [spec.user]
            parts = ([f"{kind} {each}" for each in own[kind]] for kind in own if kind in limit.per)
            hosts, per_host = hosts_of(config, limit), "host" in limit.per
            caps += [Cap((name, ", ".join(whose)), limit.most, hosts, per_host) for whose in product(*parts)]
    return tuple(caps)


def counted(caps: Iterable[Cap], allocation: Allocation) -> Iterator[tuple[Cap, Tally, Amounts]]:
    """What an attempt with this allocation adds to each tally."""
    for cap in caps:
        shares: Sequence[Share] = allocation.shares
        if cap.hosts is not None:
            shares = [share for share in shares if share.host in cap.hosts]
        if cap.per_host:
            name, whose = cap.tally
            for share in shares:
                tally = name, f"{whose}, host {share.host}".removeprefix(", ")
                yield cap, tally, _total(cap, [share], allocation.shared)
        elif shares:
            yield cap, cap.tally, _total(cap, shares, allocation.shared)


def _total(cap: Cap, shares: Sequence[Share], shared: Amounts) -> Amounts:
    total = {}
    for name in cap.most:
        amount = shared.get(name, int(name == JOBS))
        for share in shares:
            amount += share.amounts.get(name, 0)
        if amount:
            total[name] = amount
    return total


def breaches(caps: Iterable[Cap], allocation: Allocation, tallies: Mapping[Tally, Amounts]) -> Iterator[LimitReached]:
    for cap, tally, amounts in counted(caps, allocation):
        if short := shortages(amounts, cap.most, tallies.get(tally, {})):
            yield LimitReached(*tally, short)
