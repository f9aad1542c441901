"""Tokens for the HTTP API. The state holds each under the hash of its secret."""

from typing import Literal

from msgspec import Struct

# A link can only be traded, once, for a browser's session.
Kind = Literal["bearer", "link", "session"]

ID_LENGTH = 12  # a token's id is the start of its hash
UNUSABLE = "The token is unknown, revoked or expired. Get a new one with `xce token create`."


class Token(Struct, array_like=True, frozen=True, gc=False):
    kind: Kind
    name: str
    user: str
    uid: int
    home: bytes  # the folder of the jobs that it submits
    created: int = 0  # these two are set by `apply`, on the log's clock
    expires: int = 0
