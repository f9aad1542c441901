"""sacctmgr and sshare, as far as clients ask them which accounts there are. An account is a project."""

from typing import NamedTuple

from xce.client.connection import Connection
from xce.client.jobs import Row
from xce.compat.options import Given, Table, refused, works
from xce.compat.slurm import columns, jobs
from xce.compat.slurm.columns import Field
from xce.compat.slurm.dialect import CLUSTER
from xce.compat.slurm.reading import CLUSTERS, listed, names_cluster
from xce.compat.slurm.values import abbreviated, words
from xce.home import Home
from xce.model.errors import BadInput
from xce.model.users import unix_groups_of

SACCTMGR = Table(
    "[OPTIONS] list user|association|account|cluster|qos [NAME] [user=NAME] [format=FIELDS]",
    "List the projects that a user may name. There are none if the configuration has none, and then any name will do.",
    *columns.PARSABLE,
    works("-s --associations", "", "for a user, a line for each project"),
    works("-r --readonly", "", "it never changes anything"),
    refused("-i --immediate", "", "projects are changed with `xce config apply`"),
)
SSHARE = Table(
    "[OPTIONS]",
    "List the projects that a user may name. `xce usage` has the figures.",
    *columns.PARSABLE,
    works("-U --Users", "", "only lines with a user, as all are"),
    works("-u --users", "USERS", "by default you"),
    works("-A --accounts", "PROJECTS", "only these"),
    works("-o --format", "FIELD[%WIDTH],...", "Account, User or Cluster"),
    CLUSTERS,
    refused("-a --all", "", "XCE keeps no list of users; name them with -u"),
    refused("-l --long", "", "`xce usage` has the figures"),
)


class Association(NamedTuple):
    user: str = ""
    account: str = ""


_FIELDS: dict[str, Field[Association]] = columns.report_fields(
    Field("Account", lambda it: it.account, 10),
    Field("User", lambda it: it.user, 10),
    Field("Cluster", lambda it: CLUSTER, 10),
    Field("QOS", lambda it: "normal", 20),
    Field("Partition", lambda it: "", 10),
    Field("DefaultAccount", lambda it: "", 10),
)
_USUAL = {
    "users": "User,DefaultAccount",
    "associations": "Cluster,Account,User,Partition,QOS",
    "accounts": "Account",
    "clusters": "Cluster",
    "qos": "Name",
}


def sacctmgr(given: Given) -> None:
    verb, entity, *rest = *given.operands, *[""] * (2 - len(given.operands))
    if not abbreviated(verb, ("list", "show")) or not (kind := abbreviated(entity, _USUAL)):
        raise BadInput(f"This can only list {', '.join(_USUAL)}. Projects are changed with `xce config apply`.")
    conditions: dict[str, list[str]] = {"format": [], "users": [], "accounts": [], "names": [], "clusters": []}
    for word in rest:
        name, equals, text = word.partition("=")
        if word.lower() in ("where", "withassoc"):
            continue
        if not (key := abbreviated(name, conditions) if equals else "names"):
            raise BadInput(f"Unknown condition: {word}")
        conditions[kind if key == "names" and kind in conditions else key] += words(text if equals else word)
    joined = "--associations" in given or "withassoc" in map(str.lower, rest)
    own = {"users": "User", "accounts": "Account", "clusters": "Cluster"}.get(kind, "QOS")
    known = _FIELDS | {"Name": _FIELDS[own]._replace(header="Name", width=10)}
    usual = _USUAL["associations" if joined else kind]
    chosen = columns.parse_report_format(",".join(conditions["format"]) or usual, known)
    config, users = Connection(Home.find()).call("ShowConfig"), conditions["users"] or [jobs.me()]
    if joined or kind == "associations":
        found = _associations(config, users, conditions["accounts"])
    elif kind == "accounts":
        found = [Association("", name) for name in config["projects"] if name in (conditions["accounts"] or [name])]
    else:
        found = [Association(user) for user in (users if kind == "users" else [""])]
    columns.print_report(given, chosen, found)


def sshare(given: Given) -> None:
    names_cluster(given)
    chosen = columns.parse_report_format(given.text("--format", "Account%-20,User"), _FIELDS)
    config, users = Connection(Home.find()).call("ShowConfig"), listed(given, "--users") or [jobs.me()]
    columns.print_report(given, chosen, _associations(config, users, listed(given, "--accounts")))


def _associations(config: Row, users: list[str], accounts: list[str]) -> list[Association]:
    found = []
    for user in users:
        unix = set(unix_groups_of(user))
        groups = {name for name, it in config["groups"].items() if user in it["users"] or unix & set(it["unix_groups"])}
        for name, project in config["projects"].items():
            is_open = not (project["users"] or project["groups"])
            if name in (accounts or [name]) and (
                is_open or user in project["users"] or groups & set(project["groups"])
            ):
                found.append(Association(user, name))
    return found
