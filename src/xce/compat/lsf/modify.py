"""`bmod`, `bswitch`, `btop` and `bbot`."""

import os
from functools import partial

from xce.cli.values import parse_nonempty
from xce.client.jobs import Row, rows
from xce.compat.lsf import fields, job_options, settings, values
from xce.compat.lsf.choosing import FILTERS, Choice
from xce.compat.lsf.control import report, send, targets
from xce.compat.lsf.errors import Rejected
from xce.compat.lsf.job_options import Options
from xce.compat.options import Given, Table, refused, works
from xce.model.errors import BadInput

# What each option with the suffix n puts back.
_CLEARED: dict[str, Options] = {
    "-Jdn": {"labels": {"comment": ""}},
    "-gn": {"labels": {"group": ""}},
    "-Gn": {"labels": {"user_group": ""}},
    "-Pn": {"project": ""},
    "-spn": {"priority": 0},
    "-mn": {"on_hosts": []},
    "-xn": {"exclusive": False},
    "-Wn": {"time_limit": None},
    "-Wen": {"estimate": None},
    "-bn": {"begin": 0},
    "-tn": {"deadline": None},
    "-wn": {"depends": {"is": "all", "of": []}},
    "-Qn": {"requeue_on": []},
    "-cn": {"handling": {"cpu_limit": None}},
    "-nn": {},
    "-Mn": {},
    "-Rn": {},
}
_FIXED = "it is fixed at submission"

BMOD = Table(
    "OPTIONS JOB...",
    "Change a pending job, or a running one's `-W`. An array is changed as a whole, and `-J %N` is its cap.",
    *job_options.SHARED,
    *(works(name, "", "puts back the default") for name in _CLEARED),
    *(refused(name, "VALUE", _FIXED) for name in ("-oo", "-eo", "-i", "-E", "-Ep", "-env", "-U", "-Z")),
    *(refused(name, "", "give the new value") for name in ("-Jn", "-qn", "-on", "-en", "-cwdn", "-gpun")),
)
BSWITCH = Table("[OPTIONS] QUEUE [JOB... | 0]", "Move pending jobs to another queue.", *FILTERS)
BTOP = Table("JOB", "Put a pending job before your others in its queue. An array moves as a whole.")
BBOT = Table("JOB", "Put it after them.")


def bmod(given: Given) -> int:
    choice = Choice(Given([], given.operands, given.warn))
    if not choice.named:
        raise Rejected("Job ID must be specified.")
    if not given.uses:
        raise Rejected("No option to change is specified.")
    changes, results = [], []
    for ref in choice.named:  # all are checked first, since a failure here says that nothing was modified
        row = next(rows(choice.connection, [ref], each=False, more=True, missing=[]), None)
        if row is None:
            raise Rejected(f"Job <{ref[0]}>: No matching job found.")
        changes.append((ref, _changes(given, row, choice)))
    for ref, options in changes:
        answer = choice.connection.write("Modify", jobs=[ref], lenient=True, options=options)
        results += answer["results"]
        if answer["warning"]:
            given.warn(answer["warning"])
    return report(choice, choice.named, results, "Parameters of job <{}> are being changed".format)


def _changes(given: Given, row: Row, choice: Choice) -> Options:
    options, labels, handling = Options(), Options(), Options()
    cleared = [_CLEARED[use.key] for use in given.uses if use.key in _CLEARED]
    for change in (*cleared, job_options.plain_options(given), _amounts(given, row, choice), _naming(given)):
        options |= change
        labels |= change.get("labels", {})
        handling |= change.get("handling", {})
    for key, option, extension in (("output", "-o", "out"), ("error", "-e", "err")):
        if path := job_options.output_path(given, (option,), extension, os.fsencode(row["cwd"])):
            options[key] = path
    handling |= job_options.handling_options(given)
    return options | {"labels": labels} | ({"handling": row["handling"] | handling} if handling else {})


def _naming(given: Given) -> Options:
    if "-J" not in given:
        return {}
    if (text := given.text("-J")).startswith("%"):
        return {"max_running": values.parse_job_name(f"[1]{text}")[2]}
    name, spans, _ = values.parse_job_name(text)
    if spans:
        raise BadInput("-J: an array's indices cannot be changed.")
    return {"name": name}


def _amounts(given: Given, row: Row, choice: Choice) -> Options:
    """Only what the options speak of. -R replaces the whole resource string, and the memory limit stays."""
    if not given.last("-n", "-nn", "-nnodes", "-R", "-Rn", "-M", "-Mn", "-gpu"):
        return {}
    on_hosts, replaced = job_options.host_names(lambda: choice.connection), given.last("-R", "-Rn")
    new, limit = job_options.amount_options(given, on_hosts, 1 if "-nn" in given else row["total_cpus"])
    if not replaced and "-n" in given and (row["total_cpus"] > 1 or row["gpus"] or row["memory_bytes"]):
        given.warn("-n does not keep span[ptile] or amounts with /task. If the job has them, give -R or -gpu again.")
    if not replaced:
        new = {key: value for key, value in new.items() if key not in ("select", "alternatives", "durations")}
        if not given.last("-n", "-nn", "-nnodes"):
            if new.get("tasks", {}).get("each", {}).keys() - {"slots"}:
                raise BadInput("-gpu: give -n too, for a number on each task.")
            new = {"resources": {name: amount for name, amount in new["resources"].items() if name != "slots"}}
        elif "tasks" in new and "hosts" not in new and row["tasks"] is None and row["total_cpus"] > 1:
            new["hosts"] = min(row["host_count"], new["tasks"]["count"])  # it was given a span
    else:
        new["resources"] = dict.fromkeys(row["resources"], 0) | new["resources"]
    if replaced or given.last("-M", "-Mn"):
        asked = given.get("-M", partial(values.parse_memory, unit=settings.memory_unit()))
        wanted = asked if asked is not None else 0 if "-Mn" in given else fields.memory_limit(row) or 0
        reserves = limit is not None if replaced else row["handling"].get("memory_limit") is not None
        if not reserves:
            new["resources"]["mem"] = wanted
        elif limit is None:
            new["resources"].pop("mem", None)
        elif "mem" not in new["resources"]:
            new["resources"]["mem"] = 0
        new["handling"] = {"memory_limit": wanted if reserves else None}
    return new


def bswitch(given: Given) -> int:
    if not given.operands:
        raise Rejected("The destination queue name must be specified.")
    queue, choice = parse_nonempty(given.operands[0]), Choice(given, given.operands[1:])
    refs = targets(given, choice)
    results = send(choice.connection, "Modify", refs, options={"queue": queue})
    return report(choice, refs, results, lambda job: f"Job <{job}> is switched to queue <{queue}>")


def _move(given: Given, end: str) -> int:
    if given.operands[1:] not in ([], ["1"]):
        raise Rejected("A position other than 1 is not supported.")
    choice = Choice(given, given.operands[:1])
    if not choice.named:
        raise Rejected("Job ID must be specified.")
    results = send(choice.connection, "Modify", choice.named, options={"move": end})
    return report(choice, choice.named, results, lambda job: f"Job <{job}> has been moved to position 1 from {end}.")


def btop(given: Given) -> int:
    return _move(given, "top")


def bbot(given: Given) -> int:
    return _move(given, "bottom")
