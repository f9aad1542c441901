"""What a job asks for, and what it runs."""

import hashlib
import re
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Struct, structs

from xce.model.conditions import Condition
from xce.model.element_ids import element_id
from xce.model.execution import Execution, Handling
from xce.model.limits import HOSTS_PER_JOB
from xce.model.placing import Placing, Tasks
from xce.model.ranges import Span
from xce.model.resources import MEMORY, SLOTS, Allocation, Amounts, charge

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


class Rare(Struct, array_like=True, frozen=True, gc=False):
    """What few jobs have, so that the others do not pay for it."""

    labels: dict[str, str] = {}
    deadline: int | None = None
    estimate: int | None = None  # of its run time
    all_memory: bool = False
    durations: dict[str, tuple[int, bool]] = {}  # how long a resource stays reserved, and whether it is freed in steps
    turn: tuple[int, int] | None = None  # if it was moved: the job beside which it stands, and by how many steps


USUAL = Rare()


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
    hosts: Annotated[int, Meta(le=HOSTS_PER_JOB)] = 1  # also when read back: the scheduler makes a share for each
    select: str = ""
    exclusive: bool = False
    retry_mem: int = 0  # the percentage of its memory that it gets after a memory kill
    requeue_on: tuple[int, ...] = ()  # exit codes
    rerun_lost: bool = True
    stays_pending: bool = False  # when its dependency cannot be met
    submit_host: str = ""
    placing: Placing | None = None
    rare: Rare | None = None
    handling: Handling | None = None
    has_result: bool = False  # it writes one to descriptor 3; that and its output stay in its worker's folder

    @property
    def hashes(self) -> tuple[str, ...]:
        return (self.command, self.environment) + ((self.items,) if self.items else ())

    @property
    def can_be_requeued(self) -> bool:
        """Without its owner's asking."""
        return self.rerun and not self.attached

    @property
    def reruns_when_lost(self) -> bool:
        return self.rerun_lost and self.can_be_requeued

    @property
    def memory_limit(self) -> int | None:
        """On each host."""
        own = self.handling.memory_limit if self.handling else None
        return self.needs.get(MEMORY) if own is None else own or None

    def with_memory_limit(self, limit: int | None) -> "JobSpec":
        return structs.replace(self, handling=structs.replace(self.handling or Handling(), memory_limit=limit))

    @property
    def extras(self) -> Rare:
        return self.rare or USUAL

    @property
    def tasks(self) -> Tasks | None:
        return self.placing.tasks if self.placing else None

    @property
    def total_slots(self) -> int:
        tasks = self.tasks
        return tasks.count * dict(tasks.each)[SLOTS] if tasks else self.needs.get(SLOTS, 0) * self.hosts

    def with_tasks(self, count: int) -> "JobSpec":
        """With `needs` for that many tasks on a host."""
        placing, needs = self.placing, dict(self.needs)
        if placing is None or placing.tasks is None or placing.tasks.per_host == count:
            return self
        charge(needs, dict(placing.tasks.each), count - placing.tasks.per_host)
        placing = structs.replace(placing, tasks=structs.replace(placing.tasks, per_host=count))
        return structs.replace(self, needs=dict(sorted(needs.items())), placing=placing)

    def with_alternative(self, number: int) -> "JobSpec":
        """They count from 1, and 0 is none."""
        if self.placing is None or not 0 < number <= len(self.placing.alternatives):
            return self
        chosen = self.placing.alternatives[number - 1]
        needs, shared = self.needs | dict(chosen.needs), self.shared | dict(chosen.shared)
        return structs.replace(self, needs=dict(sorted(needs.items())), shared=dict(sorted(shared.items())))

    def variants(self) -> list["JobSpec"]:
        """One for each alternative."""
        count = len(self.placing.alternatives) if self.placing else 0
        return [self.with_alternative(number + 1) for number in range(count)] or [self]

    def as_placed(self, allocation: Allocation, host: str) -> "JobSpec":
        """With `needs` for that host, now that the scheduler has made its choices."""
        if self.placing is None:
            return self
        spec = self.with_alternative(allocation.alternative).with_tasks(allocation.share_on(host).tasks or 1)
        return structs.replace(spec, hosts=len(allocation.shares))


_PATTERN = re.compile(rb"%([0-9]{0,2})([jaexuN%])")


def expand_path(pattern: bytes, spec: JobSpec, job: int, index: int, host: str = "%N") -> bytes:
    """`host` is the first, once there is one. A name that starts with / does not make the path absolute."""
    path, fields = _split_pattern(pattern)
    for width, letter, text in fields:
        if letter in "jae":
            number = (
                job if letter == "j" else index if letter == "a" else element_id(job, index if spec.array else None)
            )
            path += b"%0*d%s" % (width, number, text)
        else:
            path += {"x": spec.name.replace("\0", ""), "u": spec.user, "N": host, "%": "%"}[letter].encode() + text
    return path if pattern[:1] == b"/" else b"%s/%s" % (spec.cwd.removesuffix(b"/"), path)


@lru_cache(maxsize=256)
def _split_pattern(pattern: bytes) -> tuple[bytes, list[tuple[int, str, bytes]]]:
    """The text before the first field, and each field's width, letter and following text."""
    head, *rest = _PATTERN.split(pattern)
    return head, [(int(rest[at] or 0), rest[at + 1].decode(), rest[at + 2]) for at in range(0, len(rest), 3)]


def output_paths(spec: JobSpec, job: int, index: int, host: str = "%N") -> tuple[bytes, bytes]:
    """Where stdout and stderr go. A relative path lies in its worker's folder."""
    error = spec.error and expand_path(spec.error, spec, job, index, host)
    if spec.attached and spec.output is None:
        return b"%d.out" % job, error or b"%d.err" % job
    if spec.has_result and spec.output is None:
        return (output := b"%d.%d.out" % (job, index)), error or output
    pattern = spec.output or (b"xce-%j.out" if spec.array is None else b"xce-%j_%a.out")
    output = expand_path(pattern, spec, job, index, host)
    return output, error or output


def result_path(job: int, index: int, attempt: int) -> bytes:
    """In its worker's folder."""
    return b"%d.%d.%d.result" % (job, index, attempt)
