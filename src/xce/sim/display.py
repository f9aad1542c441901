"""A replay in words. They hold names that users chose, so whoever prints them must escape control characters."""

from collections.abc import Iterator, Sequence

from xce.model.attempt import Attempt
from xce.model.facts import Dispatch, Preempt
from xce.model.ranges import format_job
from xce.model.resources import Allocation, Amounts, format_amount
from xce.scheduler.decisions import Decision, Pend
from xce.scheduler.wording import clock, obstacle
from xce.sim.replay import Pair, Played, Sequel, Turn
from xce.state import effects
from xce.state.cluster import State

Table = Sequence[Sequence[str]]  # the first row has the headings
Line = str | Table

_OPENINGS = {
    "start": "the scheduler started",
    "resync": "the scheduler took a new snapshot from the controller",
    "gap": "the recording resumed",
}


def amounts(held: Amounts) -> str:
    return " ".join(format_amount(name, amount) for name, amount in held.items())


def allocation(given: Allocation) -> str:
    parts = [
        " ".join([share.host, amounts(share.amounts), *(f"{k}[{','.join(v)}]" for k, v in share.devices.items())])
        for share in given.shares
    ]
    return ", ".join([*parts, f"shared {amounts(given.shared)}"] if given.shared else parts)


def element(state: State, job: int, index: int | None) -> str:
    record = state.jobs.get(job)
    return format_job(job, (index or None) if record is None or record.spec.array is None else index)


def kind(decision: Decision) -> str:
    return type(decision).__name__.upper()


def job_of(decision: Decision) -> int:
    return decision.job if isinstance(decision, Pend) else decision.attempt.job


def subject(state: State, decision: Decision) -> str:
    if isinstance(decision, Pend):
        return str(decision.job)
    return element(state, decision.attempt.job, decision.attempt.index)


def _detail(decision: Decision) -> str:
    if isinstance(decision, Pend):
        return obstacle(decision.obstacle)
    held = f"attempt {decision.attempt.number} on {allocation(decision.allocation)}"
    return f"{held}: {decision.how}, for {_beneficiary(decision)}" if isinstance(decision, Preempt) else held


def _beneficiary(decision: Preempt) -> str:
    return "a closed run window" if decision.for_job is None else f"job {decision.for_job}"


def _mark(pair: Pair) -> str:
    if pair.late:
        return "  [recorded; confirmed already]"
    if not pair.differs:
        return ""
    if pair.fresh is None:
        marks = ["recorded only"]
    else:
        instead = f"{kind(pair.recorded).lower()}, {_detail(pair.recorded)}" if pair.recorded else "nothing"
        marks = ["withdrawn"] * (not isinstance(pair.fresh, Pend)) + [f"recorded: {instead}"]
    marks += ["kept aside until confirmed"] * isinstance(pair.recorded, Dispatch)
    return f"  [differs: {'; '.join(marks)}]"


def _sequel(sequel: Sequel) -> str:
    what = f"attempt {sequel.attempt.number} on {allocation(sequel.allocation)}"
    match sequel.turn:
        case Turn.CAPTURED:
            return f"runs as recorded: captured {what}"
        case Turn.REFUSED:
            return f"is pending again: the controller refused {what}, as {sequel.why}"
        case Turn.FORGOTTEN:
            return f"is pending again: {what} was still unanswered"


def decision_line(state: State, played: Played, pair: Pair, when: str | None = None) -> str:
    decision, when = pair.decision, when or _when(played)
    return f"[sim] {kind(decision)} {when} job {subject(state, decision)} {_detail(decision)}{_mark(pair)}"


def _when(played: Played) -> str:
    return f"round {played.round} {clock(played.at)}"


def decision_lines(state: State, played: Played) -> list[str]:
    """Every decision, after whatever undid or completed an earlier one."""
    notes = []
    if played.opening is not None and played.opening.cause in _OPENINGS:
        notes.append(_OPENINGS[played.opening.cause])
    notes += (f"job {_attempt(state, each.attempt)} {_sequel(each)}" for each in played.sequels)
    for effect in played.happened:
        if isinstance(effect, effects.JobEvent) and effect.event == "requeued":
            notes.append(f"job {element(state, effect.job, effect.index)} is pending again: {effect.detail}")
    if not notes and not played.pairs:
        return []
    when = _when(played)
    lines = [f"[sim] note {when} {note}" for note in notes]
    return lines + [decision_line(state, played, pair, when) for pair in played.pairs]


def event_lines(state: State, played: Played) -> Iterator[str]:
    for effect in played.happened:
        match effect:
            case effects.JobEvent(job, index, _, event, detail):
                verb = "confirmed" if event == "dispatched" else event
                yield f"  job {element(state, job, index)} {verb}: {detail}"
            case effects.HostChanged(host, what):
                yield f"  host {host}: {what}"
            case effects.ConfigChanged():
                yield "  the configuration changed"


def _attempt(state: State, attempt: Attempt) -> str:
    return element(state, attempt.job, attempt.index)


def mismatch_lines(state: State, played: Played, pair: Pair) -> list[str]:
    recorded, fresh = _facets(pair.recorded), _facets(pair.fresh)
    rows = [("", "recorded", "replayed")]
    for name in recorded | fresh:
        left, right = recorded.get(name, "-"), fresh.get(name, "-")
        rows.append((f"{' ' if left == right else '*'} {name}", left, right))
    return [
        f"[sim] MISMATCH {_when(played)} job {subject(state, pair.decision)}",
        *(f"  {row}" for row in aligned(rows)),
    ]


def _facets(decision: Decision | None) -> dict[str, str]:
    if decision is None:
        return {"decision": "none"}
    facets = {"decision": kind(decision)}
    if isinstance(decision, Pend):
        return facets | {"obstacle": obstacle(decision.obstacle), "revision": str(decision.revision)}
    attempt = decision.attempt
    facets["attempt"] = f"{attempt.number} of generation {attempt.generation}"
    facets["allocation"] = allocation(decision.allocation)
    if isinstance(decision, Dispatch):
        return facets | {
            "revision": str(decision.revision),
            "log position": str(decision.seen),
            "at": clock(decision.at),
        }
    facets["preemption"] = str(decision.number)
    return facets | {"how": decision.how, "for": _beneficiary(decision)} if isinstance(decision, Preempt) else facets


def aligned(rows: Table) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
