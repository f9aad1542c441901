"""What `info` and `why` say of the cluster as a round left it."""

from collections import Counter
from collections.abc import Iterator

from xce.model.attempt import Attempt, Standing
from xce.model.errors import BadInput, suggest
from xce.model.indices import IndexSet
from xce.model.job import Job
from xce.model.ranges import format_job
from xce.model.resources import SLOTS
from xce.model.units import format_duration
from xce.scheduler import wording
from xce.scheduler.wording import quantity
from xce.sim import display
from xce.sim.display import Line
from xce.sim.replay import Played, Replay

Row = tuple[str, str, str, str]  # elements, state, allocation, remark

ELEMENTS_SHOWN = 10


def jobs(replay: Replay) -> list[Line]:
    rows = [("JOB", "STATE", "USER", "QUEUE", "NAME", "ALLOCATION")]
    for job in sorted(replay.state.jobs.values(), key=lambda job: job.id):
        spec = job.spec
        rows += (
            (name, state, spec.user, spec.queue, spec.name[:24], f"{held} {remark}".strip())
            for name, state, held, remark in _unended(replay, job)
        )
    return [rows] if len(rows) > 1 else ["No job is pending or running."]


def _unended(replay: Replay, job: Job, chosen: IndexSet | None = None) -> Iterator[Row]:
    scheduler, state = replay.scheduler, replay.state
    claimed = sorted(scheduler.pending.claimed.get(job.id, ()))
    for index in sorted({*job.running, *claimed}):
        if chosen is not None and index not in chosen:
            continue
        name = format_job(job.id, job.public_index(index))
        if index in job.running:
            run = state.runs[job.running[index]]
            yield name, state.state_of(run), _holding(replay, run.attempt), ""
            continue
        attempt = job.next_attempt(index, state.generation)
        if attempt not in scheduler.unconfirmed or index not in job.pending:
            continue  # it was held or cancelled meanwhile, and the refusal is on its way
        if attempt in replay.aside:
            yield name, "PEND", "", "(its recorded dispatch is kept aside)"
        else:
            yield name, "RUN", _holding(replay, attempt), "(unconfirmed)"
    for word, indices in (("PEND", job.pending - IndexSet.of(claimed)), ("HELD", job.held)):
        if left := indices if chosen is None else indices & chosen:
            yield _elements(job, left), word, "", f"({len(left)} elements)" * (len(left) > 1)


def _elements(job: Job, indices: IndexSet) -> str:
    return format_job(job.id, None if job.spec.array is None else str(indices))


def _holding(replay: Replay, attempt: Attempt) -> str:
    run = replay.state.runs.get(attempt)
    if run is None:
        return display.allocation(replay.scheduler.unconfirmed[attempt].allocation)
    held = replay.allocation_of(run)
    text = display.allocation(held) if held else f"{run.allocation.host} unavailable"
    used = {name: amount for name, amount in replay.scheduler.usage.get(attempt, {}).items() if amount}
    return f"{text}, measured {display.amounts(used)}" if used else text


def workers(replay: Replay, name: str | None = None) -> list[Line]:
    state, used, aside = replay.state, replay.in_use(), replay.held_back()
    if name is not None and name not in state.hosts:
        raise BadInput(f"There is no host '{name}' in this round. {suggest(name, state.hosts)}")
    if not state.hosts:
        return ["No host has joined."]
    running = Counter(share.host for charge in used.charges.values() for share in charge.shares)
    rows = [["HOST", "STATUS", "RUNNING", "IN USE", "HELD BACK"]]
    for each in sorted(state.hosts) if name is None else [name]:
        host, held = state.hosts[each], used.hosts.get(each, {})
        totals = " ".join(
            f"{resource}={quantity(resource, held.get(resource, 0))}/{quantity(resource, total)}"
            for resource, total in ({SLOTS: 0} | dict.fromkeys(held, 0) | host.info.capacity).items()
        )
        status = ",".join(host.flags) or "ok"
        rows.append([each, status, str(running[each]), totals, display.amounts(aside.hosts.get(each, {})) or "-"])
    lines: list[Line] = [rows if replay.aside else [row[:-1] for row in rows]]
    if name is not None:
        for attempt in sorted(attempt for attempt, charge in used.charges.items() if name in charge.hosts):
            run = state.runs.get(attempt)
            remark = " (unconfirmed)" if run is None else f" ({run.standing})" * (run.standing is not Standing.CURRENT)
            element = display.element(state, attempt.job, attempt.index)
            lines.append(f"  job {element}: {_holding(replay, attempt)}{remark}")
    return lines


def resources(replay: Replay) -> list[Line]:
    used, aside, totals = replay.in_use().shared, replay.held_back().shared, replay.config.shared_resources
    rows = [["RESOURCE", "TOTAL", "IN USE", "FREE", "HELD BACK"]]
    for name in sorted({*totals, *used, *aside}):
        total, taken, held = totals.get(name, 0), used.get(name, 0), aside.get(name, 0)
        rows.append([name, str(total), str(taken), str(max(total - taken - held, 0)), str(held)])
    if len(rows) == 1:
        return ["There are no shared resources. `info worker` shows those of the hosts."]
    return [rows if replay.aside else [row[:-1] for row in rows]]


def look_up(replay: Replay, number: int, chosen: IndexSet | None) -> Job | None:
    """None if the job is yet to come, or has left memory. An id that can name nothing is refused."""
    if number == 0:
        raise BadInput("There is no job 0: ids begin at 1. `info jobs` lists this round's.")
    job = replay.state.jobs.get(number)
    if job is not None and chosen is not None and not (job.spec.array and job.elements() & chosen):
        has = f"has the elements {job.elements()}" if job.spec.array else "is not an array"
        raise BadInput(f"There is no element {number}[{chosen}]: job {number} {has}.")
    return job


def is_over(replay: Replay, number: int, chosen: IndexSet | None) -> bool:
    job = look_up(replay, number, chosen)
    if job is None:
        return number < replay.state.next_job
    ended = job.done | job.failed | job.cancelled
    return not (job.unended if chosen is None else (job.elements() & chosen) - ended)


def why(replay: Replay, played: Played, number: int, chosen: IndexSet | None = None) -> list[str]:
    state = replay.state
    job = look_up(replay, number, chosen)
    if job is None:
        if number >= state.next_job:
            raise BadInput(
                f"There is no job {number} yet in round {played.round}. "
                f"Use `break job {number}` and `continue` to go to its submission."
            )
        raise BadInput(f"Job {number} is not in round {played.round}: it ended earlier. `goto` an earlier time.")

    spec = job.spec
    age = format_duration(max(played.at - job.submitted_at, 0))
    lines = [
        f"Job {number} ({spec.name}) of {spec.user}, in queue {spec.queue}, was submitted {age} before this round."
    ]
    rows = list(_unended(replay, job, chosen))
    resting = [row for row in rows if not row[2]]
    active = [row for row in rows if row[2]]
    lines += (f"{name} is {word} on {held} {remark}".rstrip() for name, word, held, remark in active[:ELEMENTS_SHOWN])
    if len(active) > ELEMENTS_SHOWN:
        lines.append(f"{len(active) - ELEMENTS_SHOWN} more are running.")
    lines += (f"{name} is {word} {remark}".rstrip() for name, word, _, remark in resting[-ELEMENTS_SHOWN:])
    waiting = job.pending - IndexSet.of(replay.scheduler.pending.claimed.get(number, ()))
    if waiting if chosen is None else waiting & chosen:
        lines += (f"  {line}" for line in _obstacles(replay, job, played.at))
    for word, indices in (("DONE", job.done), ("EXIT", job.failed | job.cancelled)):
        if ended := indices if chosen is None else indices & chosen:
            lines.append(f"{_elements(job, ended)} has ended {word}")
    differences = (pair for pair in played.pairs if pair.differs and display.job_of(pair.decision) == number)
    return lines + [display.decision_line(state, played, pair).removeprefix("[sim] ") for pair in differences]


def _obstacles(replay: Replay, job: Job, now: int) -> Iterator[str]:
    explanation = replay.explain(job.id, now)
    if not explanation.reasons:
        yield "fits in this replay, but the recorded scheduler did not dispatch it"
    yield from wording.lines(explanation)
