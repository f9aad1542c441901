"""The commands that run a daemon in the foreground. Each imports only its own daemon."""

import argparse
import os
import re
import socket

from xce.cli import sim
from xce.cli.parsing import Parser, checked, whole
from xce.cli.values import parse_name, parse_resource
from xce.home import Home, remove_files
from xce.model.address import format_address, is_loopback, parse_address
from xce.model.errors import BadInput
from xce.net import logs


def default_name() -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", socket.gethostname().partition(".")[0]).lstrip("-")[:63] or "localhost"


def parse_addresses(text: str) -> list[str]:
    addresses = [parse_address(part) for part in text.split(",")]
    if any(port == 0 for _, port in addresses):
        raise BadInput("nobody could connect to port 0.")
    return [format_address(*address) for address in addresses]


def _add_controller_option(parser: Parser) -> None:
    parser.add_argument(
        "--controller",
        type=checked(parse_addresses),
        action="extend",
        default=[],
        metavar="HOST:PORT",
        help="replaces the addresses from `xce init`, for a tunnel or a proxy; repeatable",
    )


def _parse_with_shared_options(parser: Parser, argv: list[str]) -> argparse.Namespace:
    parser.add_argument("--join", metavar="TOKEN", help="from `xce host invite`; needed only the first time")
    parser.add_argument("--log-format", choices=logs.FORMATS, help="of what it writes to stderr (text)")
    arguments = parser.parse_args(argv)
    if arguments.log_format:
        os.environ[logs.FORMAT_VARIABLE] = arguments.log_format
    return arguments


def _home_and_name(role: str, arguments: argparse.Namespace, listen: str | None = None) -> tuple[Home, str]:
    from xce.cli import joining

    home, name = Home.find(for_site=bool(arguments.join)), getattr(arguments, "name", None)
    if arguments.join:
        name = joining.join(home, arguments.join, role, name, getattr(arguments, "controller", []), listen)
    home.cluster()  # says so if there is none
    return home, name or joining.enrolled_name(home, role) or default_name()


def controller(prog: str, argv: list[str]) -> None:
    parser = Parser(
        prog,
        "Run a controller in the foreground. A second one in the same XCE_HOME is a standby.",
        "xce controller --listen 127.0.0.1:7411",
    )
    parser.add_argument(
        "--listen",
        type=checked(parse_address),
        metavar="HOST:PORT",
        help="by default as at --join, the first free address from `xce init`, or any port on loopback",
    )
    arguments = _parse_with_shared_options(parser, argv)
    listen = arguments.listen
    if arguments.join and (listen is None or listen[0] in ("0.0.0.0", "::") or not listen[1]):
        raise BadInput("With --join, give --listen the address at which other machines reach this one.")
    home, _ = _home_and_name("controller", arguments, listen and format_address(*listen))
    cluster, taken = home.cluster(), {daemon.name for daemon in home.daemons()}
    free = [parse_address(address) for address in cluster.controllers if address not in taken]
    host, port = listen or next(iter(free), ("127.0.0.1", 0))
    if cluster.personal and not is_loopback(host):
        raise BadInput("A personal cluster listens only on loopback. For a site, use `xce init --controllers`.")

    from xce.controller.daemon import ControllerDaemon
    from xce.net.runtime import run_daemon

    remove_files(home.stopped_marker)
    run_daemon("controller", ControllerDaemon(home, host, port).run())


def scheduler(prog: str, argv: list[str]) -> int | None:
    parser = Parser(
        prog,
        "Run a scheduler in the foreground, or with -s replay what one recorded.",
        "xce scheduler\nxce_scheduler -s $XCE_HOME/recording --sim-verify",
    )
    _add_controller_option(parser)
    sim.add_replay_options(parser)
    arguments = _parse_with_shared_options(parser, argv)
    if (status := sim.replay_if_asked(arguments)) is not None:
        return status

    from xce.net.runtime import run_daemon
    from xce.scheduler.daemon import SchedulerDaemon

    run_daemon("scheduler", SchedulerDaemon(*_home_and_name("scheduler", arguments), arguments.controller).run())
    return None


def worker(prog: str, argv: list[str]) -> None:
    parser = Parser(
        prog,
        "Run a worker in the foreground. Its jobs go on if it is stopped, and are reported when it is back.",
        "xce worker --name big --slots 64 --resource scratch=2",
    )
    parser.add_argument("--name", type=checked(parse_name), help="by default the host's name")
    parser.add_argument("--slots", type=whole(0, 1 << 20), metavar="N", help="by default one for each CPU")
    parser.add_argument(
        "--resource",
        type=checked(parse_resource),
        action="append",
        default=[],
        metavar="NAME=N",
        help="a resource that this host has; repeatable",
    )
    _add_controller_option(parser)
    arguments = _parse_with_shared_options(parser, argv)

    from xce.net.runtime import run_daemon
    from xce.worker.daemon import WorkerDaemon
    from xce.worker.machine import discover

    logs.configure("worker")  # discovery may have a driver to complain of
    info = discover(arguments.slots, dict(arguments.resource))
    run_daemon("worker", WorkerDaemon(*_home_and_name("worker", arguments), info, arguments.controller).run())


def api(prog: str, argv: list[str]) -> None:
    from xce.api import listener

    parser = Parser(
        prog,
        "Serve the HTTP API and the dashboard in the foreground. Only on a controller's loopback is it without TLS.",
        "xce api --listen 0.0.0.0:7443 --cert web.pem --key web.key",
    )
    parser.add_argument(
        "--listen",
        type=checked(parse_address),
        metavar="HOST:PORT",
        help="by default loopback, on the port it had last",
    )
    parser.add_argument("--url", type=checked(listener.parse_url), help="how users reach it, if that is by a proxy")
    parser.add_argument("--cert", metavar="FILE", help="its TLS certificate, in PEM; by default it signs one itself")
    parser.add_argument("--key", metavar="FILE", help="that certificate's key, unless it is in the same file")
    parser.add_argument("--on-demand", action="store_true", help=argparse.SUPPRESS)  # for `xce up`
    _add_controller_option(parser)
    arguments = _parse_with_shared_options(parser, argv)
    if arguments.key and not arguments.cert:
        raise BadInput("--key needs --cert too.")
    home, name = (Home.find(), default_name()) if arguments.on_demand else _home_and_name("api", arguments)
    with listener.open_door(home, arguments.listen, arguments.url, arguments.cert, arguments.key) as door:
        if arguments.on_demand:
            door.await_a_caller()

        from xce.api.daemon import serve
        from xce.net.runtime import run_daemon

        run_daemon("api", serve(home, name, door, arguments.controller))
