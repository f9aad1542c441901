"""The configuration, and what operators do to queues."""

from xce.model.errors import suggest
from xce.model.facts import Answer, Configured, QueueControlled
from xce.state import hosts
from xce.state.cluster import State
from xce.state.effects import ConfigChanged, Effects


def configured(state: State, fact: Configured, out: Effects) -> Answer:
    removed = state.config.queues.keys() - fact.config.queues.keys()
    for job in state.jobs.values() if removed else ():
        if job.unended and job.spec.queue in removed:
            refusal = (
                f"Queue '{job.spec.queue}' cannot be removed while it holds jobs, such as {job.id}. "
                "Move them with `xce modify`, or let them end."
            )
            return Answer(state.now, refusal=refusal)
    state.config = fact.config
    state.closed_queues -= removed
    state.paused_queues -= removed
    if not fact.config.host_probe:
        for host in state.hosts.values():
            hosts.set_health(host, {}, None, out)
    out.append(ConfigChanged())
    return Answer(state.now)


def controlled(state: State, fact: QueueControlled, out: Effects) -> Answer:
    if fact.queue not in state.config.queues:
        return Answer(state.now, refusal=no_such_queue(state, fact.queue))
    marked = state.closed_queues if fact.action in ("close", "open") else state.paused_queues
    if fact.action in ("close", "pause"):
        marked.add(fact.queue)
    else:
        marked.discard(fact.queue)
    return Answer(state.now)


def no_such_queue(state: State, name: str) -> str:
    return f"There is no queue '{name}'. {suggest(name, state.config.queues)}"


def entry_refusal(state: State, name: str) -> str | None:
    """Why no job may enter this queue now."""
    if name not in state.config.queues:
        return no_such_queue(state, name)
    if name in state.closed_queues:
        return f"Queue '{name}' is closed. Use another, or open it with `xce queue open {name}`."
    return None
