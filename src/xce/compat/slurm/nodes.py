"""XCE's hosts and queues as Slurm's nodes and partitions."""

from typing import NamedTuple

from xce.client.connection import Connection
from xce.client.jobs import Row
from xce.compat.reservations import host_patterns
from xce.compat.slurm import hostlists
from xce.model import limits
from xce.model.host_names import HostSet
from xce.model.units import seconds

# The long and the short name of each, in the order in which sinfo sorts them.
STATES = {"down": "down", "draining": "drng", "drained": "drain", "mixed": "mix", "allocated": "alloc", "idle": "idle"}
_TAKES_NO_JOBS = {"CLOSED", "LOCKEDU", "LOCKEDW", "BUSY"}


class Partition(NamedTuple):
    name: str
    default: bool
    priority: int
    state: str
    most_time: float | None
    default_time: float | None
    most_nodes: int | None
    hosts: list[Row]


def read_cluster(connection: Connection) -> tuple[list[Partition], list[Row]]:
    config, queues = connection.call("ShowConfig"), connection.call("Queues")
    hosts = sorted(connection.call("Hosts"), key=lambda host: hostlists.natural(host["name"]))
    partitions = []
    for queue in sorted(queues, key=lambda queue: (not queue["default"], queue["name"])):
        if (settings := config["queues"].get(queue["name"])) is None:  # it was added between the requests
            continue
        allowed = HostSet(host_patterns(config, settings) or ["*"])
        closed, stopped = "CLOSED" in queue["status"], bool({"PAUSED", "LOCKEDW"} & set(queue["status"]))
        most, usual = (settings[section]["time"] for section in ("maximums", "defaults"))
        partitions.append(
            Partition(
                queue["name"],
                queue["default"],
                queue["priority"],
                ("inactive" if stopped else "drain") if closed else "down" if stopped else "up",
                (most and seconds(most)) or None,
                (usual and seconds(usual)) or None,
                settings["maximums"]["hosts"],
                [host for host in hosts if host["name"] in allowed],
            )
        )
    return partitions, hosts


def state_of(host: Row) -> str:
    if "UNAVAIL" in host["status"]:
        return "down"
    if _TAKES_NO_JOBS & set(host["status"]):
        return "draining" if host["slots_used"] else "drained"
    return "idle" if not host["slots_used"] else "mixed" if host["slots_used"] < host["slots"] else "allocated"


def responds(host: Row) -> bool:
    return not {"UNAVAIL", "DISCONNECTED"} & set(host["status"])


def reason_of(host: Row) -> str:
    if not responds(host):
        return "Not responding"
    return str(host["detail"] or ",".join(host["status"])) if _TAKES_NO_JOBS & set(host["status"]) else ""


def megabytes(size: int) -> int:
    return size // limits.MIB


def gres_of(host: Row, amount: str = "total") -> str:
    amounts = {resource["name"]: resource[amount] for resource in host["resources"]}
    if any(name.startswith("gpus:") for name in amounts):
        amounts.pop("gpus", None)
    named = ((name.replace("gpus", "gpu", name.partition(":")[0] == "gpus"), n) for name, n in amounts.items())
    return ",".join(f"{name}:{n}" for name, n in named)
