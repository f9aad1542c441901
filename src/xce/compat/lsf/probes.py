"""The commands with which clients find out how a cluster is set up. They also answer before there is a cluster."""

import os
from typing import Any

from xce import __version__
from xce.client.connection import Connection
from xce.compat.lsf import settings
from xce.compat.lsf.errors import Rejected
from xce.compat.lsf.tables import aligned, print_lines
from xce.compat.options import Given, Table, works
from xce.home import Home

LSID = Table("", "Name the cluster, which is always `xce`, and the host of its primary controller.")
LSCLUSTERS = Table("[-w]", "The same, with the number of hosts.", works("-l -w", "", "the same line"))
BPARAMS = Table(
    "[-a]", "Show the default queue.", works("-l -a", "", "as parameters, with those that clients ask about")
)
BADMIN = Table(
    "showconf mbd", "Show the settings that clients ask about. `xce host`, `xce queue` and `xce config` do the rest."
)
LSADMIN = Table("showconf lim", "The same.")


def _ask(op: str) -> Any:
    """None where the first bsub would start a cluster."""
    home = Home.find()
    if not home.exists() or (os.path.exists(home.up_settings) and not home.daemons()):
        return None
    return Connection(home).call(op)


def _primary() -> str:
    host = status["primary"].rpartition(":")[0].strip("[]") if (status := _ask("Status")) else "127.0.0.1"
    return os.uname().nodename if host == "127.0.0.1" else host


def lsid(_: Given) -> None:
    product = f"XCE {__version__}, with the commands of LSF"
    print_lines([product, "", f"My cluster name is {settings.CLUSTER}", f"My master name is {_primary()}"])


def lsclusters(_: Given) -> None:
    hosts, widths = len(_ask("Hosts") or ()), (-14, -8, -18, 10, 8, 8)
    header = "CLUSTER_NAME", "STATUS", "MASTER_HOST", "ADMIN", "HOSTS", "SERVERS"
    print_lines(aligned(cells, widths) for cells in (header, (settings.CLUSTER, "ok", _primary(), "-", hosts, hosts)))


def bparams(given: Given) -> None:
    queue = next((queue["name"] for queue in _ask("Queues") or () if queue["default"]), "")
    if "-a" not in given:
        print_lines([f"Default Queues:  {queue}".strip()])
        return
    parameters = {"DEFAULT_QUEUE": queue, "CLEAN_PERIOD": 3600, "RESOURCE_RESERVE_PER_TASK": "N"}
    print_lines(
        ["lsb.params configuration", *(f"\t{name} = {value}".expandtabs() for name, value in parameters.items())]
    )


def _show_configuration(given: Given, command: str) -> None:
    if given.operands[:1] != ["showconf"]:
        raise Rejected(f"{command}: only showconf is supported. See `xce host`, `xce queue` and `xce config`.")
    values = {name: os.environ.get(name) or settings.OWN_FOLDER for name in ("LSF_CONFDIR", "LSF_ENVDIR")}
    values |= {"LSB_SHAREDIR": Home.find().path, "LSB_JOB_MEMLIMIT": "Y", "LSF_UNIT_FOR_LIMITS": settings.memory_unit()}
    print_lines([f"Configuration of {settings.CLUSTER}", *(f"    {name} = {value}" for name, value in values.items())])


def badmin(given: Given) -> None:
    _show_configuration(given, "badmin")


def lsadmin(given: Given) -> None:
    _show_configuration(given, "lsadmin")
