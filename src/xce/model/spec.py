"""What a job asks for, and what it runs."""

import hashlib
import os
import re

from msgspec import Struct

from xce.model.conditions import Condition
from xce.model.element_ids import element_id
from xce.model.execution import Execution, Handling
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
    execution: Execution | None = None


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
    handling: Handling | None = None

    @property
    def hashes(self) -> tuple[str, ...]:
        return (self.command, self.environment) + ((self.items,) if self.items else ())

    @property
    def reruns_when_lost(self) -> bool:
        return self.rerun and not self.attached


_PATTERN = re.compile(rb"%([0-9]{0,2})([jaexuN%])")


def expand_path(pattern: bytes, spec: JobSpec, job: int, index: int, host: str = "%N") -> bytes:
    """`host` is the first, once there is one."""

    def value(match: re.Match[bytes]) -> bytes:
        width, letter = match[1], match[2].decode()
        if letter in "jae":
            number = {"j": job, "a": index, "e": element_id(job, None if spec.array is None else index)}[letter]
            return b"%0*d" % (int(width or 0), number)
        return {"x": spec.name.replace("\0", ""), "u": spec.user, "N": host, "%": "%"}[letter].encode()

    return os.path.join(spec.cwd, _PATTERN.sub(value, pattern))


def output_paths(spec: JobSpec, job: int, index: int, host: str = "%N") -> tuple[bytes, bytes]:
    """Where stdout and stderr go. A relative path, which only an attached job has, lies in its worker's folder."""
    error = spec.error and expand_path(spec.error, spec, job, index, host)
    if spec.attached and spec.output is None:
        return b"%d.out" % job, error or b"%d.err" % job
    pattern = spec.output or (b"xce-%j.out" if spec.array is None else b"xce-%j_%a.out")
    output = expand_path(pattern, spec, job, index, host)
    return output, error or output
