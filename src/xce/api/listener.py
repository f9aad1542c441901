"""The server's port. This imports little, so that a server which nobody has used yet costs next to nothing."""

import os
import re
import select
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from xce.home import Home, write_durably
from xce.model.address import format_address, is_loopback
from xce.model.errors import BadInput, XceError
from xce.net.ports import bind

if TYPE_CHECKING:
    from ssl import SSLContext

_ROOT_URL = re.compile(r"https?://(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]{1,253}))(?::[0-9]{1,5})?")


class Door(NamedTuple):
    socket: socket.socket
    url: str
    tls: "SSLContext | None"

    def await_a_caller(self) -> None:
        """The caller then waits in the kernel's backlog."""
        select.select([self.socket], [], [])


def parse_url(text: str) -> str:
    if host_of(url := text.strip().lower().removesuffix("/")) is None:
        raise BadInput(f"'{text}' is not the root of a site: write it like https://xce.example.org.")
    return url


def host_of(url: str) -> str | None:
    match = _ROOT_URL.fullmatch(url.lower())
    return match and (match[1] or match[2])


@contextmanager
def open_door(
    home: Home, listen: tuple[str, int] | None, url: str | None, certificate: str | None, key: str | None
) -> Iterator[Door]:
    host = listen[0] if listen else "127.0.0.1"
    if home.cluster().personal and not is_loopback(host):
        raise BadInput("A personal cluster listens only on loopback. Reach it through `ssh -L`.")
    os.makedirs(home.api, 0o700, exist_ok=True)
    with bind(*listen) if listen else _bind_as_last_time(home, host) as listener:
        name, tls = socket.gethostname() if host in ("0.0.0.0", "::") else host, None
        if certificate or not is_loopback(host) or not os.path.exists(home.initial_config):
            from xce.api import https

            names = [name, *filter(None, [url and host_of(url)])]
            tls = https.context(certificate or https.own_certificate(home, names), key)
        url = url or f"{'https' if tls else 'http'}://{format_address(name, listener.getsockname()[1])}"
        with home.registered("api", url):
            yield Door(listener, url, tls)


def _bind_as_last_time(home: Home, host: str) -> socket.socket:
    """So that open pages and scripts outlast a restart."""
    path = os.path.join(home.api, "port")
    with suppress(FileNotFoundError, ValueError, XceError), open(path) as file:  # it is new, or the port is taken
        return bind(host, int(file.read()))
    listener = bind(host, 0)
    write_durably(path, b"%d\n" % listener.getsockname()[1])
    return listener
