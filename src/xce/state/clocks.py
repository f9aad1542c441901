"""Putting a host's times on the log's clock. The host is believed about how long things took."""

from msgspec import structs

from xce.model.attempt import Finding, Run


def aligned(finding: Finding, run: Run | None, now: int) -> Finding:
    """Moves its times as little as will put them between the dispatch and now. A good clock's lie there already."""
    started, finished = finding.started_at, finding.finished_at
    first, last = finished if started is None else started, started if finished is None else finished
    if first is None or last is None:
        return finding
    shift = min(now - last, 0)
    if run is not None:  # this bound wins, if the log's own clock was set back
        shift = max(shift, run.dispatched_at - first)
    if not shift:
        return finding
    return structs.replace(
        finding,
        started_at=None if started is None else started + shift,
        finished_at=None if finished is None else finished + shift,
    )
