"""What the Python client hands out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Literal

from xce.client.jobs import Row
from xce.model.errors import XceError
from xce.model.ranges import format_job

State = Literal["PEND", "HELD", "RUN", "SUSP", "UNKNOWN", "DONE", "EXIT"]
Reason = Literal["failed", "cancelled", "timeout", "memory", "dependency", "launch", "lost"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """A job or an array element, as it was when it was listed. The fields are those of `xce jobs --json`."""

    id: int
    index: int | None
    state: State
    reason: Reason | None
    detail: str
    exit_code: int | None
    signal: int | None
    name: str
    item: str | None
    user: str
    queue: str
    hosts: tuple[str, ...]
    attempt: int
    submitted_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    cpu_seconds: float | None
    peak_memory_bytes: int | None
    project: str | None
    priority: int
    labels: Mapping[str, str] = field(hash=False)
    cpus: int
    total_cpus: int
    gpus: int
    memory_bytes: int | None
    time_limit_seconds: float | None
    output: str | None
    error: str | None

    def __str__(self) -> str:
        return format_job(self.id, self.index)


_FIELDS = [each.name for each in fields(Job)]


def job_of(row: Row) -> Job:
    values: Row = {name: row[name] for name in _FIELDS} | {"hosts": tuple(row["hosts"])}
    for name in ("submitted_at", "started_at", "finished_at"):
        values[name] = row[name] and datetime.fromisoformat(row[name])
    return Job(**values)


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """A line of a job's story. `Client.events(after=event.cursor)` goes on with the next."""

    id: int
    index: int | None
    time: datetime
    event: str
    detail: str
    cursor: str


class JobFailed(XceError):
    """A function's job ended without a result or an exception: it was killed, or could not start."""

    job: Job

    def __init__(self, message: str, job: Job) -> None:
        super().__init__(message)
        self.job = job

    def __reduce__(self) -> tuple[type["JobFailed"], tuple[str, Job]]:
        return JobFailed, (str(self), self.job)
