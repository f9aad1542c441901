"""`xce host` and `xce queue`."""

import os
import time

from xce.cli.parsing import Parser, checked
from xce.cli.terminal import print_line, say
from xce.cli.values import parse_name, parse_text
from xce.client.connection import Connection
from xce.home import Home
from xce.model.errors import BadInput
from xce.model.members import Role, secret_hash
from xce.model.text import count
from xce.model.units import format_duration, parse_duration, seconds

_HOST_ACTIONS = {
    "close": ("start no new jobs on it", "takes no new jobs; those that it runs go on"),
    "open": ("undo close", "is open"),
    "lock": ("start no new jobs on it, whether or not it is closed", "is locked, and takes no new jobs"),
    "unlock": ("undo lock", "is unlocked"),
    "forget": (
        "give up a host that will not return: requeue its jobs, and end its --no-rerun ones as lost",
        "is forgotten, and all that it held is free",
    ),
}
_QUEUE_ACTIONS = {
    "close": "takes no new jobs; those in it go on",
    "open": "takes new jobs",
    "pause": "starts no jobs, but still takes them",
    "resume": "starts jobs",
}


def host(prog: str, argv: list[str]) -> int:
    parser = Parser(prog, "Control a host, or bring in a new one.", "xce host close node7\nxce host invite node8")
    parser.hints["list"] = "`xce hosts` lists them."

    def action(name: str, summary: str, options: str = "") -> Parser:
        command = parser.add_action(name, summary, f"{prog} {name} node7{options}")
        command.add_argument("name", type=checked(parse_name if name == "invite" else parse_text), metavar="NAME")
        return command

    for name, (summary, _) in _HOST_ACTIONS.items():
        shuts = name in ("close", "lock")
        action(name, summary, " --reason 'bad fan'" * shuts).add_argument(
            "--reason", type=checked(parse_text), default="", help="shown by `xce hosts`" if shuts else "for the log"
        )
    drain = action("drain", "close it, and wait until its jobs have ended", " --timeout 2h")
    drain.add_argument("--reason", type=checked(parse_text), default="draining", help="shown by `xce hosts`")
    drain.add_argument("--timeout", type=checked(seconds), metavar="DURATION", help="give up after this long")
    invite = action("invite", "print the one-time token with which another machine joins", " --trusted")
    invite.add_argument("--trusted", action="store_true", help="users may give commands there, so its root is trusted")
    invite.add_argument("--role", choices=("worker", "scheduler", "controller", "api"), default="worker")
    invite.add_argument("--expires", type=checked(parse_duration), default="1h", metavar="DURATION", help="(1h)")
    action(
        "revoke", "make its certificates and tokens void, and cut it off; a dead controller is named by its HOST:PORT"
    )
    arguments = parser.parse_args(argv)

    connection, name = Connection(Home.find()), arguments.name
    match arguments.action:
        case "invite":
            print(_invite(connection, name, arguments.role, arguments.trusted, max(arguments.expires, 1)))
        case "revoke":
            connection.write("Revoke", name=name)
            is_controller = ":" in name
            print_line(
                f"The controller at {name} is retired."
                if is_controller
                else f"The certificates and tokens of {name} are void."
            )
            if any(host["name"] == name for host in connection.call("Hosts")):
                print_line(f"`xce host forget {name}` frees its jobs.")
        case "drain":
            connection.write("ControlHost", action="close", host=name, reason=arguments.reason)
            return _await_idle(connection, name, arguments.timeout)
        case other:
            connection.write("ControlHost", action=other, host=name, reason=arguments.reason)
            print_line(f"Host {name} {_HOST_ACTIONS[other][1]}.")
    return 0


def _invite(connection: Connection, name: str, role: Role, trusted: bool, valid_for: int) -> str:
    from xce.net.enrolment import JoinToken

    if trusted and role == "scheduler":
        raise BadInput("A scheduler takes no commands, so leave out --trusted. A login host runs a worker.")
    if trusted and role == "api":
        raise BadInput("An API server passes on its users' tokens and vouches for nobody, so leave out --trusted.")
    secret = os.urandom(24)
    parts = connection.write(
        "Invite", name=name, role=role, trusted=trusted, secret_hash=secret_hash(secret), valid_for=valid_for
    )
    command = f"xce {role} --listen {name}:PORT" if role in ("controller", "api") else f"xce {role}"
    say(f"On {name}, run `{command} --join TOKEN` within {format_duration(valid_for)}. The token works once.")
    return str(JoinToken(name=name, role=role, secret=secret, **parts))


def _await_idle(connection: Connection, name: str, timeout: float | None) -> int:
    began, said = time.monotonic(), 0
    while busy := sum(host["slots_used"] for host in connection.call("Hosts") if host["name"] == name):
        if timeout is not None and time.monotonic() - began >= timeout:
            say(f"Host {name} is closed, but still has {count(busy, 'slot')} in use.")
            return 1
        if busy != said:
            say(f"Host {name} is closed. Waiting for {count(said := busy, 'slot')} to come free.")
        time.sleep(0.5)
    print_line(f"Host {name} is closed and idle.")
    return 0


def queue(prog: str, argv: list[str]) -> None:
    parser = Parser(
        prog,
        "close, open     refuse new jobs, or take them again\n"
        "pause, resume   start none of its jobs, or start them again",
        "xce queue pause normal",
    )
    parser.hints["list"] = "`xce queues` lists them."
    parser.add_argument("action", choices=_QUEUE_ACTIONS)
    parser.add_argument("name", type=checked(parse_text), metavar="NAME")
    arguments = parser.parse_args(argv)
    Connection(Home.find()).write("ControlQueue", action=arguments.action, queue=arguments.name)
    print_line(f"Queue {arguments.name} {_QUEUE_ACTIONS[arguments.action]}.")
