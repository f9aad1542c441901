"""Checking what a job asks of hosts and of shared resources: amounts, tasks, alternatives and candidate hosts."""

from collections.abc import Iterator, Mapping

from msgspec import UNSET, structs

from xce.model import limits
from xce.model.errors import BadInput, suggest
from xce.model.host_names import MOST_NAMES, expand
from xce.model.placing import ANYWHERE, Alternative, Placing, Tasks
from xce.model.resources import BUILT_IN, GPUS, SLOTS, Amounts, is_gpu
from xce.model.spec import JobSpec
from xce.protocol.requests import Options, TaskRequest
from xce.state.cluster import State


def with_amounts(state: State, spec: JobSpec, options: Options) -> JobSpec:
    """A job that has tasks keeps them, unless it is given other tasks or a number of slots."""
    tasks, wanted = spec.tasks, options.tasks
    if wanted is UNSET and tasks and SLOTS in options.resources:
        wanted = None
    if wanted and SLOTS in options.resources:
        raise BadInput("Give either the CPUs on each host or a total, and not both.")
    if tasks:
        bare = spec.with_tasks(0)
        spec = structs.replace(bare, needs=bare.needs | {SLOTS: 1}, placing=_but(spec.placing, tasks=None))
        if wanted is not UNSET and options.hosts is UNSET:
            spec = structs.replace(spec, hosts=1)
    if options.resources:
        needs, shared = _merged(state, spec.needs, spec.shared, options.resources)
        if SLOTS not in needs:
            raise BadInput("A job needs at least one CPU.")
        spec = structs.replace(spec, needs=needs, shared=shared)
    if wanted:
        spec = _with_tasks(state, spec, wanted, pinned=options.hosts is not UNSET)
    elif tasks and wanted is UNSET:
        same = TaskRequest(
            tasks.count, tasks.most, tasks.per_host if tasks.layout == "tiled" else None, dict(tasks.each)
        )
        spec = _with_tasks(state, spec, same, pinned=options.hosts is not UNSET or tasks.layout != "free")

    changes: dict[str, object] = {}
    for name in ("on_hosts", "not_on_hosts"):
        if (patterns := getattr(options, name)) is not UNSET:
            changes[name] = tuple(_host_patterns(state, patterns))
    if options.alternatives is not UNSET:
        changes["alternatives"] = tuple(_alternative(state, each) for each in options.alternatives)
    if changes:
        spec = structs.replace(spec, placing=_but(spec.placing, **changes))
    if spec.placing and spec.tasks and any(each.needs for each in spec.placing.alternatives):
        raise BadInput("A job with a total of CPUs may have alternatives only among shared resources.")
    return spec


def _but(placing: Placing | None, **changes: object) -> Placing | None:
    changed = structs.replace(placing or ANYWHERE, **changes)
    return None if changed == ANYWHERE else changed


def _merged(state: State, needs: Amounts, shared: Amounts, wanted: Mapping[str, int]) -> tuple[Amounts, Amounts]:
    needs, shared = dict(needs), dict(shared)
    if gpus := {name: amount for name, amount in wanted.items() if is_gpu(name)}:
        if len(gpus.keys() - {GPUS}) > 1 or len(set(gpus.values())) > 1:
            raise BadInput("A job may ask for GPUs of only one type.")
        needs = {name: amount for name, amount in needs.items() if not is_gpu(name)} | {GPUS: max(gpus.values())}
    for name, amount in wanted.items():
        if not amount and name in needs | shared:  # even if there is no such resource any more
            (shared if name in shared else needs)[name] = 0
            continue
        is_shared = name in state.config.shared_resources
        if not (is_shared or name in BUILT_IN or name in _resources_of_hosts(state)):
            raise _unknown_resource(state, name)
        (shared if is_shared else needs)[name] = amount
    return _tidy(needs), _tidy(shared)


def _resources_of_hosts(state: State) -> set[str]:
    return state.about_hosts("resources", lambda: {name for it in state.hosts.values() for name in it.info.capacity})


def _tidy(amounts: Amounts) -> Amounts:
    return {name: amount for name, amount in sorted(amounts.items()) if amount}


def _unknown_resource(state: State, name: str) -> BadInput:
    known = {each for each in _resources_of_hosts(state) if is_gpu(each) == is_gpu(name)}
    if is_gpu(name):
        kind, kinds = name.partition(":")[2], {each.partition(":")[2] for each in known - {GPUS}}
        return BadInput(f"No host has a GPU of the type '{kind}'. {suggest(kind, kinds)}", "no_such_resource", name)
    known = known.union(state.config.shared_resources).difference(BUILT_IN)
    message = f"'{name}' is neither a shared resource nor one of any host. {suggest(name, known)}"
    return BadInput(message, "no_such_resource", name)


def _with_tasks(state: State, spec: JobSpec, wanted: TaskRequest, *, pinned: bool) -> JobSpec:
    """If it is `pinned`, the job has said on how many hosts."""
    count, most = wanted.count, wanted.most or wanted.count
    each, shared = _merged(state, {SLOTS: 1}, {}, wanted.each)
    if shared or SLOTS not in each or most < count:
        raise BadInput("A task needs a CPU, and nothing that is shared. The most tasks may not be below the least.")
    for name, amount in each.items():
        if amount * most + spec.needs.get(name, 0) > limits.AMOUNT:
            raise BadInput(f"Together the tasks ask for more {name} than can be counted.")
    if GPUS in each and GPUS in spec.needs:
        raise BadInput("Ask for GPUs either on each host or for each task, and not both.")
    hosts, per_host, tasks = 1, 1, Tasks(count, most, tuple(each.items()), "free", 0)
    if wanted.per_host:
        per_host = min(wanted.per_host, count)
        hosts, tasks = -(-count // per_host), structs.replace(tasks, layout="tiled", most=count)
    elif pinned and spec.hosts == 1 and most > count:
        tasks = structs.replace(tasks, layout="one")
    elif pinned:
        hosts, per_host, tasks = spec.hosts, -(-count // spec.hosts), structs.replace(tasks, layout="even", most=count)
    if hosts > min(count, limits.HOSTS_PER_JOB):
        raise BadInput(f"A job may have {limits.HOSTS_PER_JOB:,} hosts, and no more than it has tasks.")
    needs = {name: amount for name, amount in spec.needs.items() if name != SLOTS}
    return structs.replace(spec, needs=needs, hosts=hosts, placing=_but(spec.placing, tasks=tasks)).with_tasks(per_host)


def _alternative(state: State, wanted: Mapping[str, int]) -> Alternative:
    if any(name == SLOTS or is_gpu(name) for name in wanted):
        raise BadInput("Alternatives cannot differ in CPUs or GPUs.")
    needs, shared = _merged(state, {}, {}, wanted)
    return Alternative(tuple(needs.items()), tuple(shared.items()))


def check_durations(spec: JobSpec) -> None:
    asked = {name for each in spec.variants() for name in (*each.needs, *each.shared)}
    for name in spec.extras.durations:
        if name == SLOTS or is_gpu(name) or name not in asked:
            raise BadInput(
                f"'{name}' cannot have a duration: the job must ask for it, and keeps CPUs and GPUs to its end."
            )


def _host_patterns(state: State, patterns: tuple[str, ...]) -> Iterator[str]:
    """A group stands for the hosts that it now has."""
    groups, spelt = state.config.host_groups, 0
    for pattern in patterns:
        if pattern in groups and pattern not in state.hosts:
            yield from groups[pattern] or [pattern]
            continue
        names = list(expand(pattern))
        if (spelt := spelt + len(names)) > MOST_NAMES:
            raise BadInput(f"A job may name {MOST_NAMES:,} hosts.")
        if not {"*", "?"} & set(pattern) and state.hosts.keys().isdisjoint(names):
            known = [*state.hosts, *groups]
            raise BadInput(f"There is no host '{pattern}'. {suggest(pattern, known)}", "no_such_host", pattern)
        yield pattern
