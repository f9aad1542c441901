"""The configuration, and what operators do to queues."""

from xce.model.config import Config
from xce.model.errors import suggest
from xce.model.facts import Answer, Configured, QueueControlled
from xce.state import hosts, licences
from xce.state.cluster import State
from xce.state.effects import ConfigChanged, Effects


def configured(state: State, fact: Configured, out: Effects) -> Answer:
    removed = state.config.queues.keys() - fact.config.queues.keys()
    for job in (job for name in sorted(removed) for job in state.jobs.glance(mentioning=[name])):
        if job.unended and job.spec.queue in removed:
            refusal = (
                f"Queue '{job.spec.queue}' cannot be removed while it holds jobs, such as {job.id}. "
                "Move them with `xce modify`, or let them end."
            )
            return Answer(state.now, refusal=refusal)
    _switch_to(state, fact.config)
    state.hosts_differ()
    licences.forget_unprobed(state)
    state.closed_queues -= removed
    state.paused_queues -= removed
    for host in state.hosts.values():
        hosts.describe(state, host, host.found or host.info)
        if not fact.config.host_probe:
            hosts.set_health(host, {}, None, out)
    out.append(ConfigChanged())
    return Answer(state.now)


def _switch_to(state: State, config: Config) -> None:
    """Use so far is counted by the old weights and half-life."""
    runs = state.runs.values() if config.fair_share != state.config.fair_share else ()
    for run in runs:
        state.account_for(run, -1)
    state.config = config
    for run in runs:
        state.account_for(run, 1)
    if not config.fair_share:
        state.accounts.clear()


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


def entry_refusal(state: State, name: str) -> tuple[str, str] | None:
    """Why no job may enter this queue now, in a sentence and in a word."""
    if name not in state.config.queues:
        return no_such_queue(state, name), "no_such_queue"
    if name in state.closed_queues:
        return f"Queue '{name}' is closed. Use another, or open it with `xce queue open {name}`.", "queue_closed"
    return None
