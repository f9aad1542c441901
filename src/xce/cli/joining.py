"""`--join TOKEN`: giving this machine's home what a daemon needs to belong to a cluster elsewhere."""

import asyncio
import os
from pathlib import Path

from xce.cli import new_home
from xce.cli.terminal import say
from xce.home import Cluster, Home, write_durably
from xce.model.errors import BadInput, XceError
from xce.model.members import secret_hash
from xce.net import tls
from xce.net.enrolment import JoinToken, enrol, parse_token


def join(home: Home, text: str, role: str, name: str | None, addresses: list[str], listen: str | None = None) -> str:
    """Returns the daemon's name. A token that this home has used does nothing, so a service can keep it."""
    try:
        token = parse_token(text)
    except BadInput as error:
        raise BadInput(f"--join: {error}") from None
    if token.role != role:
        raise BadInput(f"This token is for a {token.role}. Get one with `xce host invite {token.name} --role {role}`.")
    if name not in (None, token.name):
        raise BadInput(f"This token is for a host called {token.name}, so leave out --name.")
    with new_home.exclusively(home, personal=False):
        if home.exists() and home.cluster().id != token.cluster:
            raise XceError(f"{home.path} belongs to another cluster. Set XCE_HOME to a new folder.")
        receipt = Path(home.tls, f"used-{secret_hash(token.secret)[:16]}")
        if not receipt.exists():
            new_home.make_folders(home, personal=False)  # first, so that a home that cannot be used costs no token
            _enrol(home, token, addresses, listen)
            receipt.touch()
            say(f"Joined as the {role} {token.name}, in {home.path}.")
    return token.name


def _enrol(home: Home, token: JoinToken, addresses: list[str], listen: str | None) -> None:
    key, credentials = asyncio.run(enrol(token, addresses, listen))
    write_durably(str(tls.authority_path(home)), token.authority.encode())
    if credentials.certificate:
        write_durably(str(tls.identity_path(home, token.role, token.name)), key + credentials.certificate)
    for path in (str(tls.key_path(home)), home.initial_config, home.store_settings):
        if data := credentials.files.get(os.path.relpath(path, home.path)):
            write_durably(path, data)
    # A controller's own address goes first, which is where it listens by default.
    controllers = sorted(credentials.controllers, key=lambda address: address != listen)
    home.save_cluster(Cluster(token.cluster, personal=False, controllers=controllers))


def enrolled_name(home: Home, role: str) -> str | None:
    """The name under which this home joined, if there is just one."""
    names = [path.stem.removeprefix(f"{role}-") for path in Path(home.tls).glob(f"{role}-*.pem")]
    return names[0] if len(names) == 1 and not tls.key_path(home).exists() else None
