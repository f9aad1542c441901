"""A TCP proxy on loopback, whose link the test can cut."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, target):
        host, port = target.split(":")
        self._target = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._lock, self._sockets, self._is_cut = threading.Lock(), [], False
        self._threads = []
        self._acceptor = threading.Thread(target=self._accept)
        self._acceptor.start()

    def cut(self):
        """Both ends see their connections close, and new ones are closed at once."""
        with self._lock:
            self._is_cut = True
            _shut(*self._sockets)

    def heal(self):
        self._is_cut = False

    def close(self):
        _shut(self._listener)
        self._acceptor.join()
        self.cut()
        for thread in self._threads:
            thread.join()
        for each in (self._listener, *self._sockets):
            each.close()

    def _accept(self):
        while True:
            try:
                near, _ = self._listener.accept()
            except OSError:
                return  # closed
            with self._lock:
                far = socket.socket()
                if self._is_cut or far.connect_ex(self._target):
                    near.close()
                    far.close()
                    continue
                self._sockets += near, far
                for ends in ((near, far), (far, near)):
                    self._threads.append(threading.Thread(target=_pump, args=ends))
                    self._threads[-1].start()


def _pump(source, sink):
    with suppress(OSError):  # either end may go at any time
        while data := source.recv(1 << 16):
            sink.sendall(data)
    _shut(source, sink)


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):  # it is shut already
            each.shutdown(socket.SHUT_RDWR)
