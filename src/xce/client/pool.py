"""Connections for a program's threads: each request takes one that is idle, or makes one."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from xce.client.connection import Connection
from xce.home import Home


class Pool:
    def __init__(self, home: Home) -> None:
        self.home, self._pid = home, os.getpid()
        self._idle = [Connection(home)]  # which says at once if there is no cluster
        weakref.finalize(self, _close_all, self._idle)

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        if self._pid != os.getpid():  # after a fork, the parent would get our answers
            self._pid = os.getpid()
            self.close()
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = Connection(self.home)
        try:
            yield connection
        except BaseException:
            connection.close()  # an answer may still be on its way
            raise
        self._idle.append(connection)

    def is_stopped(self) -> bool:
        return os.path.exists(self.home.stopped_marker)

    def close(self) -> None:
        _close_all(self._idle)


def _close_all(connections: list[Connection]) -> None:
    while connections:
        connections.pop().close()
