"""From Slurm's counts of nodes, tasks, CPUs, GPUs and memory to what XCE is asked for."""

from typing import Any, NamedTuple

from xce.compat.options import Given
from xce.compat.slurm import hostlists
from xce.compat.slurm.dialect import Rejected
from xce.compat.slurm.reading import number, value
from xce.compat.slurm.values import parse_gpus, parse_gres, parse_memory, parse_node_count
from xce.model import limits
from xce.model.errors import BadInput

MEMORY_OPTIONS = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
BAD_GRES = "Invalid generic resource (gres) specification"
UNAVAILABLE = "Requested node configuration is not available"


class Gpus(NamedTuple):
    resource: str = "gpus"
    total: int = 0
    per_node: int = 0
    per_task: int = 0


class Shape(NamedTuple):
    options: dict[str, Any]  # of the request
    nodes: int | None  # None leaves it to the scheduler
    tasks: int | None  # None unless they were asked for
    cpus_per_task: int


def ceiling(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def check_one_memory_option(given: Given) -> None:
    if sum(key in given for key in MEMORY_OPTIONS) > 1:
        raise Rejected("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.")


def read_gres(given: Given) -> dict[str, int]:
    return value(given, "--gres", parse_gres, BAD_GRES, 1) or {}


def read_gpus(given: Given) -> Gpus:
    total, per_node, per_task = (
        value(given, key, parse_gpus, BAD_GRES, 1) for key in ("--gpus", "--gpus-per-node", "--gpus-per-task")
    )
    in_gres = [(name, amount) for name, amount in read_gres(given).items() if name.partition(":")[0] == "gpus"]
    types = {asked[0] for asked in (total, per_node, per_task, *in_gres) if asked} - {"gpus"}
    if len(types) > 1 or len(in_gres) > 1:
        raise Rejected(BAD_GRES, "A job can ask for one type of GPU.")
    counts = (asked[1] if asked else 0 for asked in (total, per_node or next(iter(in_gres), None), per_task))
    return Gpus(min(types, default="gpus"), *counts)


def read_hosts(given: Given) -> tuple[list[str], list[str]]:
    """Those that are asked for, and those that are excluded."""
    wanted = value(given, "--nodelist", hostlists.read) or value(given, "--nodefile", hostlists.from_file)
    if not wanted and (use := given.last("--nodelist", "--nodefile")) and (use.key == "--nodefile" or "/" in use.value):
        raise BadInput(f"{use.place}{use.key}: {use.value} names no host.")  # or the job would run on any
    both = wanted or [], value(given, "--exclude", hostlists.read) or []
    if max(map(len, both)) > limits.HOSTS_PER_JOB:
        raise BadInput(f"A job may ask for, or exclude, up to {limits.HOSTS_PER_JOB:,} hosts by name.")
    return both


def no_more_nodes_than_tasks(given: Given, nodes: int, tasks: int) -> int:
    if nodes > tasks:
        given.warn(f"can't run {tasks} processes on {nodes} nodes, setting nnodes to {tasks}")
    return min(nodes, tasks)


def read_shape(given: Given) -> Shape:
    gpus, per_node = read_gpus(given), number(given, "--ntasks-per-node")
    wanted, excluded = read_hosts(given)
    nodes, tasks = _count_nodes_and_tasks(given, gpus, per_node, len(wanted))
    if wanted and nodes and nodes > len(wanted):
        raise BadInput(f"The job needs {nodes} nodes, and -w names {len(wanted)}. Name all of them, or none.")
    if per_gpu := number(given, "--ntasks-per-gpu"):
        gpus, tasks = _tasks_for_gpus(gpus, nodes, tasks, per_gpu)
    least_cpus, overcommit = number(given, "--mincpus") or 0, "--overcommit" in given
    cpus_per_task, cpus_per_gpu = number(given, "--cpus-per-task") or 1, number(given, "--cpus-per-gpu") or 0
    if cpus_per_gpu and "--cpus-per-task" in given:
        raise Rejected("--cpus-per-task and --cpus-per-gpu are mutually exclusive")
    if gpus.total and not (gpus.per_task or gpus.per_node or nodes) and tasks and gpus.total % tasks == 0:
        gpus = gpus._replace(per_task=gpus.total // tasks)
    by_the_node = (gpus.total or (gpus.per_node and cpus_per_gpu)) and not gpus.per_task
    if not nodes and ((tasks or 1) == 1 or by_the_node or overcommit or least_cpus > cpus_per_task):
        nodes = 1
    if nodes and gpus.total and not (gpus.per_task or gpus.per_node):
        if gpus.total % nodes:
            raise Rejected(BAD_GRES, f"{gpus.total} GPUs do not divide evenly among {nodes} nodes.")
        gpus = gpus._replace(per_node=gpus.total // nodes)
    if gpus.per_task:
        gpus, cpus_per_task = gpus._replace(per_node=0), cpus_per_gpu * gpus.per_task or cpus_per_task
    least_cpus = max(least_cpus, cpus_per_gpu * gpus.per_node)

    on_each = {name: n for name, n in read_gres(given).items() if name.partition(":")[0] != "gpus"}
    on_each[gpus.resource] = gpus.per_node
    for_a_task = {"slots": cpus_per_task, gpus.resource: gpus.per_task}
    options: dict[str, Any] = {"hosts": nodes} if nodes else {}
    if nodes and ((tasks or nodes) % nodes == 0 or overcommit or least_cpus > cpus_per_task):
        most = ceiling(tasks or nodes, nodes)
        on_each[gpus.resource] += gpus.per_task * most
        on_each["slots"] = max(cpus_per_task * (1 if overcommit else most), least_cpus)
        for_a_task = {}
    options |= _add_memory(given, gpus.resource, on_each, for_a_task)
    if for_a_task:
        options["tasks"] = {"count": tasks, "each": _positive(for_a_task)}
        if per_node and nodes == ceiling(tasks or 1, per_node):
            options["tasks"]["per_host"] = per_node
            del options["hosts"]
    options |= {"resources": _positive(on_each)} | _positive({"on_hosts": wanted, "not_on_hosts": excluded})
    return Shape(options, nodes, tasks, cpus_per_task)


def _count_nodes_and_tasks(given: Given, gpus: Gpus, per_node: int | None, named: int) -> tuple[int | None, int | None]:
    nodes, most = value(given, "--nodes", parse_node_count) or (named or None, None)
    tasks = number(given, "--ntasks")
    if not tasks and gpus.total and gpus.per_task:
        tasks = ceiling(gpus.total, gpus.per_task)
    if gpus.total and gpus.per_node:
        nodes = max(nodes or 1, ceiling(gpus.total, gpus.per_node))
    if per_node and not tasks:
        return nodes or 1, per_node * (nodes or 1)
    if per_node and tasks:
        nodes = max(nodes or 1, ceiling(tasks, per_node))
        if most and nodes > most:
            raise Rejected(UNAVAILABLE, f"{tasks} tasks at {per_node} a node need {nodes} nodes.")
    elif nodes == 1 and most and tasks and most >= tasks and not named:
        return None, tasks  # any number of nodes is within the range
    return no_more_nodes_than_tasks(given, nodes, tasks) if nodes and tasks else nodes, tasks


def _tasks_for_gpus(gpus: Gpus, nodes: int | None, tasks: int | None, per_gpu: int) -> tuple[Gpus, int]:
    if gpus.per_task:
        raise Rejected("--gpus-per-task is mutually exclusive with --ntasks-per-gpu")
    total = gpus.total or gpus.per_node * (nodes or 1)
    if tasks:
        return gpus if total else gpus._replace(total=ceiling(tasks, per_gpu)), tasks
    if not total:
        raise Rejected(BAD_GRES, "--ntasks-per-gpu needs a number of GPUs or of tasks.")
    return gpus._replace(total=total), total * per_gpu


def _add_memory(given: Given, gpus: str, on_each: dict[str, int], for_a_task: dict[str, int]) -> dict[str, Any]:
    """Returns any other options that it needs."""
    if (use := given.last(*MEMORY_OPTIONS)) is None:
        return {}
    if not (size := value(given, use.key, parse_memory)):
        return {"all_memory": True}
    if use.key == "--mem":
        on_each["mem"] = size
        return {}
    unit = "slots" if use.key == "--mem-per-cpu" else gpus
    if not (amounts := next((each for each in (for_a_task, on_each) if each.get(unit)), None)):
        raise Rejected(BAD_GRES, "--mem-per-gpu needs a number of GPUs.")
    amounts["mem"] = size * amounts[unit]
    return {}


def _positive(amounts: dict[str, Any]) -> dict[str, Any]:
    return {name: amount for name, amount in amounts.items() if amount}
