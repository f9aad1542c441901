"""Hosts coming, going and being controlled."""

from xce.model.attempt import Standing
from xce.model.errors import suggest
from xce.model.facts import (
    Answer,
    Elected,
    HostBusy,
    HostControlled,
    HostDiskFault,
    HostFact,
    HostJoined,
    HostLeft,
    HostLost,
    HostProbed,
    HostSilent,
    RoundEnded,
)
from xce.model.host import Contact, Host, HostInfo
from xce.model.host_settings import configured_info
from xce.state import licences, lifecycle, parts
from xce.state.cluster import State
from xce.state.effects import Admitted, Effects, HostChanged, HostDescribed

NOT_YET_PROBED = "its probe has yet to pass"


def elected(state: State, fact: Elected, out: Effects) -> None:
    if fact.term <= state.term:
        return
    state.term = fact.term
    state.elections += 1
    licences.outdate(state)
    for host in state.hosts.values():
        if host.connected:
            _set_contact(host, Contact.DISCONNECTED, out)


def joined(state: State, fact: HostJoined, out: Effects) -> None:
    host = state.hosts.get(fact.host)
    fresh = host is None or host.info.boot_id != fact.info.boot_id
    if host is None:
        host = Host(fact.host, fact.info, fact.session, Contact.DISCONNECTED, state.position)
        state.add_host(host)
    elif fact.session <= host.session:
        return
    host.session, host.joined_position = fact.session, state.position
    describe(state, host, fact.info)
    if fresh and state.config.host_probe:
        host.unhealthy = NOT_YET_PROBED  # or a broken host would be filled with jobs before its probe could speak
    needs_round = fact.has_news or bool(state.host_runs[host.name])
    _set_contact(host, Contact.RECONCILING if needs_round else Contact.READY, out)
    if not needs_round:
        state.awaited_hosts.discard(host.name)
    out.append(Admitted(host.name, fact.session, needs_round))


def describe(state: State, host: Host, found: HostInfo) -> None:
    before, host.info = host.info, configured_info(state.config, host.name, found)
    if host.info != before:
        state.hosts_differ()
    host.found = None if host.info == found else found


def round_ended(state: State, fact: RoundEnded, out: Effects) -> None:
    if (host := _host_of(state, fact)) is None:
        return
    if host.contact is Contact.RECONCILING:
        state.rejoin_rounds += 1
        _set_contact(host, Contact.READY, out)
    if fact.complete:
        state.awaited_hosts.discard(host.name)


def left(state: State, fact: HostLeft, out: Effects) -> None:
    if (host := _host_of(state, fact)) and host.connected:
        _set_contact(host, Contact.DISCONNECTED, out)


def silent(state: State, fact: HostSilent, out: Effects) -> None:
    if (host := _host_of(state, fact)) and host.contact is not Contact.UNAVAIL:
        _set_contact(host, Contact.UNAVAIL, out)
        for attempt, run in state.host_runs[host.name].items():
            if run.standing is Standing.CURRENT:
                lifecycle.note(
                    state, state.jobs[attempt.job], attempt.index, "unknown", f"{host.name} is unreachable", out
                )


def lost(state: State, fact: HostLost, out: Effects) -> None:
    host = _host_of(state, fact)
    if host is None or host.contact is not Contact.UNAVAIL:
        return
    why = f"{host.name} has been unreachable for {state.config.lost_after}"
    for run in [run for run in state.host_runs[host.name].values() if lifecycle.gives_up_on(state, run, host.name)]:
        if run.parts:
            parts.write_off(state, run, run.parts, [host.name], why, out)
        else:
            lifecycle.set_standing(state, run, Standing.GIVEN_UP, out)
            lifecycle.abandon(state, run, why, "", out, may_have_started=True)


def probed(state: State, fact: HostProbed, out: Effects) -> None:
    if (host := _host_of(state, fact)) and state.config.host_probe:
        state.hosts_differ()
        set_health(host, fact.variables, fact.problem, out)


def busy(state: State, fact: HostBusy, out: Effects) -> None:
    if (host := _host_of(state, fact)) and host.busy != fact.reason:
        host.busy = fact.reason
        out.append(HostChanged(host.name, f"busy: {fact.reason}" if fact.reason else "no longer busy"))


def disk_fault(state: State, fact: HostDiskFault, out: Effects) -> None:
    if (host := _host_of(state, fact)) and host.disk_fault != fact.problem:
        host.disk_fault = fact.problem
        out.append(HostChanged(host.name, f"closed: {fact.problem}" if fact.problem else "its disk works again"))


def disk_faults(state: State) -> list[str]:
    """One line at most, since a disk that hosts share fails them all."""
    ailing = [host for host in state.hosts.values() if host.disk_fault and host.connected]
    others = f" `xce hosts` shows {len(ailing) - 1:,} more." if ailing[1:] else ""
    return [f"Host {host.name} takes no jobs while it {host.disk_fault}.{others}" for host in ailing[:1]]


def set_health(host: Host, variables: dict[str, str], problem: str | None, out: Effects) -> None:
    if problem != host.unhealthy:
        out.append(HostChanged(host.name, "no longer closed by its probe" if problem is None else f"closed: {problem}"))
    if variables != host.variables:
        out.append(HostDescribed(host.name))
    host.variables, host.unhealthy = variables, problem


def controlled(state: State, fact: HostControlled, out: Effects) -> Answer:
    host = state.hosts.get(fact.host)
    if host is None:
        return Answer(state.now, refusal=no_such_host(state, fact.host))
    reason = f"by {fact.user}: {fact.reason}" if fact.reason else f"by {fact.user}"
    match fact.action:
        case "close":
            host.closed = reason
        case "open":
            host.closed, host.unhealthy, host.faults = None, None, 0
        case "lock":
            host.locked = reason
        case "unlock":
            host.locked = None
        case "forget" if host.connected:
            return Answer(state.now, refusal=f"Host {host.name} is connected. Stop its worker before you forget it.")
        case "forget":
            _forget(state, host, f"{host.name} was forgotten {reason}", out)
    out.append(HostChanged(host.name, f"{fact.action} {reason}"))
    return Answer(state.now)


def no_such_host(state: State, name: str) -> str:
    return f"There is no host '{name}'. {suggest(name, state.hosts)}"


def _forget(state: State, host: Host, why: str, out: Effects) -> None:
    for run in list(state.host_runs[host.name].values()):
        parts.vacate(state, run, host.name, out)
        if run.standing is not Standing.CURRENT:
            continue
        if run.parts:
            parts.lost(state, run, run.parts, why, "", out)
        else:
            lifecycle.abandon(state, run, why, "", out, may_have_started=True)
    state.remove_host(host.name)


def _host_of(state: State, fact: HostFact) -> Host | None:
    host = state.hosts.get(fact.host)
    return host if host is not None and host.session == fact.session else None


def _set_contact(host: Host, contact: Contact, out: Effects) -> None:
    host.contact = contact
    out.append(HostChanged(host.name, contact.value))
