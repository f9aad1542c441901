"""scontrol."""

import os
import time
from collections.abc import Iterable

from xce.client.connection import Connection
from xce.client.jobs import Ref
from xce.compat.main import complain
from xce.compat.options import Given, Table, ignored, refused, works
from xce.compat.slurm import changes, hostlists, jobs, nodes, records, updates
from xce.compat.slurm.dialect import DIALECT, Rejected
from xce.compat.slurm.reading import CLUSTERS, VERBOSE, names_cluster
from xce.compat.slurm.records import Record
from xce.compat.slurm.request import slurm_words
from xce.compat.slurm.times import format_moment
from xce.compat.slurm.values import abbreviated
from xce.home import Home
from xce.model.errors import XceError
from xce.model.text import printable

SCONTROL = Table(
    "[OPTIONS] COMMAND",
    "The commands are `show` (job, node, partition, reservation, licenses, config, hostnames, hostlist), `update` "
    "(JobId=, NodeName=, PartitionName=), `hold`, `release`, `suspend`, `resume`, `requeue`, `top`, `ping` and "
    "`version`.",
    works("-o --oneliner", "", "a line for each record"),
    works("-a --all", "", "no partition is hidden anyway"),
    works("-Q --quiet", "", "print only errors, as it does anyway"),
    CLUSTERS,
    ignored("-d --details", "", "there is no more to say"),
    VERBOSE,
    refused("--json", "", "the listings of `xce` have --json"),
    refused("--yaml", "", "the listings of `xce` have --json"),
)
_ACTIONS = {name: name for name in ("hold", "release", "suspend", "resume", "requeue")} | {"uhold": "hold"}
_COMMANDS = ("show", "update", "top", "ping", "version", *_ACTIONS)
_ENTITIES = {
    "jobs": "jobs",
    "jobid": "jobs",
    "nodes": "nodes",
    "nodename": "nodes",
    "partitions": "partitions",
    "partitionname": "partitions",
    "reservations": "reservations",
    "licenses": "licenses",
    "configuration": "configuration",
    "hostnames": "hostnames",
    "hostlist": "hostlist",
    "hostlistsorted": "hostlistsorted",
}


def scontrol(given: Given) -> int:
    names_cluster(given)
    word, *rest = given.operands or [""]
    command = abbreviated(word, _COMMANDS)
    if command is None:
        raise Rejected(f"invalid keyword: {word}", f"The commands are {', '.join(_COMMANDS)}.", bare=True)
    if command == "version":
        print(DIALECT.version)
    elif command == "ping":
        print(_primary(Connection(Home.find())))
    elif not rest:
        raise Rejected(f"too few arguments for keyword:{command}", bare=True)
    elif command == "show":
        _show(given, *rest)
    elif command == "update":
        return _update(rest)
    else:
        return _act(command, rest)
    return 0


def _primary(connection: Connection) -> str:
    return f"Slurmctld(primary) at {connection.call('Status')['primary'].rpartition(':')[0]} is UP"


def _entity(word: str) -> str | None:
    fitting = (kind for name, kind in _ENTITIES.items() if word and name.startswith(word.lower()))
    return _ENTITIES.get(word.lower()) or next(fitting, None)


def _show(given: Given, word: str, *rest: str) -> None:
    word, _, joined = word.partition("=")
    name = ",".join(filter(None, (joined, *rest)))
    match _entity(word):
        case None:
            known = f"It can show {', '.join(dict.fromkeys(_ENTITIES.values()))}."
            raise Rejected(f"invalid entity:{word} for keyword:show ", known, bare=True)
        case "hostnames":
            if not (names := hostlists.expand(name or os.environ.get("SLURM_JOB_NODELIST", ""))):
                raise Rejected("host list is empty")
            print("\n".join(names))
        case "hostlist" | "hostlistsorted" as kind:
            names = hostlists.from_file(name) if "/" in name else hostlists.expand(name)
            print(hostlists.compress(names if kind == "hostlist" else sorted(names, key=hostlists.natural)))
        case "configuration":
            primary = _primary(Connection(Home.find()))
            print(f"Configuration data as of {format_moment(time.time())}")
            print(*(f"{key:<23} = {setting}" for key, setting in records.CONFIGURATION.items()), "", primary, sep="\n")
        case kind:
            found = _records(Connection(Home.find()), str(kind), name)
            for record in found:
                lines = [printable(" ".join(f"{key}={text}" for key, text in line.items())) for line in record]
                print(" ".join(lines) if "--oneliner" in given else "\n   ".join(lines) + "\n")
            if not found:
                print("No licenses configured in Slurm." if kind == "licenses" else f"No {kind} in the system")


def _records(connection: Connection, kind: str, name: str) -> list[Record]:
    if kind == "jobs":
        return list(map(records.of_job, _jobs(connection, name)))
    if kind == "licenses":
        known = {each["name"]: records.of_licence(each) for each in connection.call("Resources")}
    elif kind == "reservations":
        config = connection.call("ShowConfig")
        known = {each: records.of_reservation(config, each) for each in config["reservations"]}
    elif kind == "partitions":
        known = {each.name: records.of_partition(each) for each in nodes.read_cluster(connection)[0]}
    else:
        partitions, hosts = nodes.read_cluster(connection)
        known = {host["name"]: records.of_node(host, partitions) for host in hosts}
    names = hostlists.expand(name) if name else known
    if unknown := next((each for each in names if each not in known), None):
        raise Rejected(f"{kind[:-1].title()} {unknown} not found", bare=True)
    return [known[each] for each in names]


def _jobs(connection: Connection, name: str) -> list[jobs.Job]:
    if not name:
        since = int(time.time() - jobs.MIN_JOB_AGE) * 1000
        return list(jobs.fetch(connection, jobs.select(connection, ended=True, since=since)))
    refs = jobs.merged(jobs.read_ids([name], f"scontrol_print_job error: {jobs.NO_SUCH_JOB}", bare=True))
    if not (found := list(jobs.fetch(connection, refs))):
        raise Rejected(f"slurm_load_jobs error: {jobs.NO_SUCH_JOB}", bare=True)
    return [each for job in found for each in job.elements()] if any(spans for _, spans in refs) else found


def _named_jobs(connection: Connection, words: Iterable[str]) -> list[Ref]:
    refs: list[Ref] = []
    for word in words:
        if not word.rpartition("=")[2].strip(", "):  # most likely a shell variable that was not set
            raise Rejected(jobs.NO_SUCH_JOB, "It is empty.", bare=True)
        key, equals, text = word.partition("=")
        if equals and key.lower() in ("name", "jobname"):
            if not (found := list(jobs.select(connection, names=[text], controllable=True))):
                raise Rejected(f"{jobs.NO_SUCH_JOB} for job {text}", bare=True)
            refs += found
        else:
            named = text if equals and _entity(key) == "jobs" else word
            refs += jobs.merged(jobs.read_ids([named], f"{jobs.NO_SUCH_JOB} for job {{}}", bare=True))
    return refs


def _report(failures: Iterable[tuple[Ref, str, str]]) -> int:
    lines = [f"{words} for job {changes.name_of(ref)}" for ref, cause, words in failures if cause != "not_held"]
    for line in lines:
        complain(line)
    return int(bool(lines))


def _act(command: str, words: list[str]) -> int:
    connection = Connection(Home.find())
    refs = _named_jobs(connection, words)
    if command == "top":
        return _report(changes.send(connection, "Modify", refs, options={"move": "top"}))
    return _report(changes.send(connection, "Control", refs, action=_ACTIONS[command]))


def _update(words: list[str]) -> int:
    if "=" not in words[0] and words[1:]:  # `update job 12 ...`
        words = [f"{words[0]}={words[1]}", *words[2:]]
    settings = dict(word.partition("=")[::2] for word in words)
    key = next((key for key in settings if _entity(key) in ("jobs", "nodes", "partitions")), None)
    key = next((each for each in settings if _entity(each) == "jobs"), key)
    if key is None or len(settings) < 2:
        raise Rejected("No valid entity in update command", "Give JobId=, NodeName= or PartitionName=, and a change.")
    name, connection = settings.pop(key), Connection(Home.find())
    if _entity(key) != "jobs":
        (updates.update_nodes if _entity(key) == "nodes" else updates.update_partition)(connection, name, settings)
        return 0
    status = 0
    for refs, options in updates.job_changes(connection, _named_jobs(connection, [name]), settings):
        try:
            status |= _report(changes.send(connection, "Modify", refs, options=options))
        except XceError as error:
            raise Rejected(f"{slurm_words(error)} for job {name}", error, bare=True) from None
    return status
