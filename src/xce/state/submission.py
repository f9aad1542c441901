"""New jobs, and changes to what a job asks for."""

from msgspec import structs

from xce.model.conditions import Condition, leaves, pairs
from xce.model.facts import Answer, Change, Modified, Result, Submitted
from xce.model.indices import IndexSet
from xce.model.job import Job, all_elements
from xce.model.resources import MEMORY
from xce.model.spec import JobSpec, Rare
from xce.state import lifecycle, queues
from xce.state.cluster import State
from xce.state.control import hosts_to_act
from xce.state.effects import Effects, GroupsChanged

_SPOKEN = {
    "needs": "resources",
    "shared": "resources",
    "after": "dependency",
    "items": "lines",
    "turn": "order",
    "placing": "resources",
}
_FREE_TO_CHANGE = {"time_limit", "labels"}  # even while it runs


def submitted(state: State, fact: Submitted, out: Effects) -> Answer:
    if barred := queues.entry_refusal(state, fact.spec.queue):
        return Answer(state.now, refusal=barred[0], cause=barred[1], queue=fact.spec.queue)
    if refusal := _vanished_parent(state, fact.waiting_on):
        return Answer(state.now, refusal=refusal)
    job = Job(state.next_job, fact.spec, state.now, state.generation)
    state.next_job += 1
    if fact.unix_groups is not None and fact.unix_groups != state.unix_groups.get(fact.spec.user, ()):
        state.unix_groups[fact.spec.user] = fact.unix_groups
        out.append(GroupsChanged(fact.spec.user))
    if fact.held:
        job.held = all_elements(job.spec)
    else:
        job.pending = all_elements(job.spec)
    state.add_job(job, fact.blobs)
    detail = f"by {fact.user} to queue {job.spec.queue}" + ", held" * fact.held + _filter_note(fact.filtered)
    lifecycle.note(state, job, None, "submitted", detail, out)
    result = Result(job.id, job.unended)
    lifecycle.wait_on(state, job, fact.waiting_on, out)
    lifecycle.settle(state, job, out)
    return Answer(state.now, (result,), queue=job.spec.queue, fingerprint=fact.fingerprint)


def modified(state: State, fact: Modified, out: Effects) -> Answer:
    # Held for the whole fact: one change may let go of a blob that the next one needs.
    wanted = [name for change in fact.changes for name in change.spec.hashes]
    state.use_blobs(wanted, fact.blobs)
    results = tuple(_modify(state, fact, change, out) for change in fact.changes)
    state.release_blobs(wanted)
    return Answer(state.now, results)


def _modify(state: State, fact: Modified, change: Change, out: Effects) -> Result:
    job = state.jobs.get(change.job)
    if job is None or not job.unended:
        return Result(change.job, problem="has already ended", cause="ended")
    old, new = job.spec, change.spec
    differences = [name for name in JobSpec.__struct_fields__ if getattr(old, name) != getattr(new, name)]
    if "rare" in differences:
        differences.remove("rare")
        differences += (
            name for name in Rare.__struct_fields__ if getattr(old.extras, name) != getattr(new.extras, name)
        )
    if objection := _objection(state, job, change, differences + ["hold"] * fact.hold):
        return Result(job.id, problem=objection[0], cause=objection[1])

    state.use_blobs(new.hashes, {})
    state.release_blobs(old.hashes)
    state.jobs.respecify(job, new)
    job.revision += 1
    if old.needs.get(MEMORY) != new.needs.get(MEMORY):
        job.memory.clear()
    if "array" in differences:
        job.pending, job.held = (IndexSet(), all_elements(new)) if job.held else (all_elements(new), IndexSet())
    if fact.hold:
        job.pending, job.held = IndexSet(), job.held | job.pending
    runs = [state.runs[attempt] for attempt in job.running.values()] if "time_limit" in differences else []
    for run in runs:
        limited = structs.replace(run.spec or new, time_limit=new.time_limit)
        run.spec = lifecycle.within_deadline(limited, run.dispatched_at + run.paused_by(state.now))
        lifecycle.steer(run, out)
    names = dict.fromkeys(_SPOKEN.get(name, name.replace("_", " ")) for name in differences + ["hold"] * fact.hold)
    what = ", ".join(names) or "nothing"
    lifecycle.note(state, job, None, "modified", f"by {fact.user}: {what}{_filter_note(change.filtered)}", out)
    result = hosts_to_act(state, job, job.unended, runs)
    if "after" in differences:
        lifecycle.wait_on(state, job, change.waiting_on, out)
    lifecycle.settle(state, job, out)
    return result


def _filter_note(changed: tuple[str, ...]) -> str:
    return f"; the submit filter changed {', '.join(changed)}" if changed else ""


def _objection(state: State, job: Job, change: Change, differences: list[str]) -> tuple[str, str] | None:
    if change.revision != job.revision:
        return "was modified meanwhile; try again", "other"
    if not (job.pending or job.held) and set(differences) - _FREE_TO_CHANGE:
        return "is running, so only its --time and its labels can change", "not_pending"
    if "queue" in differences and (barred := queues.entry_refusal(state, change.spec.queue)):
        return f"cannot move: {barred[0].removesuffix('.')}", barred[1]
    problem = _conflict(state, job, change, differences)
    return None if problem is None else (problem, "other")


def _conflict(state: State, job: Job, change: Change, differences: list[str]) -> str | None:
    if "array" in differences and "after" not in differences and pairs(job.spec.after):
        return "depends on another array element by element, so its elements cannot change"
    if {"array", "items"} & set(differences) and (job.dispatched or job.dropped or job.id in state.dependants):
        return "has begun or has dependants, so its elements cannot change"
    if "array" in differences and job.spec.attached:
        return "belongs to an `xce run`, so it cannot become an array"
    if "rerun" in differences and job.dispatched:
        return "has been dispatched before, so --no-rerun cannot be promised"
    if "after" in differences:
        if job.running:
            return "has running elements, so its dependency cannot change"
        if _vanished_parent(state, change.waiting_on):
            return "depends on a job that ended meanwhile; try again"
        if _reaches(state, change.waiting_on, job.id):
            return "would then wait for itself"
    return None


def _vanished_parent(state: State, condition: Condition | None) -> str | None:
    for leaf in leaves(condition):
        if leaf.job not in state.jobs:
            return f"Job {leaf.job} ended while this was being checked. Try again."
    return None


def _reaches(state: State, condition: Condition | None, job: int) -> bool:
    seen: set[int] = set()
    unvisited = [condition]
    while unvisited:
        for leaf in leaves(unvisited.pop()):
            if leaf.job not in seen:
                seen.add(leaf.job)
                unvisited.append(state.jobs[leaf.job].waiting_on)
    return job in seen
