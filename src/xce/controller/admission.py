"""What a queue and a project allow, and whether any host could run a job."""

from msgspec import structs

from xce.model import selection, spreading
from xce.model.config import Config, Queue
from xce.model.errors import BadInput, XceError, suggest
from xce.model.host_settings import hosts_of, suited_to
from xce.model.policies import Project
from xce.model.resources import BUILT_IN, GPUS, MEMORY, SLOTS, format_amount, is_gpu
from xce.model.spec import JobSpec
from xce.model.units import format_duration, format_size, parse_duration, parse_size
from xce.state.cluster import State

_OPTIONS = {SLOTS: "--cpus", MEMORY: "--mem", GPUS: "--gpus"}


def with_defaults(queue: Queue, spec: JobSpec) -> JobSpec:
    if spec.time_limit is None and (time := queue.defaults.time or queue.maximums.time):
        spec = structs.replace(spec, time_limit=parse_duration(time) or None)
    size = queue.maximums.mem if spec.extras.all_memory else queue.defaults.mem or queue.maximums.mem
    if MEMORY not in spec.needs and size and (memory := parse_size(size)):
        spec = structs.replace(spec, needs=dict(sorted((spec.needs | {MEMORY: memory}).items())))
    return spec


def within_memory_maximum(queue: Queue, spec: JobSpec) -> JobSpec:
    """A job that reserves memory without a limit still has the queue's."""
    most = queue.maximums.most.get(MEMORY)
    return spec.with_memory_limit(most) if most and spec.handling and spec.handling.memory_limit == 0 else spec


def with_rerun(queue: Queue, spec: JobSpec, asked: str | None) -> JobSpec:
    usual = asked is None if queue.defaults.rerun is None else queue.defaults.rerun
    wanted = asked == "yes" or (asked != "no" and usual)
    return spec if wanted == spec.rerun_lost else structs.replace(spec, rerun_lost=wanted)


def check_access(state: State, spec: JobSpec, unix_groups: tuple[str, ...]) -> None:
    config = state.config
    if spec.project and config.projects and spec.project not in config.projects:
        raise BadInput(
            f"There is no project '{spec.project}'. {suggest(spec.project, config.projects)}",
            "no_such_project",
            spec.project,
        )
    sections: dict[str, Queue | Project | None] = {
        f"Queue '{spec.queue}'": config.queues[spec.queue],
        f"Project '{spec.project}'": config.projects.get(spec.project),
    }
    for name, section in sections.items():
        if not section or not (section.users or section.groups) or spec.user in section.users:
            continue
        if set(section.groups).isdisjoint(config.groups_of(spec.user, unix_groups)):
            whose = ", ".join([*section.users, *(f"the group {group}" for group in section.groups)])
            raise XceError(f"{name} is not open to {spec.user}, but only to {whose}.", "not_allowed", name)


def check_maximums(queue: Queue, spec: JobSpec) -> None:
    def refuse(what: str, most: str) -> BadInput:
        message = f"Queue '{spec.queue}' allows at most {most}. Ask for less, or give another --queue."
        return BadInput(message, "over_maximum", what)

    maximums = queue.maximums
    if spec.tasks and spec.tasks.is_flexible:  # as thinly as it may be spread
        spec = spec.with_tasks(-(-spec.tasks.count // spreading.most_hosts(queue, spec.tasks)))
    if maximums.time and (spec.time_limit is None or spec.time_limit > parse_duration(maximums.time)):
        raise refuse("time", f"--time {format_duration(parse_duration(maximums.time))}")
    if maximums.hosts is not None and spec.hosts > maximums.hosts:
        raise refuse("hosts", f"--hosts {maximums.hosts}")
    if maximums.cpus is not None and spec.exclusive:
        raise refuse(SLOTS, f"--cpus {maximums.cpus}, and --exclusive takes all of a host's")
    for name, most in maximums.most.items():
        unlimited = name == MEMORY and not 0 < (spec.memory_limit or 0) <= most
        if unlimited or spec.needs.get(name, spec.shared.get(name, 0)) > most:
            amount = format_size(most) if name == MEMORY else most
            raise refuse(name, f"{_OPTIONS[name]} {amount}" if name in _OPTIONS else f"--resource {name}={most}")


def check_selection(state: State, text: str) -> None:
    def variables() -> set[str]:
        known = {*selection.BUILT_IN}
        known.update(name for each in state.config.hosts.values() for name in (*each.variables, *each.resources))
        known.update(name for host in state.hosts.values() for name in (*host.variables, *host.info.capacity))
        return {name for name in known if name == GPUS or not is_gpu(name)}

    try:
        selection.check_selection(text, state.about_hosts("variables", variables))
    except BadInput as error:
        raise BadInput(f"--select: {error}", "bad_select") from None


def misfit(state: State, spec: JobSpec) -> str | None:
    """A job that cannot start as things are is still queued: a larger host may yet join."""

    def work_out() -> str | None:
        misfits = [_misfit(state, variant) for variant in spec.variants()]
        return misfits[0] if all(misfits) else None

    asked = spec.queue, spec.hosts, spec.select, spec.exclusive, spec.placing, *spec.needs.items(), *spec.shared.items()
    return state.about_hosts(asked, work_out)


def _misfit(state: State, spec: JobSpec) -> str | None:
    config, of_queue = state.config, hosts_of(state.config, state.config.queues.get(spec.queue, Queue()))
    hosts = suited_to(config, spec, state.hosts.values())
    if state.hosts and (found := sum(1 for _ in zip(range(spec.hosts), hosts, strict=False))) < spec.hosts:
        wanted = " ".join(format_amount(name, amount) for name, amount in spec.needs.items())
        which = f" of queue '{spec.queue}'" * (of_queue is not None) + " that --select matches" * bool(spec.select)
        few = f"Only {found} of the hosts{which} {'have' if found > 1 else 'has'}" if found else f"No host{which} has"
        return f"{few} {wanted}, so the job waits until one joins. `xce hosts` shows what there is."
    if state.hosts and spec.tasks and spec.tasks.is_flexible:
        queue, hosts = config.queues.get(spec.queue, Queue()), suited_to(config, spec, state.hosts.values())
        rooms = sorted((spreading.room(queue, spec, host.info.capacity, {}) for host in hosts), reverse=True)
        if (room := sum(rooms[: spreading.most_hosts(queue, spec.tasks)])) < spec.tasks.count:
            return (
                f"Its hosts could take only {room} of the job's {spec.tasks.count} tasks, so it waits until more join."
            )
    for name, amount in spec.shared.items():
        if amount > (total := config.shared_resources.get(name, 0)):
            return f"The cluster has {name}={total}, so the job waits until that is raised to {amount}."
    return None


def unknown_resource(state: State, config: Config) -> str | None:
    """Only a warning, and only here: a worker that has yet to join may declare it."""
    known = {*BUILT_IN, *config.shared_resources}
    known.update(name for host in state.hosts.values() for name in host.info.capacity)
    known.update(name for settings in config.hosts.values() for name in settings.resources)
    named = {*config.releasable, *(config.fair_share.weights if config.fair_share else ())}
    named.update(name for limit in config.limits.values() for name in limit.resources)
    named.update(name for queue in config.queues.values() for name in queue.maximums.resources)
    if unknown := min(named - known, default=None):
        return f"There is no resource '{unknown}' yet, so the settings for it do nothing. {suggest(unknown, known)}"
    return None
