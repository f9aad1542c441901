"""The only way that state changes. It reads no clock, does no I/O, and raises nothing for a stale fact."""

from collections.abc import Callable
from typing import Any

from xce.model import facts
from xce.model.facts import Answer, Entry, Fact, Purged, Requested
from xce.model.units import parse_duration
from xce.state import (
    alarms,
    control,
    dispatch,
    findings,
    hosts,
    licences,
    lifecycle,
    members,
    preemption,
    queues,
    restoration,
    submission,
    tokens,
)
from xce.state.cluster import State
from xce.state.effects import Answered, Effects


def apply_entry(state: State, entry: Entry) -> Effects:
    if entry.position != state.position + 1:
        raise ValueError(f"entry {entry.position} cannot follow entry {state.position}")
    state.position, state.now = entry.position, entry.at
    return [effect for fact in entry.facts for effect in apply(state, fact)]


def apply(state: State, fact: Fact) -> Effects:
    out: Effects = []
    if isinstance(fact, Requested):
        if (answer := state.answers.get(fact.key)) is None:
            state.answers.add(fact.key, answer := _REQUESTS[type(fact)](state, fact, out))
        out.append(Answered(fact.key, answer))
    else:
        _EVENTS[type(fact)](state, fact, out)
    lifecycle.tell_dependants(state, out)
    return out


def _upgraded(state: State, fact: facts.Upgraded, out: Effects) -> None:
    state.version = max(state.version, fact.version)


def _purged(state: State, fact: Purged, out: Effects) -> None:
    for number in fact.jobs:
        # A job with a skipped id stays: another host may yet bring more of its elements.
        ended_at = None if number in state.skipped_jobs else state.ended_jobs.get(number)
        if ended_at is not None and (fact.ended_by is None or ended_at <= fact.ended_by):
            state.remove_job(number)
    state.answers.forget(fact.requests_before)
    if state.config.fair_share:
        half_life = parse_duration(state.config.fair_share.half_life)
        for key in [
            key for key, each in state.accounts.items() if not (each.rate or each.used_by(state.now, half_life))
        ]:
            del state.accounts[key]


_REQUESTS: dict[type, Callable[[State, Any, Effects], Answer]] = {
    facts.Submitted: submission.submitted,
    facts.Modified: submission.modified,
    facts.Controlled: control.controlled,
    facts.Configured: queues.configured,
    facts.QueueControlled: queues.controlled,
    facts.HostControlled: hosts.controlled,
    facts.Invited: members.invited,
    facts.Enrolled: members.enrolled,
    facts.Revoked: members.revoked,
    facts.TokenCreated: tokens.created,
    facts.TokenRevoked: tokens.revoked,
    facts.RestoreReleased: restoration.released,
}
_EVENTS: dict[type, Callable[[State, Any, Effects], None]] = {
    facts.Elected: hosts.elected,
    facts.Restored: restoration.restored,
    facts.Upgraded: _upgraded,
    facts.Purged: _purged,
    facts.Elapsed: alarms.elapsed,
    facts.Dispatch: dispatch.dispatch,
    facts.Preempt: preemption.preempt,
    facts.Resume: preemption.resume,
    facts.SchedulerChanged: dispatch.scheduler_changed,
    facts.Undelivered: dispatch.undelivered,
    facts.Reported: findings.reported,
    facts.HostJoined: hosts.joined,
    facts.RoundEnded: hosts.round_ended,
    facts.HostLeft: hosts.left,
    facts.HostSilent: hosts.silent,
    facts.HostLost: hosts.lost,
    facts.HostProbed: hosts.probed,
    facts.HostBusy: hosts.busy,
    facts.HostDiskFault: hosts.disk_fault,
    facts.ResourcesProbed: licences.probed,
}
