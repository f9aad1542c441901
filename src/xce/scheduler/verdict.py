"""The answer to `Why`, as `xce why` and the HTTP API give it."""

import base64
from typing import Any

from msgspec import msgpack

from xce.model.units import format_time
from xce.scheduler import decisions, wording
from xce.scheduler.explanation import Explanation, Reason

_KINDS: dict[type, str] = {
    decisions.Dependency: "dependency",
    decisions.NotBefore: "begin",
    decisions.ArrayCap: "array_cap",
    decisions.QueuePaused: "queue_paused",
    decisions.WindowClosed: "run_window",
    decisions.Backlog: "backlog",
    decisions.Restoring: "restore",
    decisions.SharedShort: "shared_resources",
    decisions.HostsShort: "host_resources",
    decisions.NoOpenHost: "hosts",
    decisions.FewHosts: "hosts",
    decisions.LimitReached: "limit",
    decisions.LimitAwaited: "limit",
    decisions.Reserved: "reservation",
    decisions.Promised: "earlier_job",
    decisions.Behind: "earlier_job",
    decisions.KeptForSuspended: "suspended_job",
    decisions.Preempting: "preemption",
}


def unpack(answer: dict[str, Any]) -> tuple[dict[str, int], Explanation | None, str | None]:
    """The elements by state, the scheduler's explanation, and why there is none."""
    counts, packed, problem = answer["counts"], answer["explanation"], answer["problem"]
    found = msgpack.decode(base64.b64decode(packed), type=Explanation) if packed else None
    if "PEND" in counts and not problem and not (found and found.reasons):
        problem = "nothing keeps it back, and it is about to start"
    return counts, found, problem


def lines(found: Explanation | None, problem: str | None) -> list[str]:
    return [*filter(None, [problem]), *(wording.lines(found) if found else ())]


def as_json(job: int, counts: dict[str, int], found: Explanation | None, problem: str | None) -> dict[str, Any]:
    obstacles = [_obstacle(found, reason) for reason in found.reasons] if found else []
    if problem:
        obstacles.append({"kind": "scheduler", "detail": problem, "shortages": [], "holders": []})
    remedy = found and found.remedy
    return {
        "id": job,
        "counts": counts,
        "obstacles": obstacles,
        "place": found and found.place,
        "estimated_start_at": format_time(found.starts) if found and found.starts is not None else None,
        "remedy": {"options": wording.options(found.spec, remedy.spec), "hosts": remedy.hosts}
        if found and remedy
        else None,
    }


def _obstacle(found: Explanation, reason: Reason) -> dict[str, Any]:
    shortages: tuple[decisions.Shortage, ...] = getattr(reason.obstacle, "shortages", ())
    return {
        "kind": _KINDS[type(reason.obstacle)],
        "detail": wording.reason(found, reason),
        "shortages": [
            {"resource": each.resource, "need": each.need, "free": max(each.total - each.used, 0), "total": each.total}
            for each in shortages
        ],
        "holders": [
            {"id": each.job, "user": each.user, "resource": each.resource, "amount": each.amount}
            for each in reason.holdings
            if each.job is not None
        ],
    }
