"""sinfo."""

from collections.abc import Callable
from typing import NamedTuple

from xce.client.connection import Connection
from xce.client.jobs import Row
from xce.compat.options import BadUsage, Given, Table, refused, works
from xce.compat.slurm import columns, hostlists, listing, nodes
from xce.compat.slurm.columns import NULL, Column, Field
from xce.compat.slurm.dialect import CLUSTER, Rejected
from xce.compat.slurm.features import features_of
from xce.compat.slurm.nodes import Partition, megabytes
from xce.compat.slurm.reading import from_variables, listed
from xce.compat.slurm.times import format_limit
from xce.home import Home

SINFO = Table(
    "[OPTIONS]",
    "List queues and their hosts. Hosts that are alike in the chosen columns share a line.",
    works("-p --partition", "QUEUES", "these queues"),
    works("-n --nodes", "HOSTS", "these hosts"),
    works("-t --state --states", "STATES", "hosts that are idle, mix, alloc, drain or down"),
    works("-r --responding", "", "hosts that are in contact"),
    works("-d --dead", "", "hosts that are not"),
    works("-N --Node", "", "a line for each host and queue"),
    works("-e --exact", "", "hosts share a line only if their CPUs and memory agree"),
    works("-s --summarize", "", "a line for each queue"),
    works("-R --list-reasons", "", "why hosts take no jobs"),
    works("--noconvert", "", "memory is in megabytes anyway"),
    *listing.OPTIONS,
    refused("-T --reservation", "", "use `scontrol show reservation`"),
)
_VARIABLES = {"SINFO_FORMAT": "--format", "SINFO_PARTITION": "--partition", "SINFO_SORT": "--sort"}
_NEVER = ("comp", "completing", "maint", "reserved", "resv", "fail", "future", "planned", "unknown", "power_down")
_CHOICES = {name: {long} for long, short in nodes.STATES.items() for name in (long, short)}
_CHOICES |= {"drain": {"drained", "draining"}, "alloc": {"allocated", "mixed"}} | {name: set() for name in _NEVER}


class Line(NamedTuple):
    partition: Partition
    hosts: list[Row]


def _shared(text: Callable[[Row], object], none: str = "n/a") -> Callable[[Line], object]:
    return lambda line: text(line.hosts[0]) if line.hosts else none


def _least(amount: Callable[[Row], int]) -> Callable[[Line], object]:
    def text(line: Line) -> str:
        amounts = set(map(amount, line.hosts))
        return f"{min(amounts, default=0)}{'+' * (len(amounts) > 1)}"

    return text


def _cpus_by_state(line: Line) -> str:
    total, used = (sum(host[name] for host in line.hosts) for name in ("slots", "slots_used"))
    usable = (host for host in line.hosts if nodes.state_of(host) in ("idle", "mixed"))
    idle = sum(host["slots"] - host["slots_used"] for host in usable)
    return f"{used}/{idle}/{max(total - used - idle, 0)}/{total}"


def _nodes_by_state(line: Line) -> tuple[int, int, int, int]:
    states = list(map(nodes.state_of, line.hosts))
    busy, idle = sum(state in ("mixed", "allocated", "draining") for state in states), states.count("idle")
    return busy, idle, len(states) - busy - idle, len(states)


def _state(host: Row, *, short: bool) -> str:
    state = nodes.state_of(host)
    return (nodes.STATES[state] if short else state) + "*" * (not nodes.responds(host))


# Hosts that differ in one of these get lines of their own.
_DIVIDING: dict[str, Field[Line]] = columns.by_spelling(
    ("P Partition", "PARTITION", lambda line: line.partition.name + "*" * line.partition.default),
    ("R PartitionName", "PARTITION", lambda line: line.partition.name),
    ("a Available", "AVAIL", lambda line: line.partition.state),
    ("l Time", "TIMELIMIT", lambda line: format_limit(line.partition.most_time, none="infinite")),
    ("L DefaultTime", "DEFAULTTIME", lambda line: format_limit(line.partition.default_time, none="n/a")),
    ("p PriorityTier", "PRIO_TIER", lambda line: line.partition.priority),
    ("s Size", "JOB_SIZE", lambda line: f"1-{line.partition.most_nodes or 'infinite'}"),
    ("r Root", "ROOT", lambda line: "no"),
    ("h OverSubscribe", "OVERSUBSCRIBE", lambda line: "NO"),
    ("g Groups", "GROUPS", lambda line: "all"),
    ("V Cluster", "CLUSTER", lambda line: CLUSTER),
    ("t StateCompact", "STATE", _shared(lambda host: _state(host, short=True))),
    ("T StateLong", "STATE", _shared(lambda host: _state(host, short=False))),
    ("n NodeHost", "HOSTNAMES", _shared(lambda host: host["name"])),
    ("o NodeAddr", "NODE_ADDR", _shared(lambda host: host["name"])),
    ("G Gres", "GRES", _shared(lambda host: nodes.gres_of(host) or NULL, NULL)),
    ("GresUsed", "GRES_USED", _shared(lambda host: nodes.gres_of(host, "used") or NULL, NULL)),
    ("f Features", "AVAIL_FEATURES", _shared(lambda host: ",".join(features_of(host)) or NULL, NULL)),
    ("b features_act", "ACTIVE_FEATURES", _shared(lambda host: ",".join(features_of(host)) or NULL, NULL)),
    ("E Reason", "REASON", _shared(lambda host: nodes.reason_of(host) or "none", "none")),
    ("u User", "USER", lambda line: "Unknown"),
    ("H TimeStamp", "TIMESTAMP", lambda line: "Unknown"),
    ("O CPUsLoad", "CPU_LOAD", lambda line: "N/A"),
    ("e FreeMem", "FREE_MEM", lambda line: "N/A"),
    ("d Disk", "TMP_DISK", lambda line: 0),
    ("w Weight", "WEIGHT", lambda line: 1),
    ("Y Cores", "CORES", lambda line: 1),
    ("Z Threads", "THREADS", lambda line: 1),
    ("AllocMem", "ALLOCMEM", _shared(lambda host: megabytes(host["memory_reserved_bytes"]), "0")),
)
# These divide them only with --exact.
_SIZES: dict[str, Field[Line]] = columns.by_spelling(
    ("c CPUs", "CPUS", _least(lambda host: host["slots"])),
    ("X Sockets", "SOCKETS", _least(lambda host: host["slots"])),
    ("z SocketCoreThread", "S:C:T", lambda line: f"{_least(lambda host: host['slots'])(line)}:1:1"),
    ("m Memory", "MEMORY", _least(lambda host: megabytes(host["memory_bytes"]))),
)
_TOTALS: dict[str, Field[Line]] = columns.by_spelling(
    ("D Nodes", "NODES", lambda line: len(line.hosts)),
    ("N NodeList", "NODELIST", lambda line: hostlists.compress(host["name"] for host in line.hosts)),
    ("C CPUsState", "CPUS(A/I/O/T)", _cpus_by_state),
    ("F NodeAIOT", "NODES(A/I/O/T)", lambda line: "/".join(map(str, _nodes_by_state(line)))),
    ("A NodeAI", "NODES(A/I)", lambda line: "/".join(map(str, _nodes_by_state(line)[:2]))),
)
FIELDS = _DIVIDING | _SIZES | _TOTALS
_SORT_KEYS: dict[str, Callable[[Line], int]] = dict.fromkeys(
    "tT", lambda line: -list(nodes.STATES).index(nodes.state_of(line.hosts[0])) if line.hosts else 0
)


def sinfo(given: Given) -> None:
    if given.operands:
        raise BadUsage(f"error: Unrecognized option: {given.operands[0]}")
    given = given.over(from_variables(SINFO, given, _VARIABLES))
    connection = Connection(Home.find())

    def once() -> None:
        partitions, hosts = nodes.read_cluster(connection)
        layout = listing.read_layout(given, FIELDS, "node", _usual_format(given, partitions, hosts))
        lines = _lines(given, layout, partitions)
        columns.sort_by(lines, given.text("--sort", "N" if "--Node" in given else ""), FIELDS, _SORT_KEYS)
        listing.show(given, layout, lines)

    listing.repeat(given, once)


def _usual_format(given: Given, partitions: list[Partition], hosts: list[Row]) -> str:
    partition = max([9, *(len(each.name) + each.default for each in partitions)])
    node = max([8, *(len(host["name"]) for host in hosts)])
    if "--list-reasons" in given:
        return "%20E %12u %19H %6t %N" if "--long" in given else "%20E %9u %19H %N"
    if "--summarize" in given:
        return f"%{partition}P %.5a %.10l %.16F %N"
    if "--Node" in given:
        rest = "%.11T %4c %.8z %.6m %.8d %.6w %.8f %20E" if "--long" in given else "%6t"
        return f"%{node}N  %.6D %.{partition}P {rest}"
    return f"%{partition}P %.5a %.10l " + (
        "%.10s %.4r %.8h %.10g %.6D %.11T %N" if "--long" in given else "%.6D %.6t %N"
    )


def _lines(given: Given, layout: list[Column[Line]], partitions: list[Partition]) -> list[Line]:
    dividing = {*_DIVIDING.values(), *(_SIZES.values() if "--exact" in given else ())}
    fields = [column.field for column in layout if column.field in dividing]
    tests, queues = _host_tests(given), listed(given, "--partition")
    lines: dict[tuple[object, ...], tuple[Partition, dict[str, Row]]] = {}
    for partition in (each for each in partitions if each.name in (queues or [each.name])):
        hosts = [host for host in partition.hosts if all(test(host) for test in tests)]
        hosts.sort(key=lambda host: list(nodes.STATES).index(nodes.state_of(host)))
        groups = [[host] for host in hosts] or ([] if tests or "--Node" in given else [[]])
        for group in groups:
            key = tuple(field.text(Line(partition, group)) for field in fields)
            own = (partition.name, group[0]["name"]) if "--Node" in given else ()
            lines.setdefault(key + own, (partition, {}))[1].update((host["name"], host) for host in group)
    return [
        Line(partition, [hosts[name] for name in sorted(hosts, key=hostlists.natural)])
        for partition, hosts in lines.values()
    ]


def _host_tests(given: Given) -> list[Callable[[Row], bool]]:
    tests: list[Callable[[Row], bool]] = []
    if names := {name for use in given.every("--nodes", hostlists.read_some) for name in use}:
        tests.append(lambda host: host["name"] in names)
    words = [word.lower() for word in listed(given, "--states") if word.lower() != "all"]
    if wrong := next((word for word in words if word not in _CHOICES), None):
        raise Rejected(f"Bad state string: {wrong}", f"The states are {', '.join(nodes.STATES)}.")
    if words or "--list-reasons" in given:
        states = {state for word in words or ("down", "drain") for state in _CHOICES[word]}
        tests.append(lambda host: nodes.state_of(host) in states)
    if use := given.last("--responding", "--dead"):
        tests.append(lambda host: nodes.responds(host) == (use.key == "--responding"))
    return tests
