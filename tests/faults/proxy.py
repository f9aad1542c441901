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
        self._threads, self._is_silent = [], False
        self._acceptor = threading.Thread(target=self._accept)
        self._acceptor.start()

    def cut(self):
        """Both ends see their connections close, and new ones are closed at once."""
        with self._lock:
            self._is_cut = True
            _shut(*self._sockets)

    def go_silent(self):
        """Nothing passes, not even a hang-up, so each end's connection lingers. New ones are closed at once."""
        with self._lock:
            self._is_cut = self._is_silent = True

    def heal(self):
        """Connections that have lost bytes are closed."""
        with self._lock:
            if self._is_silent:
                _shut(*self._sockets)
            self._is_cut = self._is_silent = False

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
                    self._threads.append(threading.Thread(target=self._pump, args=ends))
                    self._threads[-1].start()

    def _pump(self, source, sink):
        with suppress(OSError):  # either end may go at any time
            while data := source.recv(1 << 16):
                if not self._is_silent:
                    sink.sendall(data)
        if not self._is_silent:
            _shut(source, sink)


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):  # it is shut already
            each.shutdown(socket.SHUT_RDWR)
