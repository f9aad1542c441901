"""Bytes that pass their checksum, or have none, and still cannot be decoded."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import DecodeError

from xce.model.errors import Damaged

# msgspec has no one exception for them: text that is not UTF-8 and deep nesting raise Python's own.
UNDECODABLE = (DecodeError, UnicodeError, RecursionError, zlib.error)


@contextmanager
def decoding(source: object) -> Iterator[None]:
    try:
        yield
    except UNDECODABLE as error:
        raise Damaged(f"{source} cannot be decoded: {error}.") from None
