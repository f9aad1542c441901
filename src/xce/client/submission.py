"""Turning Python values into a submission."""

import os
import re
import resource
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, NamedTuple, TypedDict

from xce.client.folder import here, parse_folder
from xce.client.jobs import Ref
from xce.client.records import Job
from xce.model import limits
from xce.model.errors import BadInput, suggest
from xce.model.option_values import (
    check_paths_of_items,
    parse_factor,
    parse_gpus,
    parse_output_path,
    parse_path,
    parse_time_span,
    parse_warning,
)
from xce.model.ranges import check_spans, parse_array, parse_job
from xce.model.units import now_ms, parse_duration, parse_size, parse_time

Path = str | os.PathLike[str]
Word = Path | bytes
JobName = int | str | Job


class CallOptions(TypedDict, total=False):
    """The options that make sense for a function's job."""

    name: str
    queue: str
    project: str
    priority: int
    hold: bool
    begin: datetime | str
    deadline: datetime | str
    labels: Mapping[str, str]
    cpus: int
    total_cpus: int
    mem: str
    gpus: int | str
    hosts: int
    select: str
    exclusive: bool
    resources: Mapping[str, int]
    any_resource: Iterable[Mapping[str, int]]
    resource_for: Mapping[str, timedelta | str]
    time: timedelta | str
    cpu_time: timedelta | str
    warn: str
    after: JobName | Iterable[JobName]
    after_any: JobName | Iterable[JobName]
    after_fail: JobName | Iterable[JobName]
    after_start: JobName | Iterable[JobName]
    retries: int
    retry_mem: float
    requeue_on: Iterable[int]
    rerun: bool
    cwd: Path
    env: Mapping[str, str]
    input: Path
    output: Path
    error: Path
    append: bool
    pre: str
    post: str


class Options(CallOptions, total=False):
    """A job's options, named as those of `xce submit`."""

    array: range | str
    items: Iterable[Word]
    after_each: int | Iterable[int]
    max_failures: int


class Submission(NamedTuple):
    request: dict[str, Any]
    environment: tuple[tuple[bytes, bytes], ...]  # the caller's; it is sent once for all that share it
    size: int


def prepare(command: Sequence[Word], options: Options, *, script: bytes | None = None) -> Submission:
    """It takes the folder, environment and umask as they are now."""
    if isinstance(command, str | bytes):
        raise BadInput('Give the command as a list of words. For a shell, write ["sh", "-c", "..."].')
    argv, given = list(map(os.fsencode, command)), convert(options)
    if argv and not argv[0]:
        raise BadInput("The command is empty.")
    given.setdefault("name", os.path.basename(argv[0])[:255].decode(errors="replace") if argv else "items")
    given["cwd"] = given.get("cwd") or here()
    execution = given.pop("execution", {})
    request = {
        "options": given,
        "execution": execution or None,
        "argv": argv,
        "script": script,
        "umask": _umask(),
        "host": os.uname().nodename,
        "limits": {
            name: resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))[0] for name in limits.CARRIED_LIMITS
        },
    }
    size = sum(map(len, (*argv, *given["environment"], script or b"", given.get("items", b""))))
    size += sum(len(execution.get(line, b"")) for line in ("pre", "post"))
    return Submission(request, tuple(os.environb.items()), size)


def _umask() -> int:
    """`os.umask` reads it only by changing it, which other threads would see."""
    with open("/proc/self/status", "rb") as file:
        return int(re.findall(rb"\nUmask:\s*(\d+)", file.read())[0], 8)


def to_ref(job: JobName) -> Ref:
    if isinstance(job, bool) or not isinstance(job, int | str | Job):
        raise TypeError(f"a job is an id, a string such as '12[3]' or a Job, not {type(job).__name__}")
    return parse_job(str(job))


def convert(options: Mapping[str, Any]) -> dict[str, Any]:
    """The `options` of a request, with its `execution` among them. One that is None is left out."""
    given: dict[str, Any] = {"resources": {}, "after": [], "environment": []}
    for name, value in options.items():
        if name not in _READERS:
            raise TypeError(f"There is no option '{name}'. {suggest(name, _READERS)}")
        try:
            found = {} if value is None else _READERS[name](value)
        except BadInput as error:
            raise BadInput(f"{name}: {error}") from None
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
        for group in found.keys() & {"resources", "execution", "handling"}:
            found[group] = given.get(group, {}) | found[group]
        given["after"] += found.pop("after", [])
        given |= found
    if "items" in given:
        check_paths_of_items(given)
    return given


def _expect(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"give {what}, not {type(value).__name__}")
    return value


def _whole(value: Any, least: int, most: int = limits.AMOUNT) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"give a whole number, not {type(value).__name__}")
    if not least <= value <= most:
        raise BadInput(f"must be at least {least}." if value < least else f"must be at most {most:,}.")
    return int(value)


def _text(value: Any) -> str:
    if not 0 < len(_expect(value, str, "a string")) <= limits.NAME_LENGTH:
        raise BadInput(f"must have from 1 to {limits.NAME_LENGTH} characters.")
    return str(value).encode(errors="backslashreplace").decode()


def _flag(value: Any) -> bool:
    return bool(_expect(value, bool, "True or False"))


def _duration(value: timedelta | str) -> str:
    if not isinstance(value, timedelta):
        return str(value)
    if value < timedelta():
        raise BadInput("must not be negative.")
    return f"{value.total_seconds():f}s"


def _several(value: Any, most: int) -> list[Any]:
    if isinstance(value, str | bytes | Mapping):
        raise TypeError(f"give a list, not {type(value).__name__}")
    if len(listed := list(islice(value, most + 1))) > most:
        raise BadInput(f"there may be at most {most:,}.")
    return listed


def _line(value: Any) -> bytes:
    line = os.fsencode(_expect(value, str, "a line of shell"))
    if b"\0" in line or not 0 < len(line) <= limits.STRING_BYTES:
        raise BadInput(f"must have from 1 to {limits.STRING_BYTES:,} bytes, and no NUL.")
    return line


def _named(value: Any, read: Callable[[Any], object]) -> dict[str, Any]:
    for name in _expect(value, Mapping, "a dictionary"):
        if not re.fullmatch(limits.IDENTIFIER, name):
            raise BadInput(f"'{name}' is not a valid name: {limits.IDENTIFIER_RULE}.")
    return {name: read(each) for name, each in value.items()}


def _labels(value: Mapping[str, str]) -> dict[str, str]:
    if len(labels := _named(value, lambda text: "" if text == "" else _text(text))) > limits.LABELS:
        raise BadInput(f"there may be at most {limits.LABELS}.")
    return labels


def _array(value: range | str) -> dict[str, Any]:
    if not isinstance(value, range):
        spans, cap = parse_array(_expect(value, str, "a range, or a string such as '1-100'"))
        return {name: each for name, each in (("array", spans), ("max_running", cap)) if each is not None}
    if not value or min(value[0], value[-1]) < 0:
        raise BadInput(f"{value} is empty, or has a negative index.")
    spans = [(min(value[0], value[-1]), max(value[0], value[-1]), abs(value.step))]
    check_spans(spans)
    return {"array": spans}


def _items(value: Iterable[Word]) -> bytes:
    if isinstance(value, str | bytes):
        raise TypeError("give a list, with an item for each element")
    joined, count = bytearray(), 0
    for count, item in enumerate(map(os.fsencode, value), 1):  # one by one, since they may never end
        if len(joined) + len(item) > limits.ITEM_LIST_BYTES:
            raise BadInput(f"together they are larger than the limit of {limits.ITEM_LIST_BYTES // limits.MIB}M.")
        if count > limits.ARRAY_ELEMENTS:
            raise BadInput(f"there may be at most {limits.ARRAY_ELEMENTS:,}.")
        joined += item + b"\0"
    if not count or joined.count(0) > count:
        raise BadInput("there must be at least one, and none may hold a NUL byte.")
    return bytes(joined[:-1])


def _after(want: str, value: JobName | Iterable[JobName]) -> dict[str, Any]:
    jobs = _several([value] if isinstance(value, int | str | Job) else value, limits.DEPENDENCIES)
    return {"after": [(want, to_ref(job)) for job in jobs]}


def _after_each(value: int | Iterable[int]) -> dict[str, Any]:
    jobs = _several([value] if isinstance(value, int) else value, limits.DEPENDENCIES)
    partners = [{"is": "job", "id": _whole(job, 1), "want": "done", "each": "index"} for job in jobs]
    return {"depends": {"is": "all", "of": partners}} if partners else {}


def _resources(value: Mapping[str, int]) -> dict[str, int]:
    if built_in := _expect(value, Mapping, "a dictionary").keys() & {"slots", "mem"}:
        raise BadInput(f"'{min(built_in)}' has an option of its own: cpus or mem.")
    return {_text(name): _whole(amount, 0) for name, amount in value.items()}


def _environment(value: Mapping[str, str]) -> list[bytes]:
    for name in _expect(value, Mapping, "a dictionary"):
        if not name or "=" in name:
            raise BadInput(f"'{name}' cannot be the name of a variable.")
    return [os.fsencode(name) + b"=" + os.fsencode(text) for name, text in value.items()]


_READERS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "name": lambda value: {"name": _text(value)},
    "queue": lambda value: {"queue": _text(value)},
    "project": lambda value: {"project": _text(value)},
    "priority": lambda value: {"priority": _whole(value, -limits.PRIORITY, limits.PRIORITY)},
    "hold": lambda value: {"hold": _flag(value)},
    "begin": lambda value: {"begin": parse_time(str(value), now_ms())},
    "deadline": lambda value: {"deadline": parse_time(str(value), now_ms())},
    "labels": lambda value: {"labels": _labels(value)},
    "total_cpus": lambda value: {"tasks": {"count": _whole(value, 1, limits.TASKS)}},
    "cpus": lambda value: {"resources": {"slots": _whole(value, 1, 1 << 20)}},
    "mem": lambda value: {"resources": {"mem": parse_size(str(value))}},
    "gpus": lambda value: {"resources": parse_gpus(str(value))},
    "hosts": lambda value: {"hosts": _whole(value, 1, limits.HOSTS_PER_JOB)},
    "select": lambda value: {"select": _text(value)},
    "exclusive": lambda value: {"exclusive": _flag(value)},
    "resources": lambda value: {"resources": _resources(value)},
    "any_resource": lambda value: {"alternatives": list(map(_resources, _several(value, limits.ALTERNATIVES)))},
    "resource_for": lambda value: {"durations": _named(value, lambda each: (parse_duration(_duration(each)), False))},
    "time": lambda value: {"time_limit": parse_duration(_duration(value)) or None},
    "cpu_time": lambda value: {"handling": {"cpu_limit": parse_time_span(_duration(value))}},
    "warn": lambda value: {"handling": {"warning": parse_warning(_text(value))}},
    "after": lambda value: _after("done", value),
    "after_any": lambda value: _after("any", value),
    "after_fail": lambda value: _after("exit", value),
    "after_start": lambda value: _after("started", value),
    "after_each": _after_each,
    "retry_mem": lambda value: {"retry_mem": parse_factor(str(value))},
    "requeue_on": lambda value: {"requeue_on": sorted({_whole(code, 1, 255) for code in _several(value, 255)})},
    "retries": lambda value: {"retries": _whole(value, 0, 1_000_000)},
    "rerun": lambda value: {"rerun": _flag(value)},
    "cwd": lambda value: {"cwd": parse_folder(os.fsdecode(value))},
    "env": lambda value: {"environment": _environment(value)},
    "input": lambda value: {"execution": {"input": parse_path(os.fsdecode(value))}},
    "append": lambda value: {"execution": {"append": (True, True)}} if _flag(value) else {},
    "pre": lambda value: {"execution": {"pre": _line(value)}},
    "post": lambda value: {"execution": {"post": _line(value)}},
    "output": lambda value: {"output": parse_output_path(os.fsdecode(value))},
    "error": lambda value: {"error": parse_output_path(os.fsdecode(value))},
    "array": _array,
    "items": lambda value: {"items": _items(value)},
    "max_failures": lambda value: {"max_failures": _whole(value, 1)},
}
