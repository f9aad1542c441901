"""The commands that control jobs. Each returns once its change is committed."""

import re
from typing import Any

from xce.cli import job_options
from xce.cli.parsing import Parser, checked
from xce.cli.pending import hosts_yet_to_act
from xce.cli.selection import Selection, add_selection
from xce.cli.terminal import say
from xce.client.connection import Connection
from xce.client.jobs import Ref, batches
from xce.home import Home
from xce.model.errors import XceError
from xce.model.option_values import SCOPES, parse_signal
from xce.model.ranges import format_ref
from xce.model.text import count


def cancel(prog: str, argv: list[str]) -> int:
    parser = _parser(
        prog,
        "End jobs. A running one gets SIGTERM, and SIGKILL after kill_grace.",
        "12 13_4\nxce cancel --name 'sim*' --state PEND",
    )
    parser.add_argument(
        "--force", action="store_true", help="end it now, without waiting for a host that is out of contact"
    )
    arguments = parser.parse_intermixed_args(argv)
    return _control(Selection.of(arguments), "force-cancel" if arguments.force else "cancel", "Cancelled")


def hold(prog: str, argv: list[str]) -> int:
    parser = _parser(prog, "Keep pending jobs from starting.", "12")
    return _control(Selection.of(parser.parse_intermixed_args(argv)), "hold", "Held")


def release(prog: str, argv: list[str]) -> int:
    parser = _parser(prog, "Let held jobs start.", "--state HELD")
    return _control(Selection.of(parser.parse_intermixed_args(argv)), "release", "Released")


def suspend(prog: str, argv: list[str]) -> int:
    parser = _parser(prog, "Pause running jobs. They keep what they hold, and their run limits wait.", "12")
    return _control(Selection.of(parser.parse_intermixed_args(argv)), "suspend", "Suspended")


def resume(prog: str, argv: list[str]) -> int:
    parser = _parser(prog, "Let suspended jobs go on.", "12")
    return _control(Selection.of(parser.parse_intermixed_args(argv)), "resume", "Resumed")


def requeue(prog: str, argv: list[str]) -> int:
    parser = _parser(
        prog, "Run jobs again. A running one is stopped first, and a cancelled one stays cancelled.", "12 --failed"
    )
    parser.add_argument(
        "--failed", action="store_true", help="only what failed, and what --max-failures kept from starting"
    )
    arguments = parser.parse_intermixed_args(argv)
    action, done = ("requeue-failed", "Requeued what failed in") if arguments.failed else ("requeue", "Requeued")
    return _control(Selection.of(arguments), action, done, ended=arguments.failed)


def signal(prog: str, argv: list[str]) -> int:
    parser = _parser(prog, "Send a signal to every process of running jobs.", "--signal USR1 12\nxce signal USR1 12")
    parser.add_argument("-s", "--signal", type=checked(parse_signal), required=True, help="a name or a number")
    parser.add_argument(
        "--to", choices=SCOPES, default="all", help="only the job's own command, or only launched tasks"
    )
    if argv and re.fullmatch(r"[A-Za-z]\w*|-[A-Z0-9]+", argv[0]):  # USR1, or -USR1 and -10 as for `kill`
        argv = ["--signal", argv[0].removeprefix("-"), *argv[1:]]
    arguments = parser.parse_intermixed_args(argv)
    return _control(Selection.of(arguments), "signal", "Signalled", signal=arguments.signal, scope=arguments.to)


def modify(prog: str, argv: list[str]) -> int:
    parser = Parser(
        prog,
        "Change a pending job's options, or a running job's --time and labels. What is left out stays as it is.\n"
        "With a JOB, --name and --queue are changes. Without one, they select. --label never selects.",
        "xce modify 12 --time 4h\nxce modify --name 'sim*' --priority 10",
    )
    add_selection(parser, name_and_queue=False)
    job_options.add_job_options(parser)
    arguments = parser.parse_intermixed_args(argv)
    selection = Selection.of(arguments, ("user",) if arguments.jobs else ("name", "queue", "user")).require()
    given = {
        name: value for name, value in job_options.given_options(arguments).items() if name not in selection.filters
    }
    selection.to_control = True
    if not given:
        parser.error("Give an option to change")
    options, connection = job_options.to_request(given), Connection(Home.find())
    refs = selection.resolve_some(connection, ended=False)
    return _send(connection, selection, refs, "Modified", "Modify", options=options)


def _parser(prog: str, description: str, example: str) -> Parser:
    parser = Parser(prog, description, f"{prog} {example}")
    add_selection(parser)
    return parser


def _control(selection: Selection, action: str, done: str, *, ended: bool = False, **more: object) -> int:
    selection.require().to_control = True
    connection = Connection(Home.find())
    refs = selection.resolve_some(connection, ended=ended)
    return _send(connection, selection, refs, done, "Control", action=action, states=selection.states, **more)


def _send(connection: Connection, selection: Selection, refs: list[Ref], done: str, op: str, **fields: object) -> int:
    answers = [connection.write(op, jobs=batch, **fields) for batch in batches(refs)]
    results = [result for answer in answers for result in answer["results"]]
    succeeded = [(ref, result) for ref, result in zip(refs, results, strict=True) if not result["problem"]]
    problems = [
        f"Job {format_ref(ref)} {result['problem']}."
        for ref, result in zip(refs, results, strict=True)
        if result["problem"]
    ]
    if succeeded:
        print(f"{done} {_what(succeeded)}. {hosts_yet_to_act([result for _, result in succeeded])}".rstrip())
        for warning in dict.fromkeys(answer["warning"] for answer in answers if answer["warning"]):
            say(warning)
    if not selection.named:  # a selection may well catch jobs that the action does not apply to
        if not succeeded:
            raise XceError(f"That applies to none of the selected jobs. {problems[0]}")
        return 0
    for problem in problems:
        say(problem)
    return 1 if problems else 0


def _what(succeeded: list[tuple[Ref, dict[str, Any]]]) -> str:
    jobs = f"job {format_ref(succeeded[0][0])}" if len(succeeded) == 1 else count(len(succeeded), "job")
    elements = sum(result["changed"] for _, result in succeeded)
    return f"{jobs} ({count(elements, 'element')})" if elements > len(succeeded) else jobs
