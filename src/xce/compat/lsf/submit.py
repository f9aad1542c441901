"""`bsub`."""

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from xce.cli.job_files import warn_of_other_directives
from xce.cli.submitter import connect_or_start, own_environment, own_settings
from xce.cli.values import parse_text
from xce.client.folder import here
from xce.compat.environment import bare_environment
from xce.compat.lsf import commands, job_options, settings, values
from xce.compat.lsf.job_options import Options
from xce.compat.main import complain
from xce.compat.options import Given, Table, ignored, refused, works
from xce.compat.scripts import read_directives
from xce.model.errors import BadInput, XceError
from xce.model.templates import literal

_NO_FILES = "files are not moved between hosts; use a shared file system"
_NO_CSM = "it is for IBM CSM clusters"
_NO_DESCRIPTIONS = "use options or #BSUB lines"

BSUB = Table(
    "[OPTIONS] [COMMAND [ARG...]]",
    "Queue a job. Without a command, the script is read from standard input.",
    *job_options.SHARED,
    works("-U", "RESERVATION", "only on the reservation's hosts, unless `-m` names others"),
    works("-oo", "FILE", "as `-o` and `-e`, but the file is replaced"),
    works("-eo", "FILE", "as `-o` and `-e`, but the file is replaced"),
    works("-outdir", "FOLDER", "where those files go if their paths are relative"),
    works("-N", "", "leaves the job report out of the output; no mail is sent"),
    works("-i", "FILE", "its standard input"),
    works("-env", "LIST", "`all`, `none`, `NAME=value`, `NAME` and `~NAME`, with commas between; repeatable"),
    works("-E", "COMMAND", "runs first; if it fails, so does the job"),
    works("-Ep", "COMMAND", "runs afterwards, however the job ended"),
    works("-C", "SIZE", "the limit on a core file"),
    works("-S", "SIZE", "the limit on the stack"),
    works("-H", "", "wait for `bresume`"),
    works("-K", "", "wait for the job, and exit with its status"),
    works("-IS -I", "", "the same, with its input and output here"),
    works("-ISp -ISs -Ip -Is", "", "the same, on a terminal"),
    ignored("-L", "SHELL", "a job has the environment that it was submitted with"),
    ignored("-ul", "", "a job always gets your limits on core files, locked memory, open files and the stack"),
    ignored("-hl", "", "a memory limit is always for all of a job's processes on a host"),
    ignored("-tty", "", "`-Ip` and `-Is` always show the output"),
    ignored("-ar", "", "jobs are not resized"),
    ignored("-rnc", "COMMAND", "jobs are not resized"),
    ignored("-freq", "FREQUENCY", "CPU frequencies are not set"),
    ignored("-network", "SPEC", "networks are not scheduled"),
    ignored("-extsched -ext", "TEXT", "there is no external scheduler"),
    ignored("-alloc_flags", "FLAGS", _NO_CSM),
    ignored("-core_isolation", "N", _NO_CSM),
    ignored("-csm", "Y", _NO_CSM),
    refused("-a", "ESUB", "there are no esubs; a site's submit filter sees every job"),
    refused("-k", "FOLDER", "there are no checkpoints"),
    refused("-s", "SIGNAL", "a job's signal before its run limit is set with `-wa` and `-wt`"),
    refused("-f", "COPY", _NO_FILES),
    refused("-is", "FILE", _NO_FILES),
    refused("-data", "FILES", _NO_FILES),
    refused("-stage", "SPEC", _NO_FILES),
    refused("-Zs", "", "to have a script copied, give it on standard input"),
    refused("-IX -XF", "", "X11 is not forwarded"),
    refused("-clusters", "NAMES", "there is one cluster"),
    refused("-hostfile", "FILE", "use `-m` and `span[ptile=N]`"),
    refused("-pack", "FILE", "use an array, or `xce submit --each-line`"),
    refused("-jsdl_strict -jsdl", "FILE", _NO_DESCRIPTIONS),
    refused("-json", "FILE", _NO_DESCRIPTIONS),
    refused("-yaml", "FILE", _NO_DESCRIPTIONS),
    leading=True,
)

_INT, _USR2, _TERM, _PAUSE = 2, 12, 15, 10_000
_STOPPING = {
    "on_cancel": [(_INT, _PAUSE), (_TERM, _PAUSE)],
    "on_limit": [(_USR2, _PAUSE), (_INT, _PAUSE), (_TERM, _PAUSE)],
}
_VARIABLES = {
    "LSB_JOBID": "{job}",
    "LSB_JOBINDEX": "{index}",
    "LSB_JOBINDEX_STEP": "{array_step}",
    "LSB_JOBINDEX_END": "{array_max}",
    "LSB_QUEUE": "{queue}",
    "LSB_PROJECT_NAME": "{project}",
    "LSB_HOSTS": "{slot_hosts}",
    "LSB_MCPU_HOSTS": "{hosts_and_slots}",
    "LSB_DJOB_NUMPROC": "{slot_count}",
    "LSB_MAX_NUM_PROCESSORS": "{slot_count}",
    "LSB_DJOB_HOSTFILE": "{slot_file}",
    "LSB_DJOB_RANKFILE": "{slot_file}",
    "LSB_EXEC_RUSAGE": "{resources}",
}


def bsub(given: Given) -> int:
    # batchtools takes the first number on either stream for the id, so nothing may come before that line.
    notes: list[str] = []
    warn, given.warn = given.warn, notes.append
    connect = cache(partial(connect_or_start, notes.append))
    try:
        given, command = _with_directives(given)
        request = _request(given, command, job_options.host_names(connect))
        if "-U" in given:
            from xce.compat.reservations import reserved_hosts  # few jobs pay for the import

            request["options"].setdefault("on_hosts", reserved_hosts(connect(), given.text("-U")))
        attendant = None
        if console := given.last("-I", "-Is"):
            from xce.compat.lsf.waiting import attendant_for  # a batch job does not pay for the import

            attendant = attendant_for(connect(), terminal=console.key == "-Is", warn=warn)
        answer = attendant.submit(request) if attendant else connect().write("Submit", **request)
        job = _announce(answer, "-q" not in given)
        notes += filter(None, [answer["warning"]])
    finally:
        for note in dict.fromkeys(notes):
            warn(note)
    if attendant is None and "-K" not in given:
        return 0
    from xce.compat.lsf.waiting import wait_for

    complain("<<Waiting for dispatch ...>>")
    return attendant.attend(job) if attendant else wait_for(connect(), job)


def _with_directives(given: Given) -> tuple[Given, commands.Command]:
    folder = given.get("-cwd", job_options.parse_folder) or here()
    command = commands.from_words(given.operands, folder) if given.operands else commands.from_input()
    below = read_directives(command.header, command.path, commands.DIRECTIVE, BSUB, given.warn)
    warn_of_other_directives(command.header, command.path, "#BSUB", given.warn)
    if "-R" in given:  # as in LSF, they are merged only with others from the same place
        below.uses = [use for use in below.uses if use.key != "-R"]
    return given.over(below), command


def _request(given: Given, command: commands.Command, on_hosts: Callable[[str], bool]) -> dict[str, Any]:
    host, interactive = os.uname().nodename, given.last("-I", "-Is") is not None
    options, memory_limit = job_options.amount_options(given, on_hosts)
    options = _defaults(given) | options | job_options.plain_options(given)
    options["cwd"] = options.get("cwd") or here()

    name, spans, cap = given.get("-J", values.parse_job_name) or ("", None, None)
    options |= {"name": name or command.name, "hold": "-H" in given, "environment": _environment(given)}
    options |= {key: value for key, value in (("array", spans), ("max_running", cap)) if value}
    if interactive and (spans or "-K" in given):
        raise BadInput(f"An interactive job cannot {'be an array' if spans else 'have -K'}.")

    outdir = given.get("-outdir", values.parse_path) or b""
    for key, keys, extension in (("output", ("-o", "-oo"), "out"), ("error", ("-e", "-eo"), "err")):
        if path := job_options.output_path(given, keys, extension, options["cwd"]):
            options[key] = os.path.join(outdir, path)
    options["handling"] = _STOPPING | job_options.handling_options(given) | {"memory_limit": memory_limit}
    if "output" in options and not interactive and "-N" not in given and settings.is_on("LSB_JOB_REPORT_MAIL", "Y"):
        options["handling"]["report"] = host
    if outdir and not interactive:
        options.setdefault("output", os.path.join(outdir, b"xce-%j_%a.out" if spans else b"xce-%j.out"))
    if "-N" in given:
        given.warn("-N leaves the job report out of the output, but no mail is sent.")

    request = {"options": options, "argv": command.argv, "script": command.script, "host": host, **own_settings()}
    for key, limit in (("-C", "core"), ("-S", "stack")):
        if key in given:
            request["limits"][limit] = given.get(key, partial(values.parse_memory, unit=settings.memory_unit()))
    return request | {"execution": _execution(given, host, is_array=bool(spans), interactive=interactive)}


def _defaults(given: Given) -> Options:
    options: Options = {"rerun_lost": "if_queue"}
    if "-q" not in given and (queues := os.environ.get("LSB_DEFAULTQUEUE", "").split()):
        options["queues"] = list(map(parse_text, queues))
    if project := os.environ.get("LSB_DEFAULTPROJECT"):
        options["project"] = job_options.parse_project(project)
    return options


def _environment(given: Given) -> list[bytes]:
    if "-env" not in given:
        return own_environment()
    own = own_environment()
    kept = bare_environment("lsf", own, b"LSF_ENVDIR=", b"LSF_CONFDIR=")
    return kept + values.parse_environment(given.every("-env", str), own)


def _execution(given: Given, host: str, *, is_array: bool, interactive: bool) -> dict[str, Any]:
    index = "[{index}]" * is_array
    variables = _VARIABLES | {"LSB_JOBNAME": "{name}" + index, "LSB_BATCH_JID": "{job}" + index}
    variables |= {"LS_SUBCWD": literal(os.fsdecode(here())), "LSB_SUB_HOST": literal(host)}
    if interactive:
        variables["LSB_INTERACTIVE"] = "Y"
    output, error = given.last("-o", "-oo"), given.last("-e", "-eo")
    return {
        "variables": variables,
        "append": [use is not None and use.key in ("-o", "-e") for use in (output, error or output)],
        "input": given.get("-i", values.parse_path) or b"",
        "pre": os.fsencode(given.text("-E")),
        "post": os.fsencode(given.text("-Ep")),
    }


def _announce(answer: dict[str, Any], to_default: bool) -> int:
    job = int(answer["results"][0]["job"])
    line = f"Job <{job}> is submitted to {'default ' * to_default}queue <{answer['queue']}>.\n"
    try:
        os.write(sys.stdout.fileno(), line.encode())
    except OSError as error:
        raise XceError(f"Job <{job}> is queued, but that could not be printed: {error.strerror}.") from None
    return job
