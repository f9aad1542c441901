"""A cluster run through time by the production planner, and random workloads for it."""

from dataclasses import dataclass, field

from xce.model.config import Config
from xce.model.host import Contact, Host, HostInfo
from xce.model.host_settings import configured_info
from xce.model.spec import JobSpec
from xce.scheduler.picker import Demand
from xce.scheduler.planner import Planner
from xce.scheduler.projection import Projection

GIB = 1 << 30
SECOND = 1000


def spec(slots=1, *, limit=None, user="ann", queue="normal", needs=None, **options):
    needs = dict(sorted({"slots": slots, **(needs or {})}.items()))
    return JobSpec("work", user, 1000, queue, needs, "command", "environment", time_limit=limit, **options)


def info(slots, mem=8 * GIB, gpus=()):
    return HostInfo({"slots": slots, "mem": mem}, "boot", "spool", gpus=dict(zip("0123", gpus, strict=False)))


@dataclass
class Work:
    spec: JobSpec
    runs: int
    submitted: int = 0
    starts: list = field(default_factory=list)
    allocation: object = None
    ended: int | None = None


def simulate(hosts, jobs, watch=None, until=None, **settings):
    """Fills in each job's starts and end. `watch` is given the projection and the time after each round."""
    config = Config(**settings)
    known = {
        name: Host(name, configured_info(config, name, its), (0, 0), Contact.READY, 0) for name, its in hosts.items()
    }
    planner = Planner(config, known, {}, {})
    projection = Projection(planner, config.shared_resources, lambda demand: jobs[demand.job - 1].runs)
    coming = sorted(range(len(jobs)), key=lambda number: jobs[number].submitted, reverse=True)
    now = 0
    while until is None or now <= until:
        for life in projection.advance(now):
            jobs[life.demand.job - 1].ended = None if life.requeued else now
        while coming and jobs[coming[-1]].submitted <= now:
            planner.picker.offer(Demand(coming[-1] + 1, jobs[coming.pop()].spec))
        for life in projection.round(now):
            jobs[life.demand.job - 1].starts.append(now)
            jobs[life.demand.job - 1].allocation = life.holder.allocation
        if watch:
            watch(projection, now)
        waits = planner.picker.shapes or projection.lives
        times = (
            projection.next_alarm,
            jobs[coming[-1]].submitted if coming else None,
            waits and planner.next_change(now),
        )
        if not (times := [at for at in times if at]):
            break
        now = min(times)
    return projection


def random_hosts(rng):
    gpus = (), (), ("t4", "t4"), ("t4", "a100")
    return {f"h{n}": info(rng.choice((2, 4, 8)), gpus=rng.choice(gpus)) for n in range(rng.randint(1, 4))}


def random_spec(rng, **options):
    needs = {"mem": rng.choice((1, 3, 6)) * GIB} if rng.random() < 0.4 else {}
    needs |= rng.choice(({}, {}, {}, {}, {"gpus": 1}, {"gpus": 2}, {"gpus": 1, "gpus:a100": 1}))
    drawn = {
        "limit": rng.choice((5, 10, 30, 60)) * SECOND,
        "user": rng.choice(("ann", "bo", "cy")),
        "project": rng.choice(("", "red", "blue")),
        "shared": rng.choice(({}, {}, {"vcs": 1}, {"vcs": 3})),
        "hosts": rng.choice((1, 1, 1, 1, 2)),
        "exclusive": rng.random() < 0.05,
    }
    return spec(rng.choice((1, 1, 2, 3, 4, 8)), needs=needs, **drawn | options)


def random_jobs(rng, queues=("normal",)):
    specs = [random_spec(rng, queue=rng.choice(queues)) for _ in range(40)]
    times = sorted(rng.randrange(100) * SECOND for _ in specs)
    return [Work(each, rng.randint(1, each.time_limit), at) for each, at in zip(specs, times, strict=True)]
