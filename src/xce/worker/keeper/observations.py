"""What the keeper's shell sees, and tells its core."""

from typing import NamedTuple

from msgspec import Struct


class Now(NamedTuple):
    wall: int
    monotonic: float


class Exit(Struct, array_like=True, frozen=True, gc=False):
    """How an attempt's processes ended. With no code, signal or problem, nobody saw how."""

    at: float
    code: int | None = None
    signal: int | None = None
    problem: str | None = None  # why it could not be launched
    host_fault: bool = False
    out_of_memory: bool = False
    cpu_ms: int | None = None
    peak_memory: int | None = None
    post_failed: bool = False


class Sample(NamedTuple):
    memory: int
    cpu_ms: int
    out_of_memory: bool = False
