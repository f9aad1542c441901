"""`xce submit` and `xce run`."""

import argparse
import os
import resource
import signal
from typing import Any, NoReturn

from xce.cli import job_options
from xce.cli.job_files import directives, read_script
from xce.cli.parsing import Parser, parse_text
from xce.cli.terminal import say
from xce.client.connection import Connection, NoPrimary
from xce.client.jobs import OutputReader, progress, rows
from xce.home import Home
from xce.model.errors import BadInput, XceError
from xce.model.limits import CARRIED_LIMITS

_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_COULD_NOT_LAUNCH = 127


def submit(prog: str, argv: list[str]) -> None:
    parser = Parser(
        prog,
        "Queue a job, and print its id once it is durable. A script is copied now, and may hold #XCE lines.",
        "xce submit --cpus 4 --mem 8G --time 2h -- make -j4\n"
        "xce submit --each-line files.txt -- gzip {}\nxce submit job.sh",
        usage="%(prog)s [OPTIONS] -- CMD...\n       %(prog)s [OPTIONS] SCRIPT [ARG...]",
    )
    request = _read_request(parser, argv, scripts=True)
    print(_send(_connect(), request))


def run(prog: str, argv: list[str]) -> int:
    parser = Parser(
        prog,
        "Run one job, stream its output, and exit with its status. Ctrl-C cancels it.",
        "xce run --cpus 2 --time 10m -- python train.py",
        usage="%(prog)s [OPTIONS] -- CMD...",
    )
    request = _read_request(parser, argv, scripts=False)
    if request["options"].keys() & {"array", "max_running", "items"}:
        raise BadInput("`xce run` runs one job. For an array, use `xce submit` and then `xce wait`.")
    connection = _connect()
    connection.call("Status")  # the wait for a primary can be interrupted; the submission cannot
    for number in _INTERRUPTIONS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)
    signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTIONS)
    job = _send(connection, request | {"attached": True})
    try:
        return _attend(connection, job)
    except NoPrimary as error:
        raise XceError(f"{error} Job {job} goes on; `xce logs -f {job}` follows it.") from None


def _interrupt(number: int, _frame: object) -> NoReturn:
    raise KeyboardInterrupt(number)


def _attend(connection: Connection, job: int) -> int:
    from xce.cli.watch import copy_output  # `submit` does not pay for the import

    output = OutputReader(connection, job, None, follow=True)
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _INTERRUPTIONS)
        copy_output(output)
    except (KeyboardInterrupt, BrokenPipeError) as interruption:
        connection.close()
        connection.write("Control", action="cancel", jobs=[(job, None)])
        if isinstance(interruption, BrokenPipeError):
            return 128 + signal.SIGPIPE
        say(f"Cancelled job {job}, and waiting for it to stop. Ctrl-C again leaves at once.")
        copy_output(output)
        return 128 + int(interruption.args[0])
    except NoPrimary:
        raise
    except XceError as error:
        say(str(error))  # the output is out of reach, but the job's status is not
        list(progress(connection, [(job, None)], None, 30))
    (row,) = rows(connection, [(job, None)], each=True)
    if row["reason"] not in (None, "failed") or row["signal"]:
        say(f"Job {job} ended as {row['reason']}: {row['detail']}.")
    if row["state"] == "DONE":
        return 0
    if row["reason"] == "launch":
        return _COULD_NOT_LAUNCH
    return 128 + int(row["signal"]) if row["signal"] else row["exit_code"] or 1


def _read_request(parser: Parser, argv: list[str], *, scripts: bool) -> dict[str, Any]:
    job_options.add_job_options(parser)
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    divider = argv.index("--") if "--" in argv else len(argv)
    arguments = parser.parse_args(argv[:divider])
    given = job_options.given_options(arguments)
    words = arguments.words + argv[divider:] if arguments.words else argv[divider + 1 :]
    if not words and "each_line" not in given:
        parser.error("Give a command after --" + ", or a script" * scripts)
    name, script = words[0] if words else given["each_line"], None
    if scripts and arguments.words:
        script, words = read_script(name), words[1:]
        given = job_options.overlay(_directives(script, name), given)
        if words and words[0].partition("=")[0] in parser.long_options():
            say(f"{words[0]} comes after the script, so it goes to the script and not to XCE.")

    options = job_options.to_request(given)
    options.setdefault("name", parse_text(os.path.basename(name)[:255]))
    options["cwd"] = options.get("cwd") or job_options.here()
    options["environment"] = [b"=".join(variable) for variable in os.environb.items()] + options["environment"]
    umask = os.umask(0o077)
    limits = {name: resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))[0] for name in CARRIED_LIMITS}
    return {
        "options": options,
        "argv": list(map(os.fsencode, words)),
        "script": script,
        "umask": umask,
        "limits": limits,
    }


def _directives(script: bytes, path: str) -> job_options.Given:
    parser, given = Parser("xce submit", add_help=False), job_options.Given()
    job_options.add_job_options(parser)
    for place, words in directives(script, path):
        try:
            given = job_options.overlay(given, job_options.given_options(parser.parse_args(words)))
        except BadInput as error:
            raise BadInput(f"{place}: {error}") from None
    return given


def _connect() -> Connection:
    """Starts a personal cluster if there is none, or if `xce up` looks after it and it is not running."""
    home = Home.find()
    if home.exists():
        connection = Connection(home)
        if connection.connect() or not os.path.exists(home.up_settings):
            return connection
    from xce.cli.personal import bring_up  # only a first command pays for the import

    if bring_up(home):
        say(f"Started a personal cluster in {home.path}. `xce down` stops it.")
    return Connection(home)


def _send(connection: Connection, request: dict[str, Any]) -> int:
    answer = connection.write("Submit", **request)
    if answer["warning"]:
        say(answer["warning"])
    return int(answer["results"][0]["job"])
