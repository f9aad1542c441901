"""The workload of a real cluster, from its history or from a scheduler's recording."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import pairwise
from statistics import fmean

from msgspec import structs

from xce.model.attempt import Attempt
from xce.model.conditions import After, Paired, leaves, pairs
from xce.model.facts import Entry
from xce.model.host import Host
from xce.model.past import Site, Stint, Submission
from xce.model.resources import MEMORY, SLOTS
from xce.model.spec import JobSpec
from xce.scheduler.recording import Opening
from xce.sim.segments import Notice, Recording
from xce.sim.whatif.workload import Key, Rerun, Task, Workload
from xce.state import effects, snapshot, stints
from xce.state.apply import apply_entry
from xce.state.cluster import State


def assemble(
    name: str, site: Site, submissions: Iterable[Submission], history: Iterable[Stint], since: int, until: int
) -> Workload:
    """Of the jobs that came before `until`, all that was left to do at `since`."""
    jobs = {each.job: each for each in submissions if each.at < until}
    elements: dict[tuple[int, int], list[Stint]] = defaultdict(list)
    ends: dict[Key, int] = {}
    used = set()
    for stint in sorted(history, key=lambda stint: stint.attempt):
        job, index = stint.attempt.job, stint.attempt.index
        if job in jobs and stint.ended >= since:
            elements[job, index].append(stint)
            ends[job, index], ends[job, None] = stint.ended, max(ends.get((job, None), 0), stint.ended)
            used.update(stint.allocation.hosts)

    hosts = [host for host in site.hosts if host.name in used or (host.takes_jobs and host.info.capacity.get(SLOTS))]
    skipped = +Counter({"never ran": sum(each.unstarted for each in jobs.values() if each.at >= since)})
    workload, waits = Workload(name, structs.replace(site, hosts=hosts), [], skipped), []
    paired: dict[int, list[Paired]] = {}
    for (job, index), attempts in elements.items():
        if job not in paired:
            condition = jobs[job].spec.after
            paired[job] = pairs(condition)
            # Those that let it start are the ones that had really ended by then, whatever its condition was.
            shared = (leaf for leaf in leaves(condition) if not isinstance(leaf, Paired))
            parents = ((leaf.job, leaf.index if isinstance(leaf, After) else None) for leaf in shared)
            if awaited := {key for key in parents if key in ends and ends[key] <= attempts[0].ready}:
                workload.awaits[job, None] = awaited
        if partners := _partners(paired[job], attempts[0], ends):
            workload.awaits[job, index] = partners
        gated = bool(partners) or (job, None) in workload.awaits
        workload.tasks.append(task := _task(jobs[job], attempts, since, gated=gated))
        if not task.carried_over:
            free = max([since, *(ends[key] for key in partners)])
            waits.append(sum(each.began - max(each.ready, free) + each.paused for each in attempts))
    workload.real_mean_wait = fmean(waits) if waits else None
    if running := sum(attempts[-1].outcome == "running" for attempts in elements.values()):
        workload.notes.append(f"{running:,} of the jobs had not ended, and count with their run time so far.")
    if gone := used - {host.name for host in hosts}:
        workload.notes.append(f"{len(gone):,} of the hosts that ran these jobs have been forgotten, and are left out.")
    if probed := site.config.probed:
        workload.notes.append(f"Use of {', '.join(probed)} outside the cluster is not simulated.")
    return workload


def _partners(paired: list[Paired], first: Stint, ends: dict[Key, int]) -> set[Key]:
    """An array has only one time at which its dependency was met, so an element's `ready` may be before these ended."""
    index = first.attempt.index
    own = ((leaf.job, index + leaf.shift) for leaf in paired if index in leaf.awaiting)
    keys = (key if key in ends else (key[0], None) for key in own)
    return {key for key in keys if key in ends and ends[key] <= first.began}


def _task(job: Submission, attempts: list[Stint], since: int, *, gated: bool) -> Task:
    """An attempt that was preempted or lost is not part of the work: the what-if preempts for itself."""
    kept = [each for each in attempts[:-1] if each.outcome not in ("preempted", "lost")] + attempts[-1:]
    delays = {after.attempt: max(after.released - before.ended, 0) for before, after in pairwise(attempts)}
    reruns = tuple(Rerun(_spec(job.spec, each), each.ran, delays[each.attempt]) for each in kept[1:])
    first, carried_over = attempts[0], attempts[0].began < since
    # What was running comes a moment early, to get its place back before anything that waits.
    due = since - 1 if carried_over else max(first.released if gated else first.ready, since)
    index = None if job.spec.array is None else first.attempt.index
    run = min(kept[0].ran, kept[0].ended - since)
    return Task(job.job, job.job, index, _spec(job.spec, kept[0]), due, run, reruns, carried_over)


def _spec(spec: JobSpec, stint: Stint) -> JobSpec:
    memory = stint.allocation.shares[0].amounts.get(MEMORY)
    return structs.replace(spec, needs=spec.needs | {MEMORY: memory}) if spec.retry_mem and memory else spec


def from_recording(recording: Recording, since: int, until: int, progress: Callable[[int], None]) -> Workload:
    """`progress` is told the number of rounds read."""
    state, start, now, notes = State(), None, 0, []
    jobs: dict[int, Submission] = {}
    history: dict[Attempt, Stint] = {}
    hosts: dict[str, Host] = {}

    def meet(host: Host | None) -> None:
        if host and (host.takes_jobs or host.name not in hosts):
            hosts[host.name] = structs.replace(host)

    def take_stock() -> None:
        jobs.update((number, Submission.of(job)) for number, job in state.jobs.items())
        history.update((stint.attempt, stint) for stint in stints.so_far(state, state.runs, now, {}))

    for count, record in enumerate(recording.read()):
        if isinstance(record, Notice):
            notes.append(record.text)
        elif isinstance(record, Opening):
            take_stock()
            state = snapshot.restore(record.memory.mirror)
            start = min(record.at, start or record.at)
            for host in state.hosts.values():
                meet(host)
        else:
            now = record.at
            progress(count)
            entries = (event for event in record.events if isinstance(event, Entry))
            for effect in (effect for entry in entries for effect in apply_entry(state, entry)):
                match effect:
                    case effects.StintEnded(stint):
                        history[stint.attempt] = stint
                    case effects.JobEnded(job):
                        jobs[job.id] = Submission.of(job)
                    case effects.HostChanged(name) | effects.HostDescribed(name):
                        meet(state.hosts.get(name))
    if start is None:
        raise recording.empty()
    take_stock()
    site = Site(state.config, list(hosts.values()), state.unix_groups)
    workload = assemble(recording.name, site, jobs.values(), history.values(), max(since, start), until)
    workload.notes[:0] = notes
    return workload
