"""Hosts, queues, shared resources and fair shares."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from litestar import get

from xce import __version__
from xce.api import limits, shapes
from xce.api.call import Call, Cursor, Limit
from xce.model.job import JobState
from xce.model.policies import Branch, FairShare
from xce.model.resources import SLOTS
from xce.model.units import now_ms, parse_duration
from xce.scheduler.policies.fair_share import Path, branches, path_of
from xce.state import views
from xce.state.cluster import State
from xce.state.jobs import Jobs

WAITING, ON_HOSTS = (JobState.PEND, JobState.HELD), (JobState.RUN, JobState.SUSP, JobState.UNKNOWN)
HOLDERS_SHOWN = 100


@get("/status", summary="Sum up the cluster")
async def get_status(request: Call) -> shapes.Status:
    mirror = request.mirror
    async with mirror.reading() as state:
        jobs: dict[str, int] = dict.fromkeys(WAITING + ON_HOSTS, 0)
        for (_, name), elements in mirror.index.totals.items():
            if name in jobs:
                jobs[name] += elements
        return shapes.Status(
            primary=mirror.readings.primary,
            version=__version__,
            faults=list(mirror.readings.faults),
            jobs=jobs,
            slots=sum(host.info.capacity.get(SLOTS, 0) for host in state.hosts.values()),
            slots_used=sum(used.get(SLOTS, 0) for used in state.host_used.values()),
            hosts=len(state.hosts),
            hosts_open=sum(host.takes_jobs for host in state.hosts.values()),
        )


@get("/hosts", summary="List hosts, by name")
async def list_hosts(request: Call, limit: Limit = limits.PAGE, cursor: Cursor = None) -> shapes.Hosts:
    async with request.mirror.reading() as state:
        names = sorted(name for name in state.hosts if name >= (cursor or ""))
        found = views.hosts(state, now_ms(), names[:limit])
    rows = [{field: row[field] for field in shapes.Host.__annotations__} for row in found]
    return shapes.Hosts(cast("list[shapes.Host]", rows), names[limit] if len(names) > limit else None)


@get("/queues", summary="List queues")
async def list_queues(request: Call) -> shapes.Queues:
    async with request.mirror.reading() as state:
        totals, rows = request.mirror.index.totals, []
        for row in views.queues(replace(state, jobs=Jobs()), now_ms()):  # the index has the counts
            for field, states in ("pending", WAITING), ("running", ON_HOSTS):
                row[field] = sum(totals[row["name"], each] for each in states)
            rows.append({field: row[field] for field in shapes.Queue.__annotations__})
    return shapes.Queues(cast("list[shapes.Queue]", rows))


@get("/resources", summary="List shared resources, and the jobs that hold most of each")
async def list_resources(request: Call) -> shapes.Resources:
    async with request.mirror.reading() as state:
        held: defaultdict[str, Counter[tuple[int, str]]] = defaultdict(Counter)
        for run in state.runs.values():
            for name, amount in run.holdings.shared.items() if run.allocation.shared else ():
                held[name][run.attempt.job, run.spec.user if run.spec else ""] += amount
        rows = views.resources(state)
    for row in rows:
        row["holders"] = [shapes.Holder(*who, amount) for who, amount in held[row["name"]].most_common(HOLDERS_SHOWN)]
    return shapes.Resources(cast("list[shapes.Resource]", rows))


@get("/shares", summary="List the branches of fair share, depth first")
async def list_shares(request: Call) -> shapes.Shares:
    async with request.mirror.reading() as state:
        used = _use_by_branch(state, state.config.fair_share) if state.config.fair_share else {}
    shares_below, use_below = Counter[Path](), Counter[Path]()
    for path, use in used.items():
        shares_below[path[:-1]] += path[-1][2]
        use_below[path[:-1]] += use
    return shapes.Shares(
        [
            shapes.Share(
                [f"{kind}:{name}" for kind, name, _ in path],
                *path[-1],
                entitled=round(path[-1][2] / shares_below[path[:-1]], 4),
                used=round(use / (use_below[path[:-1]] or 1), 4),
            )
            for path, use in sorted(used.items())
        ]
    )


def _use_by_branch(state: State, tree: FairShare) -> dict[Path, int]:
    used, now, half_life = dict.fromkeys(_configured(tree, ()), 0), now_ms(), parse_duration(tree.half_life)
    for account in state.accounts.values():
        groups = state.config.groups_of(account.user, state.unix_groups.get(account.user, ()))
        for branch in branches(path_of(tree, account.user, account.project, groups)):
            used[branch] = used.get(branch, 0) + account.used_by(now, half_life)
    return used


def _configured(tree: FairShare | Branch, above: Path) -> Iterator[Path]:
    for kind, named in ("user", tree.users), ("project", tree.projects), ("group", tree.groups):
        for name, branch in named.items():
            yield (path := (*above, (kind, name, branch.shares)))
            yield from _configured(branch, path)


ROUTES = [get_status, list_hosts, list_queues, list_resources, list_shares]
