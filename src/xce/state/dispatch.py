"""Applying a scheduler's decision."""

from xce.model.attempt import Part, Parts, Run, Standing
from xce.model.facts import Dispatch, SchedulerChanged, Undelivered
from xce.model.resources import GPUS, Share, lacking
from xce.state import lifecycle, parts
from xce.state.cluster import State
from xce.state.effects import Declined, Dispatched, Effects


def dispatch(state: State, fact: Dispatch, out: Effects) -> None:
    attempt = fact.attempt
    if why := _job_objection(state, fact) or _placement_objection(state, fact):
        out.append(Declined(fact, why))
        return
    job = state.jobs[attempt.job]
    info = state.hosts[fact.allocation.host].info
    spec = job.spec_with(job.memory.get(attempt.index)).as_placed(fact.allocation, fact.allocation.host)
    spec = lifecycle.within_deadline(spec, state.now)
    run = Run(attempt, fact.allocation, spec, info.boot_id, info.spool_id, dispatched_at=state.now)
    if len(fact.allocation.shares) > 1:
        run.parts = Parts({host: Part(ready=host == fact.allocation.host) for host in fact.allocation.hosts})
    state.add_run(run)
    lifecycle.begin(job, run)
    out.append(Dispatched(run))
    hosts = ", ".join(fact.allocation.hosts)
    lifecycle.note(state, job, attempt.index, "dispatched", f"attempt {attempt.number} to {hosts}", out)


def _job_objection(state: State, fact: Dispatch) -> str | None:
    attempt = fact.attempt
    job = state.jobs.get(attempt.job)
    if job is None or attempt.index not in job.pending:
        return "the job is not pending"
    if attempt != job.next_attempt(attempt.index, state.generation):
        return "that is not the job's next attempt"
    if attempt in state.runs:
        return "a host claims to run that attempt already"
    if fact.revision != job.revision:
        return "the job was modified"
    if fact.seen < state.scheduler_since:
        return "another scheduler may have decided meanwhile"
    if job.waiting_on is not None and attempt.index not in job.ready:
        return "the job waits for another"
    if job.spec.queue in state.paused_queues:
        return "its queue is paused"
    if state.awaited_hosts:
        return "some hosts have not reported since the restore"
    if job.spec.max_running is not None and len(job.running) >= job.spec.max_running:
        return "its array is at its cap"
    return None


def _placement_objection(state: State, fact: Dispatch) -> str | None:
    names = fact.allocation.hosts
    if not names or len(set(names)) < len(names):
        return "the allocation must name each host once"
    for share in fact.allocation.shares:
        host = state.hosts.get(share.host)
        if host is None or not host.takes_jobs:
            return f"host {share.host} takes no jobs"
        if not host.info.serves(state.jobs[fact.attempt.job].spec.uid):
            return f"host {share.host} runs only its own user's jobs"
        if fact.seen < host.joined_position:
            return f"host {share.host} has joined again since the decision"
        if name := lacking(share.amounts, host.info.capacity, state.host_used[share.host]):
            return f"host {share.host} has too little {name} free"
        if share.devices and not _devices_are_free(state, share):
            return f"a GPU of host {share.host} is taken or gone"
    if name := lacking(fact.allocation.shared, state.shared_capacity, state.shared_used):
        return f"too little {name} is free"
    return None


def _devices_are_free(state: State, share: Share) -> bool:
    others = (each for run in state.host_runs[share.host].values() for each in run.holdings.shares)
    taken = {device for each in others if each.host == share.host for device in each.devices.get(GPUS, ())}
    return set(share.devices.get(GPUS, ())) <= state.hosts[share.host].info.gpus.keys() - taken


def scheduler_changed(state: State, fact: SchedulerChanged, out: Effects) -> None:
    state.scheduler_since = state.position


def undelivered(state: State, fact: Undelivered, out: Effects) -> None:
    if (run := state.runs.get(fact.attempt)) is None:
        return
    host = fact.host or run.allocation.host
    if fact.attempt not in state.host_runs.get(host, ()):
        return
    parts.vacate(state, run, host, out)
    if run.standing is not Standing.CURRENT:
        return
    why = f"the dispatch was not sent to {host}"
    if run.parts is None:
        lifecycle.abandon(state, run, why, "", out, may_have_started=False)
    else:
        run.parts.may_have_started = False  # it waits for every host
        parts.lost(state, run, run.parts, why, "", out)
