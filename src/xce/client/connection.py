"""Requests to the primary over its local socket. They wait through a failover."""

import _socket as socket  # all that we need of `socket`, which spends a tenth of a command's time on its enums
import binascii
import json
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from xce.home import Home, is_locked, short_path
from xce.model import limits
from xce.model.errors import BadInput, XceError
from xce.model.units import format_duration, format_size, seconds
from xce.protocol.framing import FrameDecoder, frame

T = TypeVar("T")
Reply = dict[str, Any]

_LOOK_AROUND_EVERY = 0.25


class NoPrimary(XceError):
    pass


def error_of(reply: Reply) -> XceError:
    kind = BadInput if reply["status"] == BadInput.exit_status else XceError
    return kind(reply["error"], reply.get("cause"), reply.get("subject", ""))


def _base64(value: bytes) -> str:
    return binascii.b2a_base64(value, newline=False).decode()


class Connection:
    def __init__(self, home: Home, patience: float = 30) -> None:
        if not home.exists():
            home.cluster()  # says that there is none
        try:
            self.patience = seconds(given) if (given := os.environ.get("XCE_CONNECT_TIMEOUT")) else patience
        except BadInput as error:
            raise BadInput(f"XCE_CONNECT_TIMEOUT: {error}") from None
        self.home = home
        self._socket: socket.socket | None = None
        self._tried: dict[str, str] = {}  # what went wrong with each controller
        self._current = self._why = ""

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def connect(self) -> bool:
        """Connects to a controller of this machine, which may be a standby. The one tried longest ago goes first."""
        if self._socket is not None:
            return True
        names = [name for name in os.listdir(self.home.run) if name.endswith(".sock")]
        names = sorted(set(names) - self._tried.keys()) + [name for name in self._tried if name in names]
        best = self._best() if len(names) > 1 else None
        for name in [best] if best else names:
            self._current, self._socket = name, socket.socket(socket.AF_UNIX)
            try:
                self._socket.settimeout(1)
                with short_path(os.path.join(self.home.run, name)) as path:
                    self._socket.connect(path)
            except OSError as error:
                self._give_up(error.strerror or "it does not accept connections")
            else:
                return True
        return False

    def detach(self) -> int:
        """Hands over the descriptor that the last answer came on."""
        taken, self._socket = self._socket, None
        if taken is None:
            raise ConnectionError("there is no connection")
        return taken.detach()

    def is_superseded(self) -> bool:
        return self._best() not in (None, self._current)

    def _best(self) -> str | None:
        """Of several controllers here, any other than the one that the link names may be frozen."""
        try:
            name = os.readlink(self.home.best_socket)
        except FileNotFoundError:
            return None
        return name if is_locked(os.path.join(self.home.run, name.removesuffix(".sock") + ".daemon")) else None

    def _give_up(self, problem: str) -> None:
        self.close()
        self._tried.pop(self._current, None)
        self._tried[self._current] = problem

    def call(self, op: str, **fields: object) -> Any:
        *_, reply = self.stream({"op": op, **fields})
        return reply["result"]

    def status(self) -> Any:
        """With what the primary does not know: this machine's standbys, and an API server that awaits its first use."""
        found = self.call("Status")
        here = [daemon._asdict() for daemon in self.home.daemons() if daemon.role in ("controller", "api")]
        found["daemons"] += [daemon for daemon in here if daemon not in found["daemons"]]
        found["api"] = found["api"] or next((daemon["name"] for daemon in here if daemon["role"] == "api"), None)
        return found

    def write(self, op: str, **fields: object) -> Any:
        """Every retry carries the same key, so it is done once."""
        return self.call(op, key=os.urandom(12).hex(), **fields)

    def stream(self, request: dict[str, Any]) -> Iterator[Reply]:
        """Each reply, up to the result. A retry sends `request` as it then is, so the caller can keep it current."""
        deadline, pause, in_doubt = time.monotonic() + self.patience, 0.005, False
        self._why = ""
        while True:
            try:
                for reply in self._exchange(request, deadline) if self.connect() else ():
                    if "redirect" in reply:
                        primary, self._why = reply["redirect"], reply.get("why", "")
                        self._give_up(f"a standby of {primary}" if primary else "it is still starting")
                        break
                    if "error" in reply:
                        raise error_of(reply)
                    yield reply
                    if "result" in reply:
                        return
                    deadline = time.monotonic() + self.patience
            except OSError as error:
                in_doubt = "key" in request
                self._give_up(error.strerror or str(error))
            except (KeyboardInterrupt, GeneratorExit):
                self.close()  # its answer must not be taken for the next one's
                raise
            if time.monotonic() >= deadline or os.path.exists(self.home.stopped_marker):
                raise NoPrimary(self._what_was_tried() + " The request may still take effect." * in_doubt)
            time.sleep(pause)
            pause = min(pause * 1.5, 0.1)

    def _exchange(self, request: dict[str, Any], deadline: float) -> Iterator[Reply]:
        body = json.dumps(request, default=_base64, separators=(",", ":")).encode()
        if len(body) > limits.FRAME_BYTES:
            raise BadInput(
                f"The request takes {format_size(len(body))}, over the limit of {format_size(limits.FRAME_BYTES)}."
            )
        if self._socket is None:
            return
        asked_to_wait = request.get("seconds", 0) + (60 if request["op"] == "Output" else 0)
        patience, unsent = max(deadline - time.monotonic(), 1) + asked_to_wait, memoryview(frame(body))
        self._socket.settimeout(_LOOK_AROUND_EVERY)
        while unsent:
            try:
                unsent = unsent[self._patiently(self._socket.send, unsent, patience) :]
            except BrokenPipeError:
                break  # it may have said why it hung up
        frames = FrameDecoder()
        while data := self._patiently(self._socket.recv, 1 << 18, patience):
            yield from map(json.loads, frames.feed(data))
        raise ConnectionResetError("it closed the connection")

    def _patiently(self, transfer: Callable[[Any], T], argument: object, patience: float) -> T:
        deadline = time.monotonic() + patience
        while True:
            try:
                return transfer(argument)
            except TimeoutError:
                if time.monotonic() >= deadline:
                    raise
                if self.is_superseded():
                    raise ConnectionAbortedError("another controller has taken over") from None

    def _what_was_tried(self) -> str:
        home = self.home
        if os.path.exists(home.stopped_marker):
            return f"The cluster in {home.path} is stopped. Start it with `xce up`."
        tried = "; ".join(f"{name}: {problem}" for name, problem in self._tried.items())
        start = "`xce controller`, or on a login host start its worker"
        if os.path.exists(home.up_settings):
            start = "`xce up`"
        none = f"No primary controller answered within {format_duration(round(self.patience * 1000))}"
        if self._why:
            return f"{none}. {self._why}"
        return f"{none} (tried the sockets in {home.run}: {tried or 'there are none'}). Start one with {start}."
