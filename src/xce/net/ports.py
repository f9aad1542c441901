"""Opening a TCP port."""

import os
import socket

from xce.model.address import format_address
from xce.model.errors import XceError

BACKLOG = 4096


def bind(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise XceError(f"Cannot listen on {format_address(host, port)}: {cause}.") from None
