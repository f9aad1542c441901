"""A connection that carries typed messages."""

import asyncio
import socket
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

from xce.model import limits
from xce.model.decoding import UNDECODABLE
from xce.protocol.framing import FrameDecoder, ProtocolError, frame

T = TypeVar("T")
U = TypeVar("U")

UNSENT_BYTES = 2 * limits.FRAME_BYTES  # a peer that falls this far behind is dropped
LAZY_FOR = 0.1  # seconds. Waking a peer costs far more than a message does.
_KEEPALIVE = {socket.TCP_KEEPIDLE: 5, socket.TCP_KEEPINTVL: 2, socket.TCP_KEEPCNT: 5}


class Link(Generic[T]):
    """Every way in which it can fail is an OSError."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        decode: Callable[[bytearray], T],
        encode: Callable[[Any], bytes] = msgspec.msgpack.encode,
        largest_frame: int = limits.FRAME_BYTES,
    ) -> None:
        self.writer, self._reader = writer, reader
        self._decode, self._encode = decode, encode
        self._frames = FrameDecoder(largest_frame)
        self._received: deque[T] = deque()
        self._unsent: list[bytes] = []
        self._flush_soon = self._flush_later = False

    def recoded(self, decode: Callable[[bytearray], U], encode: Callable[[Any], bytes]) -> "Link[U]":
        """The same connection in another encoding. The peer must be waiting, so that nothing is half read."""
        self.flush()
        return Link(self._reader, self.writer, decode, encode)

    def notice_a_dead_peer(self) -> None:
        """Has the kernel end an idle connection whose other machine has vanished or restarted."""
        if not self.writer.transport.is_closing():
            connection = self.writer.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in _KEEPALIVE.items():
                connection.setsockopt(socket.IPPROTO_TCP, option, value)

    async def receive(self) -> T:
        await self.wait_for_more()
        return self._received.popleft()

    async def receive_all(self) -> list[T]:
        """All that has arrived, which is at least one message."""
        await self.wait_for_more()
        messages = list(self._received)
        self._received.clear()
        return messages

    async def wait_for_more(self) -> None:
        while not self._received:
            data = await self._reader.read(1 << 18)
            if not data:
                raise ConnectionResetError("the other side closed the connection")
            try:
                self._received.extend(map(self._decode, self._frames.feed(data)))
            except UNDECODABLE as error:
                raise ProtocolError(f"a message cannot be read: {error}") from None

    def send(self, message: object, *, lazily: bool = False) -> None:
        """What is sent in one turn of the event loop goes out in one write. What is lazy waits a little for more."""
        self._unsent.append(frame(self._encode(message)))
        if lazily and not self._flush_later:
            self._flush_later = True
            asyncio.get_running_loop().call_later(LAZY_FOR, self._flush_the_lazy)
        elif not (lazily or self._flush_soon):
            self._flush_soon = True
            asyncio.get_running_loop().call_soon(self.flush)

    def _flush_the_lazy(self) -> None:
        self._flush_later = False
        self.flush()

    def flush(self) -> None:
        self._flush_soon = False
        if not self._unsent:
            return
        data, transport = b"".join(self._unsent), self.writer.transport
        self._unsent.clear()
        if transport.is_closing():
            return
        if transport.get_write_buffer_size() > UNSENT_BYTES:
            transport.abort()
        else:
            transport.write(data)

    async def drain(self) -> None:
        """Waits until the peer has room for more."""
        self.flush()
        await self.writer.drain()

    def close(self) -> None:
        self.flush()
        self.writer.close()

    def abort(self) -> None:
        """Does not wait for a peer that may be frozen."""
        self._received.clear()
        self.writer.transport.abort()
