"""Slurm's features, in terms of XCE's hosts."""

from xce.client.connection import Connection, Reply
from xce.compat.slurm.dialect import Rejected
from xce.compat.slurm.values import parse_constraint
from xce.model.errors import BadInput, suggest


def features_of(host: Reply) -> list[str]:
    true = (name for name, setting in host["variables"].items() if setting.lower() in ("1", "true", "yes"))
    return sorted({*host["groups"], *true})


def selection_for(connection: Connection, constraint: str) -> str:
    hosts = connection.call("Hosts")
    groups = {group for host in hosts for group in host["groups"]}
    known = {feature for host in hosts for feature in features_of(host)}

    def condition(feature: str) -> str:
        if feature not in known:
            raise BadInput(f"No host has the feature '{feature}'. {suggest(feature, known)}")
        return f"group == '{feature}'" if feature in groups else feature

    try:
        return parse_constraint(constraint, condition)
    except BadInput as error:
        raise Rejected("Invalid feature specification", error) from None
