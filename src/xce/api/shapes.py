"""The replies, for the OpenAPI document. A `TypedDict` describes rows that the commands print too."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import Meta, Struct

from xce.model.attempt import Reason
from xce.model.job import JobState

Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
Counts = dict[str, int]


class Error(Struct):
    error: str
    field: str | None


class Job(TypedDict):
    id: int
    index: int | None
    array: str | None
    counts: Counts | None
    state: JobState
    reason: Reason | None
    detail: str
    exit_code: int | None
    signal: int | None
    name: str
    user: str
    queue: str
    project: str | None
    priority: int
    labels: dict[str, str]
    hosts: list[str]
    attempt: int
    submitted_at: Time
    started_at: Time | None
    finished_at: Time | None
    cpus: int
    total_cpus: int
    gpus: int
    memory_bytes: int | None
    time_limit_seconds: float | None
    cpu_seconds: float | None
    peak_memory_bytes: int | None
    output: str | None
    error: str | None


class Jobs(Struct):
    items: list[Job]
    next: str | None
    last_event: str


class Submitted(Struct):
    id: int
    warning: str | None


class Changed(Struct):
    id: int
    changed: int
    waiting_for: list[str]
    warning: str | None


class Waited(Struct):
    id: int
    ended: bool
    counts: Counts


class Event(Struct):
    id: int
    index: int | None
    time: Time
    event: str
    detail: str


class Story(Struct):
    items: list[Event]
    next: str | None


class Obstacle(TypedDict):
    kind: str
    detail: str
    shortages: list[dict[str, Any]]
    holders: list[dict[str, Any]]


class Why(TypedDict):
    id: int
    counts: Counts
    obstacles: list[Obstacle]
    place: int | None
    estimated_start_at: Time | None
    remedy: dict[str, Any] | None
    lines: list[str]


class Amount(TypedDict):
    name: str
    total: int
    used: int


class Host(TypedDict):
    name: str
    status: list[str]
    slots: int
    slots_used: int
    jobs: int
    memory_bytes: int
    memory_reserved_bytes: int
    resources: list[Amount]
    variables: dict[str, str]
    groups: list[str]
    type: str
    model: str
    detail: str


class Hosts(Struct):
    items: list[Host]
    next: str | None


class Queue(TypedDict):
    name: str
    priority: int
    default: bool
    status: list[str]
    pending: int
    running: int
    description: str


class Queues(Struct):
    items: list[Queue]


class Holder(Struct):
    id: int
    user: str
    amount: int


class Resource(Amount):
    outside: int | None
    free: int
    status: list[str]
    detail: str
    holders: list[Holder]


class Resources(Struct):
    items: list[Resource]


class Share(Struct):
    path: list[str]
    kind: str
    name: str
    shares: int
    entitled: float
    used: float


class Shares(Struct):
    items: list[Share]


class Use(TypedDict):
    user: NotRequired[str]
    project: NotRequired[str]
    queue: NotRequired[str]
    hour: NotRequired[str]
    day: NotRequired[str]
    week: NotRequired[str]
    month: NotRequired[str]
    jobs: int
    attempts: int
    failed: int
    preempted: int
    mean_wait_seconds: float | None
    max_wait_seconds: float | None
    slot_seconds: float
    cpu_seconds: float
    cpu_efficiency: float | None
    memory_byte_seconds: int
    memory_efficiency: float | None
    gpu_seconds: float
    resource_seconds: dict[str, float]


class Usage(Struct):
    items: list[Use]


class Point(Struct):
    time: Time
    slots_used: float
    waiting: float
    done: int
    failed: int


class Timeline(Struct):
    step_seconds: int
    items: list[Point]


class Status(Struct):
    primary: str
    version: str
    faults: list[str]
    jobs: Counts
    slots: int
    slots_used: int
    hosts: int
    hosts_open: int


class Session(Struct):
    user: str
    operator: bool
    expires_at: Time


class Health(Struct):
    status: Literal["ok"]
