"""Frames: a length of four bytes, then that many bytes."""

from xce.model import limits


class ProtocolError(ConnectionError):
    """The peer sent something that it should not have."""


def frame(body: bytes) -> bytes:
    return len(body).to_bytes(4, "big") + body


class FrameDecoder:
    def __init__(self, limit: int = limits.FRAME_BYTES) -> None:
        self._buffer, self._limit = bytearray(), limit

    def feed(self, data: bytes) -> list[bytearray]:
        """The frames that `data` completes."""
        buffer = self._buffer
        buffer += data
        frames, start = [], 0
        while len(buffer) - start >= 4:
            size = int.from_bytes(buffer[start : start + 4], "big")
            if size > self._limit:
                raise ProtocolError(f"a frame of {size} bytes is over the limit of {self._limit}")
            if len(buffer) - start - 4 < size:
                break
            frames.append(buffer[start + 4 : start + 4 + size])
            start += 4 + size
        del buffer[:start]
        return frames
