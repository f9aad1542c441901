"""`xce init`, `up`, `down` and `status`."""

import json
import os
import time

from xce.cli.daemons import parse_addresses
from xce.cli.parsing import Parser, checked, whole
from xce.cli.terminal import print_line, print_table
from xce.client.connection import Connection
from xce.home import Home, is_locked
from xce.model.errors import BadInput, XceError
from xce.model.ranges import format_job
from xce.model.text import count

_STATUS_PATIENCE = 5  # longer than a failover, but short enough for a health check
_KEEPER_PATIENCE = 10


def init(prog: str, argv: list[str]) -> None:
    from xce.cli import config, new_home, store_options
    from xce.model.config import Config

    parser = Parser(
        prog,
        "Make a cluster in XCE_HOME. Without --controllers it is a personal one, which `xce up` can start.",
        "xce init --controllers 127.0.0.1:7411,127.0.0.1:7412 --config xce.yaml",
    )
    parser.add_argument(
        "--controllers",
        type=checked(parse_addresses),
        default=[],
        metavar="HOST:PORT,...",
        help="where its controllers will listen; the cluster then serves every user",
    )
    parser.add_argument("--config", metavar="FILE", help="its first configuration")
    store_options.add_store_options(parser)
    arguments = parser.parse_args(argv)
    if (store := store_options.store_settings(arguments)) and not arguments.controllers:
        raise BadInput("--store needs --controllers too: a personal cluster keeps its log in SQLite.")
    settings, home = (
        config.load(arguments.config) if arguments.config else Config(),
        Home.find(for_site=bool(arguments.controllers)),
    )
    with new_home.exclusively(home, personal=not arguments.controllers):
        if home.exists():
            raise XceError(f"There is a cluster in {home.path} already. For another, set XCE_HOME to a new folder.")
        if store:
            store_options.require_reachable(store)
        new_home.create(home, arguments.controllers, settings, store)
    start = "`xce controller`, `xce scheduler` and `xce worker`" if arguments.controllers else "`xce up`"
    print_line(f"Made a cluster in {home.path}. Start it with {start}.")


def up(prog: str, argv: list[str]) -> None:
    from xce.cli.personal import bring_up

    parser = Parser(prog, "Start a personal cluster in the background. It needs no root.", "xce up --slots 16")
    parser.add_argument(
        "--slots", type=whole(0, 1 << 20), metavar="N", help="by default as last time, or one for each CPU"
    )
    slots, home = parser.parse_args(argv).slots, Home.find()
    started = bring_up(home, slots)
    total = sum(host["slots"] for host in Connection(home).call("Hosts") if not host["status"])
    print_line(f"The cluster in {home.path} is {'up' if started else 'running'}, with {count(total, 'slot')}.")


def down(prog: str, argv: list[str]) -> None:
    from xce.cli.personal import bring_down, require_personal

    description = "Stop a personal cluster. Running jobs go on, and the queue and the history are kept."
    Parser(prog, description, "xce cancel --state RUN,PEND   # only if they should not go on\nxce down").parse_args(
        argv
    )
    home = Home.find()
    if not home.exists():
        print_line(f"There is no cluster in {home.path}.")
        return
    require_personal(home)
    print_line(f"The cluster in {home.path} {'has stopped' if bring_down(home) else 'was not running'}.")
    if running := [job for name in sorted(os.listdir(home.workers)) for job in _still_running(home, name)]:
        print(f"{count(len(running), 'job')} will go on running, and the next `xce up` records how each ended:")
        print_table(("JOB", "NAME", "HOST"), running)


def _still_running(home: Home, worker: str) -> list[tuple[str, str, str]]:
    """Waits for a keeper that has nothing to keep it."""
    from xce.worker.keeper.folder import Folder
    from xce.worker.keeper.procs import boot_id
    from xce.worker.keeper.spool import Spool

    folder, deadline = Folder(os.path.join(home.workers, worker)), time.monotonic() + _KEEPER_PATIENCE
    while True:
        kept = is_locked(folder.keeper_lock)
        tasks = [task for task in Spool(folder.spool).peek().running.values() if task.boot_id == boot_id()]
        if any(task.stop_reason is None for task in tasks) or not kept or time.monotonic() > deadline:
            return [
                (format_job(task.attempt.job, task.attempt.index if task.spec.array else None), task.spec.name, worker)
                for task in tasks
            ]
        time.sleep(0.02)


def status(prog: str, argv: list[str]) -> None:
    parser = Parser(
        prog, "Show the primary and the daemons. The status is 1 if there is no primary.", "xce status --json"
    )
    parser.add_json()
    parser.no_operand = "It shows the cluster; for a job, use `xce jobs JOB`."
    as_json, home = parser.parse_args(argv).json, Home.find()
    found = Connection(home, _STATUS_PATIENCE).status()
    found["daemons"].sort(key=lambda daemon: (daemon["role"], daemon["name"] != found["primary"], daemon["name"]))
    if as_json:
        print(json.dumps(found, indent=2))
        return
    print_line(f"The cluster in {home.path} has its primary at {found['primary']}.")
    print_table(
        ("ROLE", "PID", "NAME"), [(daemon["role"], daemon["pid"], daemon["name"]) for daemon in found["daemons"]]
    )
    for fault in found["faults"]:
        print_line(f"Fault: {fault}")
