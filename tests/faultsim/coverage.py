"""What a soak must have seen at least once, or else it proves less than it seems to."""

from xce.model.attempt import Status
from xce.model.facts import Action

_DAEMONS = ("controller", "scheduler", "worker", "keeper")

EXPECTED = (
    *(f"fault: {daemon} killed" for daemon in _DAEMONS),
    *(f"fault: {daemon} crashes in mid-step" for daemon in _DAEMONS),
    *(f"fault: frozen {daemon}" for daemon in ("primary", *_DAEMONS[1:])),
    "fault: keeper and launchers killed",
    "fault: reboot",
    "fault: reboot that loses the spool",
    "fault: unsynced writes dropped",
    "fault: delay",
    "fault: link cut",
    "fault: one-way partition",
    "fault: full partition",
    "fault: commit with an unknown result",
    "fault: slow commits",
    "fault: skewed clock",
    "fault: launch fails through the host's fault",
    *(f"report entry: {status.name}" for status in Status),
    "report entry: extra",
    "report entry: adopted",
    "report entry: stale",
    *(f"request: {action}" for action in ("submit", "modify", *Action, "close", "lock", "forget")),
    "seen: GPU given out",
    "seen: busy host",
    "seen: cancelled as done",
    "seen: deadline passed",
    "seen: delay ran out",
    "seen: partner failed",
    "seen: report written",
    "seen: reservation ran out",
    "seen: second alternative",
    "seen: tasks spread unevenly",
    "seen: licences used outside",
    "seen: stale licences",
    "seen: more memory after a kill",
    "seen: requeued by its exit code",
    "seen: requeued for another job",
    "seen: resumed after a preemption",
    "seen: suspended by a run window",
    "seen: suspended for another job",
    "seen: command started on several hosts",
    "seen: several hosts stopped, for lost",
    "seen: several hosts stopped, for memory",
    "seen: append fenced",
    "seen: decision declined",
    "seen: purged",
    "seen: restart from a snapshot",
    "seen: retry of a committed request",
    "seen: round completed",
    "seen: round timed out",
    "seen: snapshot for a mirror",
    "seen: undelivered",
)


def missing(counts):
    return [name for name in EXPECTED if not counts[name]]
