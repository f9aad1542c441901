"""`xce host` and `xce queue`."""

from xce.cli.parsing import Parser, checked, parse_text
from xce.client.connection import Connection
from xce.home import Home

_HOST_ACTIONS = {
    "close": "takes no new jobs; those that it runs go on",
    "open": "is open",
    "lock": "is locked, and takes no new jobs",
    "unlock": "is unlocked",
    "forget": "is forgotten, and all that it held is free",
}
_QUEUE_ACTIONS = {
    "close": "takes no new jobs; those in it go on",
    "open": "takes new jobs",
    "pause": "starts no jobs, but still takes them",
    "resume": "starts jobs",
}


def host(prog: str, argv: list[str]) -> None:
    parser = Parser(
        prog,
        "close, lock   start no new jobs on the host; open and unlock undo them\n"
        "forget        for a host that will not return: requeue its jobs, and end its --no-rerun ones as lost",
        "xce host close node7 --reason 'bad fan'",
    )
    parser.add_argument("action", choices=_HOST_ACTIONS)
    parser.add_argument("name", type=checked(parse_text), metavar="NAME")
    parser.add_argument("--reason", type=checked(parse_text), default="", help="shown by `xce hosts`")
    arguments = parser.parse_args(argv)
    Connection(Home.find()).write("ControlHost", action=arguments.action, host=arguments.name, reason=arguments.reason)
    print(f"Host {arguments.name} {_HOST_ACTIONS[arguments.action]}.")


def queue(prog: str, argv: list[str]) -> None:
    parser = Parser(
        prog,
        "close, open     refuse new jobs, or take them again\n"
        "pause, resume   start none of its jobs, or start them again",
        "xce queue pause normal",
    )
    parser.add_argument("action", choices=_QUEUE_ACTIONS)
    parser.add_argument("name", type=checked(parse_text), metavar="NAME")
    arguments = parser.parse_args(argv)
    Connection(Home.find()).write("ControlQueue", action=arguments.action, queue=arguments.name)
    print(f"Queue {arguments.name} {_QUEUE_ACTIONS[arguments.action]}.")
