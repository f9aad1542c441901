"""sbatch."""

import os
import re
import sys
from typing import Any

from xce.cli.job_files import read_text, ready_to_run, warn_of_other_directives
from xce.cli.submitter import connect_or_start
from xce.cli.values import parse_text
from xce.client.connection import Connection
from xce.client.folder import here
from xce.compat.options import BadUsage, Given, Table, refused, works
from xce.compat.scripts import read_directives, read_script
from xce.compat.slurm import environment, job_options
from xce.compat.slurm.dialect import CLUSTER, Rejected
from xce.compat.slurm.reading import from_variables, names_cluster, value
from xce.compat.slurm.request import complete, read_request, refusals_worded
from xce.compat.slurm.shape import check_one_memory_option
from xce.compat.slurm.values import NO_INDEX, fill_pattern, one_of, parse_indices
from xce.model import limits
from xce.model.errors import BadInput, XceError
from xce.model.option_values import parse_literal_path

SBATCH = Table(
    "[OPTIONS] [SCRIPT [ARG...]]",
    "Queue a script, which is copied now and may hold #SBATCH lines. Without one, it is read from standard input.",
    *job_options.SHAPE,
    *job_options.JOB,
    works("-a --array", "INDICES[%N]", "such as 0-15:4,20%2"),
    works("-o --output", "PATTERN", "by default slurm-%j.out or slurm-%A_%a.out"),
    works("-e --error", "PATTERN", "without it, stderr joins the output"),
    works("-i --input", "PATTERN", "a file for standard input"),
    job_options.OPEN_MODE,
    job_options.EXPORT,
    works("--export-file", "FILE|FD", "variables to set, with a NUL after each"),
    works("--wrap", "COMMAND", "a shell command in place of a script"),
    works("--parsable", "", "print the id alone"),
    works("-W --wait", "", "return when the job has ended, with its exit code"),
    works("--requeue", "", "run again if its node is lost"),
    works("--no-requeue", "", "never start a second time"),
    works("--kill-on-invalid-dep", "yes|no", "whether a job whose dependency has failed is cancelled, or waits on"),
    works("--ignore-pbs", "", "no warning about #PBS, #BSUB and #XCE lines, which are never read"),
    *job_options.ALLOCATION,
    job_options.PROPAGATE,
    *job_options.OTHERS,
    job_options.TEST_ONLY,
    refused("--batch", "FEATURES", job_options.ONE_KIND),
    leading=True,
)
_VARIABLES = job_options.variables(
    "SBATCH",
    ARRAY_INX="--array",
    OUTPUT="--output",
    ERROR="--error",
    INPUT="--input",
    OPEN_MODE="--open-mode",
    EXPORT="--export",
    REQUEUE="--requeue",
    NO_REQUEUE="--no-requeue",
    IGNORE_PBS="--ignore-pbs",
    WAIT="--wait",
)


def sbatch(given: Given) -> int:
    path, script = _read(given)
    given = _with_directives(given, script, path)
    with refusals_worded(given, "Batch job submission failed"):
        request = _request(given, path) | {"script": script, "argv": list(map(os.fsencode, given.operands[1:]))}
        connection = connect_or_start()
        complete(request, given, connection)
        answer = connection.write("Submit", **request)
    job = answer["results"][0]["job"]
    _announce(given, job)
    if answer["warning"]:
        given.warn(answer["warning"])
    return _await_status(connection, job) if "--wait" in given else 0


def _read(given: Given) -> tuple[str, bytes]:
    """The script's path, or a name for it, and its content."""
    if "--wrap" in given:
        if given.operands:
            raise Rejected("Script arguments not permitted with --wrap option")
        return "wrap", b"#!/bin/sh\n" + os.fsencode(given.text("--wrap")) + b"\n"
    path = given.operands[0] if given.operands else "-"
    if path != "-" and "/" not in path and not os.path.exists(path):
        candidates = (os.path.join(folder, path) for folder in os.get_exec_path())
        path = next(filter(os.path.isfile, candidates), path)
    try:
        script = read_script(path)
    except BadInput as error:
        raise Rejected(f"Unable to open file {path}", error) from None
    if not script.strip():
        raise Rejected("Batch script is empty!")
    if b"\0" in script[:80]:
        raise Rejected("This does not look like a batch script.", f"{path} is not text. To run a program, use --wrap.")
    return "sbatch" if path == "-" else path, ready_to_run(script, path)


def _with_directives(given: Given, script: bytes, path: str) -> Given:
    """The command line overrides SBATCH_ variables, and they override the script."""
    directives = Given([], [], given.warn)
    if "--wrap" not in given:
        try:
            directives = read_directives(script, path, "#SBATCH", SBATCH, given.warn)
        except BadInput as error:
            if isinstance(error, BadUsage) and "is neither an option" not in str(error):
                raise
            raise Rejected("Invalid directive found in batch script", error, 255) from None
    if "--wrap" in directives:
        raise BadInput("--wrap belongs on the command line, not in a script.")
    variables = from_variables(SBATCH, given, _VARIABLES)
    for source in (given, variables, directives):
        check_one_memory_option(source)
    given = given.over(variables).over(directives)
    if "--ignore-pbs" not in given and "--wrap" not in given:
        warn_of_other_directives(script, path, "#SBATCH", given.warn)
    return given


def _request(given: Given, path: str) -> dict[str, Any]:
    request = read_request(given, "sbatch", path)
    options, execution = request["options"], request["execution"]
    execution["variables"] |= environment.OF_A_SCRIPT
    if array := value(given, "--array", parse_indices, "Invalid job array specification", 1):
        options |= {"array": array[0]} | ({"max_running": array[1]} if array[1] else {})

    def path_for(pattern: str) -> bytes:
        kept = {"A": "j", "x": "x", "u": "u", "N": "N"} | dict.fromkeys("jJ", "e" if array else "j")
        known: dict[str, int | str] = {"a": NO_INDEX, "n": 0, "t": 0, "s": "batch"}
        filled = fill_pattern(pattern, known, kept | {"a": "a"} if array else kept)
        return parse_literal_path(os.devnull if pattern.lower() == "none" else filled)

    options["output"] = value(given, "--output", path_for) or path_for("slurm-%A_%a.out" if array else "slurm-%j.out")
    if error := value(given, "--error", path_for):
        options["error"] = error
    if stdin := value(given, "--input", path_for):
        execution["input"] = stdin
    if environment.read_open_mode(given) == "append":
        execution["append"] = True, True
    options["environment"] += value(given, "--export-file", _read_variables) or []
    if use := given.last("--requeue", "--no-requeue"):
        options |= {"rerun_lost": "yes"} if use.key == "--requeue" else {"rerun": False}
    options["stays_pending"] = value(given, "--kill-on-invalid-dep", one_of("yes", "no")) != "yes"
    if given.operands and path != "sbatch":
        options["labels"]["script"] = parse_text(os.path.normpath(os.path.join(os.fsdecode(here()), path))[:250])
    return request


def _read_variables(source: str) -> list[bytes]:
    content = read_text(f"/dev/fd/{source}" if source.isdecimal() else source, limits.ENVIRONMENT_BYTES)
    variables = [variable for variable in content.split(b"\0") if variable.strip()]
    if b"\0" not in content and re.search(rb"[\r\n]", content):  # they would all become the first one's value
        raise BadInput(f"{source} has lines, but must have a NUL after each variable, as from `env -0`.")
    if any(variable.find(b"=") < 1 for variable in variables):
        raise BadInput(f"{source} must hold NAME=VALUE, with a NUL after each.")
    return variables


def _announce(given: Given, job: int) -> None:
    if "--parsable" in given:
        line = f"{job};{CLUSTER}\n" if names_cluster(given) else f"{job}\n"
    else:
        line = f"Submitted batch job {job}{f' on cluster {CLUSTER}' * names_cluster(given)}\n" * (
            "--quiet" not in given
        )
    try:
        os.write(sys.stdout.fileno(), line.encode())
    except OSError as error:
        raise XceError(f"Job {job} is queued, but its id could not be printed: {error.strerror}.") from None


def _await_status(connection: Connection, job: int) -> int:
    from xce.client.jobs import await_end, rows  # only --wait pays for the import

    await_end(connection, [(job, None)])
    return max((row["exit_code"] or 1 for row in rows(connection, [(job, None)], ["EXIT"], each=False)), default=0)
