"""What every submitting command needs: a cluster, and what a job takes from this process."""

import os
import resource
from collections.abc import Callable
from typing import Any

from xce.cli.terminal import say
from xce.client.connection import Connection
from xce.home import Home
from xce.model.limits import CARRIED_LIMITS


def connect_or_start(tell: Callable[[str], object] = say) -> Connection:
    """Starts a personal cluster if there is none, or if `xce up` looks after it and it is not running."""
    home = Home.find()
    answers = False
    if home.exists():
        connection = Connection(home)
        if not os.path.exists(home.up_settings):
            return connection
        # Without its supervisor, a cluster that answers may have no worker, and would never get one.
        if (answers := connection.connect()) and any(daemon.role == "supervisor" for daemon in home.daemons()):
            return connection
        connection.close()
    from xce.cli.personal import bring_up  # only a first command pays for the import

    if bring_up(home) and not answers:
        tell(f"Started a personal cluster in {home.path}. `xce down` stops it.")
    return Connection(home)


def own_environment() -> list[bytes]:
    """As this command was given it: in the C locale, Python adds an LC_CTYPE to os.environ."""
    with open("/proc/self/environ", "rb") as file:
        return [variable for variable in file.read().split(b"\0") if b"=" in variable]


def own_settings() -> dict[str, Any]:
    """The fields of a submission that a job takes from this process."""
    os.umask(umask := os.umask(0o077))
    limits = {name: resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))[0] for name in CARRIED_LIMITS}
    return {"umask": umask, "limits": limits, "host": os.uname().nodename}
