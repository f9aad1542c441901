"""`xce submit` and `xce run`."""

import argparse
import os
import re
import sys
from typing import Any

from xce.cli import execution_options, job_options
from xce.cli.job_files import directives, read_script
from xce.cli.parsing import Parser
from xce.cli.submitter import connect_or_start, own_environment, own_settings
from xce.cli.terminal import say
from xce.cli.values import parse_text
from xce.client.folder import here
from xce.model.errors import BadInput, XceError


def submit(prog: str, argv: list[str]) -> None:
    parser = Parser(
        prog,
        "Queue a job, and print its id once it is durable. A script is copied now, and may hold #XCE lines.",
        "xce submit --cpus 4 --mem 8G --time 2h -- make -j4\n"
        "xce submit --each-line files.txt -- gzip {}\nxce submit job.sh",
        usage="%(prog)s [OPTIONS] -- CMD...\n       %(prog)s [OPTIONS] SCRIPT [ARG...]",
    )
    request, _ = _read_request(parser, argv, scripts=True)
    if request.get("execution", {}).get("input") == b"-":
        raise BadInput("--input: a queued job cannot read this command's input. Name a file, or use `xce run`.")
    job = _job_of(connect_or_start().write("Submit", **request))
    try:
        os.write(sys.stdout.fileno(), b"%d\n" % job)
    except OSError as error:
        raise XceError(f"Job {job} is queued, but its id could not be printed: {error.strerror}.") from None


def run(prog: str, argv: list[str]) -> int:
    from xce.client.attendant import Attendant  # `submit` does not pay for the import

    parser = Parser(
        prog,
        "Run one job, stream its output, and exit with its status. Ctrl-C cancels it.",
        "xce run --cpus 2 --time 10m -- python train.py",
        usage="%(prog)s [OPTIONS] -- CMD...",
    )
    parser.add_argument("--pty", action="store_true", help="give it a terminal, joined to this one")
    request, arguments = _read_request(parser, argv, scripts=False)
    if request["options"].keys() & {"array", "max_running", "items"}:
        raise BadInput("`xce run` runs one job. For an array, use `xce submit` and then `xce wait`.")
    execution = request.get("execution", {})
    if arguments.pty and ("input" in execution or request["options"].keys() & {"output", "error"}):
        raise BadInput("With --pty the job's streams are its terminal, so leave out --input, --output and --error.")
    if forwarded := execution.get("input") == b"-":
        del execution["input"]
    attendant = Attendant(connect_or_start(), say, "terminal" if arguments.pty else "pipes" if forwarded else None)
    return attendant.attend(_job_of(attendant.submit(request)))


def _read_request(parser: Parser, argv: list[str], *, scripts: bool) -> tuple[dict[str, Any], argparse.Namespace]:
    _add_options(parser)
    if not scripts:
        parser.hide("--array", "--each-line", "--max-failures")
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    divider = argv.index("--") if "--" in argv else len(argv)
    arguments = parser.parse_args(argv[:divider])
    given = _given(arguments)
    words = arguments.words + argv[divider:] if arguments.words else argv[divider + 1 :]
    if not words and "each_line" not in given:
        parser.error("Give a command after --" + ", or a script" * scripts)
    name, script = words[0] if words else given["each_line"], None
    if scripts and arguments.words:
        if name == "-" == given.get("each_line"):
            raise BadInput("Standard input can hold the script or the list, but not both.")
        script, words = read_script(name, before_divider=divider < len(argv)), words[1:]
        given = job_options.overlay(_directives(script, name), given)
        if words and words[0].partition("=")[0] in parser.long_options():
            say(f"{words[0]} comes after the script, so it goes to the script and not to XCE.")
    elif words:
        _check_command(name, given)

    options = job_options.to_request(given)
    options.setdefault("name", parse_text(os.path.basename(name)[:255]))
    options["cwd"] = options.get("cwd") or here()
    options["environment"] = own_environment() + options["environment"]
    request = {"options": options, "argv": list(map(os.fsencode, words)), "script": script, **own_settings()}
    execution_options.add_to_request(request, given)
    return request, arguments


def _add_options(parser: Parser) -> None:
    job_options.add_job_options(parser)
    execution_options.add_execution_options(parser)


def _given(arguments: argparse.Namespace) -> job_options.Given:
    return job_options.given_options(arguments) | execution_options.given_options(arguments)


def _check_command(name: str, given: job_options.Given) -> None:
    """The job's host may have commands that this one lacks, so a doubtful one gets only a warning."""
    if not name:
        raise BadInput("The command is empty.")
    if re.match(r"[^/]*\s|\w+=", name):
        say(f"No shell runs the command, so '{name}' is taken for a program's name. For a shell: -- sh -c '...'")
    elif "/" not in name and "cwd" not in given and os.path.isfile(name):
        from shutil import which

        if which(name) is None:
            say(f"{name} is looked for in PATH. For the file in this folder, write ./{name}.")


def _directives(script: bytes, path: str) -> job_options.Given:
    parser, given = Parser("xce submit", add_help=False), job_options.Given()
    _add_options(parser)
    for place, words in directives(script, path):
        try:
            given = job_options.overlay(given, _given(parser.parse_args(words)))
        except BadInput as error:
            raise BadInput(f"{place}: {error}") from None
    return given


def _job_of(answer: dict[str, Any]) -> int:
    if answer["warning"]:
        say(answer["warning"])
    return int(answer["results"][0]["job"])
