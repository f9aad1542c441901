"""Machines that join from elsewhere."""

import hashlib
from typing import Literal

from msgspec import Struct

Role = Literal["worker", "scheduler", "controller", "api"]


class Invitation(Struct, array_like=True, frozen=True, gc=False):
    name: str
    role: Role
    trusted: bool  # it may say which user a command comes from
    expires: int = 0  # set by `apply`, on the log's clock


class Member(Struct, array_like=True, gc=False):
    """A certificate carries the time of its enrolment, and is void unless that is after `revoked_at`."""

    enrolled_at: int = 0
    revoked_at: int = 0
    address: str | None = None  # a controller's


def secret_hash(secret: bytes) -> str:
    """The log holds only this, so that reading the log lets nobody join."""
    return hashlib.sha256(secret).hexdigest()
