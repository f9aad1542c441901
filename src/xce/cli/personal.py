"""Starting and stopping a personal cluster."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from xce.cli import new_home
from xce.cli.daemons import default_name
from xce.client.connection import Connection, NoPrimary
from xce.home import Daemon, Home, is_locked, read_json, remove_files, try_lock, write_durably
from xce.model.config import Config
from xce.model.errors import XceError
from xce.worker.keeper import procs

ROLES = ("controller", "scheduler", "worker", "api")
START_WITHIN = 120
STOP_WITHIN = 10


def supervisor_lock(home: Home) -> str:
    return os.path.join(home.run, "supervisor.lock")


def failure_note(home: Home) -> str:
    return os.path.join(home.run, "failure")


def require_personal(home: Home) -> None:
    if not home.cluster().personal:
        raise XceError(
            f"The cluster in {home.path} is a site's, so its daemons are started and stopped one by one. "
            "For a personal cluster, set XCE_HOME to another folder."
        )


def bring_up(home: Home, slots: int | None = None) -> bool:
    """Returns once every daemon serves, and says whether the cluster had to be started."""
    with new_home.exclusively(home):
        saved = read_json(home.up_settings) if os.path.exists(home.up_settings) else None
        settings = dict(saved or {"name": default_name(), "slots": None}) | ({} if slots is None else {"slots": slots})
        if home.exists():
            require_personal(home)
        # Before the cluster's own file, so that whoever finds that knows that it may start the cluster.
        for folder in (home.run, home.logs):
            os.makedirs(folder, 0o700, exist_ok=True)
        if settings != saved:
            write_durably(home.up_settings, json.dumps(settings).encode())
        if not home.exists():
            new_home.create(home, [], Config())
        remove_files(home.stopped_marker, failure_note(home))
        if saved is not None and settings != saved:
            stop([daemon for daemon in home.daemons() if (daemon.role, daemon.name) == ("worker", settings["name"])])
        started = _start_supervisor(home)
        try:
            _await_service(home)
        except XceError:
            if started:
                _stop_all(home)
            raise
        return started


def _start_supervisor(home: Home) -> bool:
    lock = try_lock(supervisor_lock(home))
    if lock is None:
        return False
    try:
        with open(os.path.join(home.logs, "supervisor.log"), "ab") as log:
            # A session of its own: neither Ctrl-C nor the end of this terminal reaches it.
            subprocess.Popen(
                [sys.executable, "-m", "xce.cli.supervisor"],
                env=os.environ | {"XCE_HOME": home.path},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock],
                start_new_session=True,
            )
    finally:
        os.close(lock)
    return True


def _await_service(home: Home) -> None:
    connection, deadline = Connection(home), time.monotonic() + START_WITHIN
    connection.patience = 0
    missing = set(ROLES)
    while time.monotonic() < deadline:
        with suppress(NoPrimary):  # it is still starting
            serving = connection.status()["daemons"]
            alive = {daemon.pid for daemon in home.daemons()}
            missing = set(ROLES[1:]) - {daemon["role"] for daemon in serving if daemon["pid"] in alive}
            if not missing and not any("RECONCILING" in host["status"] for host in connection.call("Hosts")):
                connection.close()
                return
        if os.path.exists(failure_note(home)):
            raise XceError(Path(failure_note(home)).read_text())
        if not is_locked(supervisor_lock(home)):
            raise XceError(f"The cluster's supervisor has exited. Its log is in {home.logs}.")
        time.sleep(0.02)
    raise XceError(
        f"The {' and '.join(sorted(missing))} did not come up in {START_WITHIN}s. The logs are in {home.logs}."
    )


def bring_down(home: Home) -> bool:
    """Returns once every daemon has gone, and says whether any ran. Keepers stay for as long as they have jobs."""
    with new_home.exclusively(home):
        ran = _stop_all(home)
        Path(home.stopped_marker).touch()
        return ran


def _stop_all(home: Home) -> bool:
    ran = False
    while (daemons := home.daemons()) or is_locked(supervisor_lock(home)):
        ran = True
        if is_locked(supervisor_lock(home)):
            daemons = [daemon for daemon in daemons if daemon.role == "supervisor"]  # it stops its own, in order
        stop(daemons, patience=STOP_WITHIN * (len(ROLES) + 1) if is_locked(supervisor_lock(home)) else STOP_WITHIN)
        time.sleep(0.01)
    return ran


def stop(daemons: list[Daemon], patience: float = STOP_WITHIN) -> None:
    # Not by pidfd, which Linux has only since 5.3, and conda's Python not at all.
    for process in filter(None, [procs.identify(daemon.pid) for daemon in daemons]):
        signals, deadline = [signal.SIGTERM, signal.SIGCONT], time.monotonic() + patience
        while procs.is_alive(process):
            with suppress(ProcessLookupError):  # it has gone by itself
                for number in signals:
                    os.kill(process[0], number)
            time.sleep(0.005)
            signals = [signal.SIGKILL] if time.monotonic() >= deadline else []
