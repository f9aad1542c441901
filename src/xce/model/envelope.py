"""The header of what XCE stores: a magic word, a format version and a checksum."""

import struct
import zlib
from typing import NamedTuple

from xce.model.errors import Damaged

_HEADER = struct.Struct(">8sHI")


class Format(NamedTuple):
    magic: bytes
    version: int
    what: str

    def wrap(self, body: bytes, version: int = 0) -> bytes:
        """An older `version` is for what older builds must still read."""
        if version:
            self.check_version(version, "The cluster")
        return _HEADER.pack(self.magic, version or self.version, zlib.crc32(body)) + body

    def unwrap(self, data: bytes, source: str) -> memoryview:
        if len(data) < _HEADER.size or not data.startswith(self.magic):
            raise Damaged(f"{source} is not {self.what}.")
        _, version, checksum = _HEADER.unpack_from(data)
        self.check_version(version, source)
        body = memoryview(data)[_HEADER.size :]
        if zlib.crc32(body) != checksum:
            raise Damaged(f"{source} is damaged: its checksum does not match.")
        return body

    def check_version(self, version: int, source: str) -> None:
        require_format(version, self.version, source)


class TooNew(Damaged):
    """Written by a later version. It must be left as it is."""


def require_format(found: int, newest: int, source: str) -> None:
    if found > newest:
        raise TooNew(f"{source} has format {found}, but this XCE reads up to {newest}. Upgrade XCE.")
