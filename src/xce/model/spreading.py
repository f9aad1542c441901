"""How many of a job's tasks a host can take, and over how many hosts they may go."""

from collections.abc import Mapping

from xce.model import limits
from xce.model.config import Queue
from xce.model.placing import Tasks
from xce.model.resources import fits
from xce.model.spec import JobSpec


def most_hosts(queue: Queue, tasks: Tasks) -> int:
    return 1 if tasks.layout == "one" else min(queue.maximums.hosts or limits.HOSTS_PER_JOB, limits.HOSTS_PER_JOB)


def room(queue: Queue, spec: JobSpec, capacity: Mapping[str, int], used: Mapping[str, int]) -> int:
    tasks, maximums = spec.tasks, queue.maximums.most
    if tasks is None:
        return 0
    most, bare = tasks.most, dict(spec.needs)
    for name, amount in tasks.each:
        bare[name] -= amount * tasks.per_host
        free = capacity.get(name, 0) - used.get(name, 0)
        most = min(most, (min(free, maximums.get(name, free)) - bare[name]) // amount)
    return max(most, 0) if fits(bare, capacity, used) else 0
