"""The parts of the surface that only a running cluster shows: what it prints, and what it gives to jobs and sites."""

import csv
import json
import re
import sys

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from tests.api.tools import connect
from tests.harness import until
from tests.release import declared
from tests.release.surface import section
from xce.model.config import Config

SECTIONS = "JSON", "CSV", "metrics", "variables that XCE sets"

_CONFIG = """
shared_resources: {vcs: 1, xcelium: 1}
hosts: {'*': {gpus: {'0': a100}, variables: {os: rhel9}}}
submit_filter: /bin/sh -c 'cat >> WORK/filtered'
prolog: WORK/save prolog
epilog: WORK/save epilog
host_probe: WORK/save host_probe
resource_probe: /bin/cat WORK/report
probed_resources: [vcs]
"""
_SAVE = '#!/bin/sh\ncat /proc/self/environ >> "WORK/$1.env"\n'
_OF_ANY_SHELL = {"PWD", "OLDPWD", "SHLVL", "_"}
_SBATCH = "-a 1 -n 1 -c 1 --ntasks-per-node 1 --mem 100M --gpus 1 -A p -m block --open-mode append --export ALL -W"
# Fields whose values programs compare with a word.
_WORDS = {"event", "check", "role"}
# Objects whose keys are data.
_MAPS = {
    "any_resource",
    "capacity",
    "counts",
    "env",
    "labels",
    "resource_seconds",
    "skipped",
    "utilisation",
    "variables",
}


def derive(cluster):
    cluster.env = {name: cluster.env[name] for name in ("PATH", "XCE_HOME", "XCE_TEST_CLUSTER")}
    cluster.env |= {"HOME": str(cluster.work), "LANG": "C.UTF-8"}
    _start(cluster)
    waiting = _run_jobs(cluster)
    api = connect(cluster)
    printed = [*_printed(cluster, waiting), *_streamed(api)]
    entries = _fields(printed), _columns(cluster), _metrics(api), _variables(cluster)
    return {title: section(each) for title, each in zip(SECTIONS, entries, strict=True)}


def _start(cluster):
    work = cluster.work
    (work / "save").write_text(_SAVE.replace("WORK", str(work)))
    (work / "save").chmod(0o755)
    (work / "report").write_text('{"vcs": {"total": 1, "free": 1}}')
    (work / "items").write_text("a\n")
    cluster.xce("up", "--slots", 4)
    cluster.configure(_CONFIG.replace("WORK", str(work)))
    cluster.start_worker("second", "--log-format", "json", env={"XCE_NO_CGROUPS": "1"})  # for doctor's remedy
    until(lambda: not any(host["status"] for host in cluster.json("hosts")), "the hosts' probes")
    until(lambda: cluster.json("resources")[0]["outside"] == 0, "the resource probe")


def _run_jobs(cluster):
    """Between them they give every field a value. Returns those that wait."""
    options = "--each-line items --project p --any-resource xcelium=1,vcs=1 --label flow=lint --pre true --mem 1G"
    large = f"{sys.executable} -c \"b'x' * 200_000_000\"; kill -TERM $$"
    cluster.submit(f"./save job; {large}", *options.split(), "--post", "./save post")
    cluster.submit("xce launch -- ./save task; ./save 'job on several hosts'; exit 3", "--hosts", 2)
    cluster.xce("wait", 1, 2, status=1)
    for command, *words in (
        ("bsub", "-K", "-J", "a[1]", "-P", "p", "-R", "rusage[xcelium=1]", "./save 'job of bsub'"),
        ("sbatch", *_SBATCH.split(), "--wrap", "./save 'job of sbatch'"),
        ("srun", "./save", "task of srun"),
    ):
        cluster.xce(command, *words, program="xce-compat")
    holder = cluster.submit(cluster.latch().wait, "--resource", "vcs=1", "--time", "1h")
    cluster.await_state(holder, "RUN")
    return [
        cluster.submit("true", "--resource", "vcs=1", "--time", "1h"),
        cluster.submit("true", "--cpus", 4, "--hosts", 2, "--time", "1h"),
    ]


def _printed(cluster, waiting):
    """Each command that has --json must be here."""
    (cluster.work / "other.yaml").write_text("policy: fcfs\nshared_resources: {vcs: 2, xcelium: 1}\n")
    uses = {
        "jobs": ["--all"],
        "story": [1],
        "why": waiting,
        "usage": ["--by=user,project,queue,hour", "--by=day", "--by=week", "--by=month"],
        "sim compare": ["--config=other.yaml"],
    }
    for subject in section(declared.commands()):
        if command := re.fullmatch("xce (.*) --json", subject):
            for argument in uses.get(command[1], [None]):
                value = cluster.json(*command[1].split(), *filter(None, [argument]), status=None)
                if command[1] == "config show":  # its keys have a section of their own
                    assert json.loads(msgspec.json.encode(msgspec.convert(value, Config))) == value
                    value = "a configuration"
                yield f"xce {command[1]}", value
    for command, *options in ("bjobs", "-o", "jobid stat"), ("bqueues", "-o", "queue_name"), ("bhosts", "-o", "status"):
        yield f"{command} -json", json.loads(cluster.xce(command, *options, "-json", program="xce-compat").stdout)
    for line in re.findall(r"(?m)^\{.*\}$", cluster.logs()):
        yield "--log-format json", json.loads(line)
    cluster.xce("modify", waiting[0], "--priority", 1)
    (cluster.work / "script").write_text("true\n")
    cluster.xce("submit", "--hold", "script")
    for job in map(json.loads, cluster.lines("filtered")):
        yield "the submit filter's input", job


def _streamed(api):
    with api.events(after="1-0", follow=False, job=1) as events:
        for _, kind, data in events:
            yield f"GET /api/v1/events {kind}", data
    yield "GET /api/v1/openapi.json", {"openapi": api.get("/openapi.json")["openapi"]}


def _fields(printed):
    def walk(subject, value, key):
        if isinstance(value, dict):
            yield subject, "object"
            for name, each in value.items():
                is_data = key in _MAPS or subject.endswith(".resources")
                yield from walk(f"{subject}.{'NAME' if is_data else name}", each, None if is_data else name)
        elif isinstance(value, list):
            yield subject, "list"
            for each in value:
                yield from walk(f"{subject}[]", each, key)
        elif isinstance(value, str):
            is_time = re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}\.\d{3}(Z|\+00:00)", value)
            yield subject, "date-time" if is_time else "string", key in _WORDS and f"can be {value}"
        else:
            yield subject, value is not None and ("boolean" if isinstance(value, bool) else "number")

    for source, value in printed:
        yield from walk(f"{source} $", value, None)


def _columns(cluster):
    cluster.xce("sim", "run", "--starts", "starts.csv")
    tables = {
        "xce usage --csv": cluster.xce("usage", "--csv").stdout.splitlines(),
        "xce sim run --starts": cluster.lines("starts.csv"),
    }
    for command, lines in tables.items():
        for place, column in enumerate(next(csv.reader(lines)), 1):
            name, dot, _ = column.partition(".")  # there is one for each resource
            yield (f"{command} {name}.NAME",) if dot else (f"{command} {name}", f"column {place}")


def _metrics(api):
    for family in text_string_to_metric_families(api.http.get(f"{api.url}/metrics").text):
        for sample in family.samples:
            yield sample.name, family.type, f"labels {' '.join(sorted(sample.labels)) or 'none'}"
            for label in sample.labels.keys() & {"state", "status", "outcome"}:
                yield sample.name, f"{label} can be {sample.labels[label]}"


def _variables(cluster):
    """What every job gets is given once."""
    found = {}
    for path in cluster.work.glob("*.env"):
        names = {each.partition("=")[0] for each in path.read_text().split("\0")[:-1]}
        found[path.stem] = {name for name in names if not name.startswith(declared.INTERNAL)}
    of_every_job = set.intersection(*(names for whose, names in found.items() if whose.startswith("job")))
    for whose, names in found.items():
        for name in names - cluster.env.keys() - _OF_ANY_SHELL - {"XCE_NO_CGROUPS"}:
            is_common = name in of_every_job and whose.startswith(("job", "task", "post"))
            yield name, "every job" if is_common else whose
