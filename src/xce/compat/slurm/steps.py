"""Where a step's tasks go among a job's hosts, and what each is told about it."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain, zip_longest
from typing import NamedTuple

from xce.compat.slurm import hostlists
from xce.model.templates import format_counts


class Room(NamedTuple):
    """What a job has on one host, or a step takes there."""

    cpus: int
    gpus: list[str]


class Step(NamedTuple):
    tasks: int
    nodes: int
    candidates: list[str]
    required: list[str]
    cpus_per_task: int = 1
    per_node: int | None = None  # the most tasks
    gpus_per_task: int = 0
    gpus_per_node: int = 0
    overcommit: bool = False

    def capacity(self, room: Room) -> int:
        if len(room.gpus) < self.gpus_per_node:
            return 0
        bounds = [self.per_node or self.tasks, self.tasks if self.overcommit else room.cpus // self.cpus_per_task]
        return min(*bounds, len(room.gpus) // self.gpus_per_task if self.gpus_per_task else self.tasks)

    def spread(self, rooms: Mapping[str, Room]) -> dict[str, int] | None:
        """The tasks on each host, as evenly as there is room for. None if they do not fit."""
        capacity = {host: self.capacity(rooms[host]) for host in self.candidates}
        others = [host for host in self.candidates if capacity[host] and host not in self.required]
        for order in (others, sorted(others, key=lambda host: -capacity[host])):
            chosen = set([*self.required, *order][: self.nodes])
            counts = {host: 0 for host in self.candidates if host in chosen and capacity[host]}
            if len(counts) == self.nodes and sum(map(capacity.__getitem__, counts)) >= self.tasks:
                left = self.tasks
                while left:
                    for host in [host for host in counts if counts[host] < capacity[host]][:left]:
                        counts[host] += 1
                        left -= 1
                return counts
        return None

    def takes(self, counts: Mapping[str, int], rooms: Mapping[str, Room]) -> dict[str, Room]:
        return {
            host: Room(
                min(count * self.cpus_per_task, rooms[host].cpus),
                rooms[host].gpus[: count * self.gpus_per_task or self.gpus_per_node],
            )
            for host, count in counts.items()
        }


def ranked(counts: Mapping[str, int], *, cyclic: bool) -> list[str]:
    """The host of each task."""
    blocks = [[host] * count for host, count in counts.items()]
    return [host for host in chain(*(zip_longest(*blocks) if cyclic else blocks)) if host]


def task_variables(hosts: list[str], number: int) -> list[dict[str, str]]:
    """For each task of the step with that number."""
    counts = Counter(hosts)
    ranks: dict[str, list[int]] = {host: [] for host in counts}
    for rank, host in enumerate(hosts):
        ranks[host].append(rank)
    shared = {
        **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), str(number)),
        **dict.fromkeys(("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS"), str(len(hosts))),
        **dict.fromkeys(("SLURM_STEP_NUM_NODES", "SLURM_NNODES"), str(len(counts))),
        **dict.fromkeys(("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"), format_counts(list(counts.values()))),
        "SLURM_STEP_NODELIST": hostlists.compress(counts),
    }
    variables: dict[int, dict[str, str]] = {}
    for node, (host, here) in enumerate(ranks.items()):
        of_host = {"SLURM_NODEID": str(node), "SLURMD_NODENAME": host, "SLURM_GTIDS": ",".join(map(str, here))}
        for place, rank in enumerate(here):
            variables[rank] = shared | of_host | {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(place)}
    return [variables[rank] for rank in range(len(hosts))]
