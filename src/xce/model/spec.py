"""What a job asks for, and what it runs."""

import hashlib
import os
import re

from msgspec import Struct

from xce.model.conditions import Condition
from xce.model.ranges import Span
from xce.model.resources import Amounts

# Commands, environments and item lists are stored once, under their hash. No mirror receives them.
Blobs = dict[str, bytes]


def digest(blob: bytes) -> str:
    return hashlib.blake2b(blob, digest_size=16).hexdigest()


class Command(Struct, array_like=True, frozen=True, gc=False):
    """With a script, `argv` holds its arguments. With neither, the element's item is a shell command."""

    argv: tuple[bytes, ...] = ()
    script: bytes | None = None
    limits: dict[str, int] = {}  # the submitter's soft resource limits; -1 is none


class JobSpec(Struct, array_like=True, frozen=True, gc=False):
    name: str
    user: str
    uid: int
    queue: str
    needs: Amounts  # on each host
    command: str  # hash of a packed Command
    environment: str  # hash of a packed dict[bytes, bytes]
    items: str | None = None  # hash of a packed list[bytes]; element N gets the Nth, from 1
    shared: Amounts = {}
    priority: int = 0
    time_limit: int | None = None
    begin: int | None = None
    after: Condition | None = None
    array: tuple[Span, ...] | None = None  # a plain job is the single element 0
    max_running: int | None = None
    max_failures: int | None = None
    retries: int = 0
    rerun: bool = True
    attached: bool = False  # `xce run` is watching
    cwd: bytes = b"/"
    output: bytes | None = None
    error: bytes | None = None
    umask: int = 0o022
    project: str = ""
    hosts: int = 1
    select: str = ""
    exclusive: bool = False
    retry_mem: int = 0  # the percentage of its memory that it gets after a memory kill
    requeue_on: tuple[int, ...] = ()  # exit codes

    @property
    def hashes(self) -> tuple[str, ...]:
        return (self.command, self.environment) + ((self.items,) if self.items else ())

    @property
    def reruns_when_lost(self) -> bool:
        return self.rerun and not self.attached


def output_paths(spec: JobSpec, job: int, index: int) -> tuple[bytes, bytes]:
    """Where stdout and stderr go. A relative path, which only an attached job has, lies in its worker's folder."""
    values = {b"%j": b"%d" % job, b"%a": b"%d" % index, b"%%": b"%"}

    def expand(pattern: bytes) -> bytes:
        return os.path.join(spec.cwd, re.sub(b"%[ja%]", lambda match: values[match[0]], pattern))

    if spec.attached and spec.output is None:
        return b"%d.out" % job, expand(spec.error) if spec.error else b"%d.err" % job
    output = expand(spec.output or (b"xce-%j.out" if spec.array is None else b"xce-%j_%a.out"))
    return output, expand(spec.error) if spec.error else output
