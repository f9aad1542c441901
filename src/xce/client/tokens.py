"""Tokens for the HTTP API, and links that sign a browser in."""

import hashlib
import os

from xce.client.connection import Connection
from xce.model.errors import XceError

PREFIX = "xce_"
LINK_LIFE_MS = 5 * 60_000


def create(connection: Connection, name: str, valid_for_ms: int, kind: str = "bearer") -> str:
    """The cluster is told only the hash."""
    secret, home = new_secret(), os.fsencode(os.path.abspath(os.path.expanduser("~")))
    connection.write("CreateToken", secret_hash=digest(secret), valid_for=valid_for_ms, home=home, name=name, kind=kind)
    return secret


def new_secret() -> str:
    return PREFIX + os.urandom(24).hex()


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def sign_in_link(connection: Connection) -> str:
    if (url := connection.status()["api"]) is None:
        raise XceError("No API server is running. Start one with `xce api`, or for a personal cluster `xce up`.")
    return f"{url}/signin?code={create(connection, 'dashboard', LINK_LIFE_MS, 'link')}"
