"""What `xce doctor` makes of the daemons' vitals. Whatever is not ok has a remedy."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct

from xce.model.limits import MIB
from xce.model.text import count
from xce.model.units import format_duration, format_size
from xce.protocol.daemons import Vitals
from xce.protocol.requests import Examination

CLOCK_TOLERANCE_MS = 2000
DISK_LOW, DISK_FULL = 1024 * MIB, 64 * MIB

Answered = list[tuple[str, Vitals]]


class Diagnosis(Struct, frozen=True):
    check: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    remedy: str | None = None


def of_cluster(found: Examination, hosts: list[dict[str, Any]], faults: list[str]) -> Iterator[Diagnosis]:
    answered = [(f"{each.role.capitalize()} {each.name}", each.vitals) for each in found.daemons if each.vitals]
    yield from _or_else(_reachability(found, hosts), "reachability", f"{count(len(answered), 'daemon')} answered.")
    remedy = "`xce status` shows it for as long as it lasts, and the daemon's log says more."
    yield from (Diagnosis("faults", "fail", fault, remedy) for fault in faults)
    yield from _or_else(
        _clocks(found), "clocks", f"All are within {format_duration(CLOCK_TOLERANCE_MS)} of the primary's."
    )
    lives = ((who, vitals.certificate_expires - vitals.clock) for who, vitals in answered)
    overdue = (each for who, left in lives for each in certificate(who, left, found.certificate_lifetime))
    yield from _or_else(overdue, "certificates", "None is overdue for renewal.")
    login_hosts = {f"Worker {host['name']}" for host in hosts if not host["slots"]}
    uncontained = _cgroups([(who, vitals) for who, vitals in answered if who not in login_hosts])
    yield from _or_else(uncontained, "cgroups", "Every worker contains its jobs in cgroups.")
    low = (each for who, vitals in answered for each in disk(who, vitals.disk_free))
    yield from _or_else(low, "disk", f"Every daemon has over {format_size(DISK_LOW)} free in its XCE_HOME.")
    yield _versions(answered, found.version)


def _or_else(problems: Iterable[Diagnosis], check: str, all_is_well: str) -> list[Diagnosis]:
    return list(problems) or [Diagnosis(check, "ok", all_is_well)]


def _reachability(found: Examination, hosts: list[dict[str, Any]]) -> Iterator[Diagnosis]:
    yield from (unreachable(each.role, each.name, each.problem) for each in found.daemons if each.problem)
    for host in hosts:
        if away := {"DISCONNECTED", "UNAVAIL"}.intersection(host["status"]):
            remedy = f"Start its worker, or if it is gone for good, run `xce host forget {host['name']}`."
            yield Diagnosis("reachability", "fail", f"Host {host['name']} is {away.pop()}.", remedy)
    if not hosts:
        yield Diagnosis(
            "reachability", "warn", "No worker has joined, so no job starts.", "Start one with `xce worker`."
        )


def unreachable(role: str, name: str, problem: str) -> Diagnosis:
    remedy = f"Check that `xce {role}` runs there and is not frozen, and that no firewall is in the way."
    return Diagnosis("reachability", "fail", f"{role.capitalize()} {name} does not answer: {problem}.", remedy)


def _clocks(found: Examination) -> Iterator[Diagnosis]:
    for each in found.daemons:
        if abs(each.clock_offset) > CLOCK_TOLERANCE_MS:
            way = "ahead of" if each.clock_offset > 0 else "behind"
            off = f"{format_duration(round(abs(each.clock_offset), -3))} {way}"
            detail = f"The clock of {each.role} {each.name} is {off} the primary's, so the times of jobs disagree."
            yield Diagnosis("clocks", "warn", detail, "Run chrony or systemd-timesyncd on both machines.")


def certificate(who: str, left: int, lifetime: int) -> Iterator[Diagnosis]:
    who = who[0].lower() + who[1:]
    if left <= 0:
        remedy = "Check this machine's clock. Then get a token with `xce host invite`, and give it to --join."
        yield Diagnosis("certificates", "fail", f"The certificate of {who} has expired.", remedy)
    elif left < lifetime // 4:
        detail = f"The certificate of {who} expires in {format_duration(round(left, -3))}."
        yield Diagnosis("certificates", "warn", detail, "It renews itself; if it does not, its log says why.")


def disk(who: str, free: int) -> Iterator[Diagnosis]:
    if free < DISK_LOW:
        remedy = "Free some space. On a full disk, a controller acknowledges nothing and a worker starts nothing."
        detail = f"{who} has {format_size(free)} free in its XCE_HOME."
        yield Diagnosis("disk", "fail" if free < DISK_FULL else "warn", detail, remedy)


def _cgroups(answered: Answered) -> Iterator[Diagnosis]:
    for who, vitals in answered:
        if (has := vitals.containment) and not (has.tracking and has.memory and has.cpu):
            lacks = {
                "tracks jobs by their process tree": has.tracking,
                "enforces --mem by sampling": has.memory,
                "does not enforce --cpus": has.cpu,
            }
            detail = f"{who} {', '.join(text for text, enforced in lacks.items() if not enforced)}."
            remedy = "For cgroups, run it under systemd with Delegate=yes, and without XCE_NO_CGROUPS."
            yield Diagnosis("cgroups", "warn", detail, remedy)


def _versions(answered: Answered, in_use: int) -> Diagnosis:
    builds = {(vitals.facts, vitals.release) for _, vitals in answered}
    if len(builds) > 1:
        first = {(vitals.facts, vitals.release): who for who, vitals in reversed(answered)}
        listed = "; ".join(
            f"{who} runs {release}, with facts {facts}" for (facts, release), who in sorted(first.items())
        )
        return Diagnosis("versions", "warn", f"They differ: {listed}.", "Upgrade the older daemons, one at a time.")
    facts, release = builds.pop() if builds else (in_use, "an unknown release")
    if in_use < facts:
        detail = f"All run {release}, but the log still has the facts of version {in_use}."
        return Diagnosis("versions", "warn", detail, "It moves on by itself once every controller answers.")
    return Diagnosis("versions", "ok", f"All run {release}, with the facts of version {in_use}.")
