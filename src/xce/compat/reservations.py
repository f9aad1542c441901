"""The hosts of a reservation, for a job that names one."""

from xce.client.connection import Connection
from xce.client.jobs import Row
from xce.model.errors import BadInput, suggest


def host_patterns(config: Row, section: Row) -> list[str]:
    """Those of a queue or a reservation. None at all holds no host back."""
    return [*section["hosts"], *(each for group in section["host_groups"] for each in config["host_groups"][group])]


def reserved_hosts(connection: Connection, name: str) -> list[str]:
    config = connection.call("ShowConfig")
    if name not in config["reservations"]:
        problem = f"There is no reservation '{name}'. {suggest(name, config['reservations'])}"
        raise BadInput(problem, "no_such_reservation", name)
    return host_patterns(config, config["reservations"][name])
