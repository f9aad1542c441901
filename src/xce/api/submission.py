"""The bodies that submit and modify a job. Options are named and written as on the command line."""

import hashlib
import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from xce.api.errors import Refusal, about
from xce.model import limits
from xce.model.conditions import Want
from xce.model.errors import BadInput
from xce.model.execution import Execution, Handling
from xce.model.option_values import (
    check_paths_of_items,
    parse_factor,
    parse_gpus,
    parse_output_path,
    parse_time_span,
    parse_warning,
)
from xce.model.ranges import parse_array, parse_jobs
from xce.model.resources import BUILT_IN, MEMORY, SLOTS, is_gpu
from xce.model.text import entire, from_interpreter_line, unix_line_ends
from xce.model.tokens import Token
from xce.model.units import now_ms, parse_duration, parse_size, parse_time
from xce.protocol.requests import Amount, Dependency, IsAll, IsJob, JobRef, Options, Submit, TaskCount, TaskRequest

PATH = b"/usr/local/bin:/usr/bin:/bin"

# These are the controller's own fields, with its bounds.
_AS_GIVEN = (
    "name",
    "queue",
    "project",
    "priority",
    "hosts",
    "select",
    "exclusive",
    "retries",
    "rerun",
    "requeue_on",
    "max_failures",
    "labels",
)
_WANTS: dict[str, Want] = {"after": "done", "after_any": "any", "after_fail": "exit", "after_start": "started"}

Short = Annotated[str, Meta(max_length=limits.NAME_LENGTH)]
Path = Annotated[str, Meta(min_length=1, max_length=limits.PATH_BYTES)]
JobList = Annotated[list[Amount | Short], Meta(max_length=limits.DEPENDENCIES)]

if TYPE_CHECKING:
    _AsGiven = Struct
else:
    _fields = [(name, Options.__annotations__[name], getattr(Options(), name)) for name in _AS_GIVEN]
    _AsGiven = msgspec.defstruct("_AsGiven", _fields)


class Encoded(Struct, forbid_unknown_fields=True):
    """Bytes that are not UTF-8, which a JSON string cannot hold."""

    base64: bytes


Word = str | Encoded


class JobOptions(_AsGiven, forbid_unknown_fields=True):
    hold: bool | UnsetType = UNSET
    cpus: Annotated[int, Meta(ge=1, le=1 << 20)] | UnsetType = UNSET
    mem: Annotated[Short, Meta(description="Such as 4G.")] | UnsetType = UNSET
    gpus: Amount | Annotated[Short, Meta(description="Such as a100:2.")] | UnsetType = UNSET
    total_cpus: TaskCount | UnsetType = UNSET
    resources: dict[Short, Amount] = {}
    any_resource: Annotated[list[dict[Short, Amount]], Meta(max_length=limits.ALTERNATIVES)] | UnsetType = UNSET
    resource_for: Annotated[dict[Short, Short], Meta(description="A duration for each.")] = {}
    time: Annotated[Short, Meta(description="The run limit, such as 90s. 0 is none.")] | UnsetType = UNSET
    begin: Annotated[Short, Meta(description="Such as +10m or 2030-01-31T22:30Z.")] | UnsetType = UNSET
    deadline: Short | UnsetType = UNSET
    array: Annotated[str, Meta(description="Such as 1-1000:2%50.")] | UnsetType = UNSET
    items: Annotated[list[Word], Meta(min_length=1, description="As the lines of --each-line.")] | UnsetType = UNSET
    after: JobList = []
    after_any: JobList = []
    after_fail: JobList = []
    after_start: JobList = []
    after_each: Annotated[list[Amount], Meta(max_length=limits.DEPENDENCIES)] = []
    retry_mem: float | UnsetType = UNSET
    cwd: Annotated[Path, Meta(description="Absolute, or relative to the home folder.")] | UnsetType = UNSET
    output: Path | UnsetType = UNSET
    error: Path | UnsetType = UNSET
    env: dict[str, Word] = {}


class Submission(JobOptions):
    command: Annotated[list[Word], Meta(description="A program and its arguments, or a script's arguments.")] = []
    script: Annotated[str, Meta(min_length=1)] | UnsetType = UNSET
    umask: Annotated[str, Meta(pattern=entire("0?[0-7]{3}"))] = "022"
    input: Path | UnsetType = UNSET
    append: bool = False
    pre: str = ""
    post: str = ""
    warn: Annotated[Short, Meta(description="Such as USR1@5m.")] | UnsetType = UNSET
    cpu_time: Short | UnsetType = UNSET


def _read(body: Struct, into: dict[str, Any], field: str, convert: Callable[[Any], dict[str, Any]]) -> None:
    if (value := getattr(body, field)) not in (UNSET, {}):
        with about(field):
            into.update(convert(value))


def to_options(body: JobOptions, token: Token) -> Options:
    options: dict[str, Any] = {name: getattr(body, name) for name in _AS_GIVEN}
    for field in ("name", "queue", "project"):
        if options[field] == "":
            raise Refusal(400, f"{field}: must not be empty.", field)
    options["hold"] = body.hold is True
    resources = options["resources"] = {}
    read, need = partial(_read, body, options), partial(_read, body, resources)
    need("resources", _resources)
    need("cpus", lambda cpus: {SLOTS: cpus})
    need("mem", lambda text: {MEMORY: parse_size(text)})
    need("gpus", lambda given: parse_gpus(str(given)))
    read("time", lambda text: {"time_limit": parse_duration(text) or None})
    read("begin", lambda text: {"begin": parse_time(text, now_ms())})
    read("deadline", lambda text: {"deadline": max(parse_time(text, now_ms()), 1)})
    read("total_cpus", lambda count: {"tasks": TaskRequest(count)})
    read("any_resource", lambda choices: {"alternatives": tuple(map(_resources, choices))})
    read("resource_for", lambda given: {"durations": {name: (parse_duration(given[name]), False) for name in given}})
    read("array", _array)
    read("items", lambda items: {"items": b"\0".join(_strings(items))})
    read("retry_mem", lambda factor: {"retry_mem": parse_factor(f"{factor:g}")})
    read("cwd", lambda text: {"cwd": os.path.normpath(os.path.join(token.home, _path(text, token)))})
    read("output", lambda text: {"output": _output_path(text, token)})
    read("error", lambda text: {"error": _output_path(text, token)})
    read("env", lambda variables: {"environment": _environment(variables)})
    try:
        check_paths_of_items(options if body.items else {})
    except BadInput as error:
        raise Refusal(400, str(error), error.subject) from None
    options["after"] = ()
    for field, want in _WANTS.items():
        with about(field):
            refs = (ref for job in getattr(body, field) for ref in parse_jobs(str(job)))
            options["after"] += tuple(
                Dependency(want, JobRef(job, tuple(spans) if spans else None)) for job, spans in refs
            )
    if body.after_each:
        options["depends"] = IsAll(tuple(IsJob("done", id=job, each="index") for job in body.after_each))
    return Options(**options)


def to_submit(body: Submission, token: Token, key: str) -> Submit:
    """There is no submitter's process to take after, so the job starts as cron would start it."""
    script = None
    if body.script is not UNSET:
        script = from_interpreter_line(unix_line_ends(body.script.removeprefix("\ufeff").encode()))
    if script is not None and not script.strip():
        raise Refusal(400, "script: it is empty.", "script")
    if script is None and not (_bytes(body.command[0]) if body.command else body.items):
        raise Refusal(400, "command: give a program to run, or a script, or items that are shell commands.", "command")
    with about("command"):
        argv = _strings(body.command)
    options, user = to_options(body, token), token.user.encode()
    basics = b"HOME=" + token.home, b"USER=" + user, b"LOGNAME=" + user, b"PATH=" + PATH, b"LANG=C.UTF-8"
    name = "script" if script else os.path.basename(argv[0]).decode(errors="replace")[:255] if argv else "items"
    execution: dict[str, Any] = {"append": (True, True)} if body.append else {}
    _read(body, execution, "input", lambda text: {"input": _input_path(text, token)})
    _read(body, execution, "pre", lambda line: {"pre": _strings([line])[0]} if line else {})
    _read(body, execution, "post", lambda line: {"post": _strings([line])[0]} if line else {})
    handling: dict[str, Any] = {}
    _read(body, handling, "warn", lambda text: {"warning": parse_warning(text)})
    _read(body, handling, "cpu_time", lambda text: {"cpu_limit": parse_time_span(text)})
    options = msgspec.structs.replace(
        options,
        handling=Handling(**handling) if handling else UNSET,
        name=options.name or name,
        cwd=options.cwd or token.home,
        environment=basics + options.environment,
    )
    fingerprint = hashlib.blake2b(msgspec.json.encode(body, order="sorted"), digest_size=8).hexdigest()
    launch = Execution(**execution) if execution else None
    return Submit(key, options, argv, script, int(body.umask, 8), execution=launch, fingerprint=fingerprint)


def field_naming_job(body: JobOptions, job: str) -> str | None:
    for field in (*_WANTS, "after_each"):
        if any(str(number) == job for each in getattr(body, field) for number, _ in parse_jobs(str(each))):
            return field
    return None


def field_naming_resource(body: JobOptions, name: str) -> str:
    if name in body.resources:
        return "resources"
    if any(name in choice for choice in body.any_resource or ()):
        return "any_resource"
    return "gpus" if is_gpu(name) else "resources"


def _resources(amounts: dict[str, int]) -> dict[str, int]:
    if own := amounts.keys() & set(BUILT_IN):
        raise BadInput(f"'{own.pop()}' is no resource to name here: give cpus, mem or gpus.")
    return amounts


def _array(text: str) -> dict[str, Any]:
    spans, cap = parse_array(text)
    return {"array": tuple(spans) if spans else UNSET, "max_running": cap or UNSET}


def _bytes(word: Word) -> bytes:
    return word.encode() if isinstance(word, str) else word.base64


def _strings(words: Iterable[Word]) -> tuple[bytes, ...]:
    strings = tuple(map(_bytes, words))
    if any(b"\0" in each or len(each) > limits.STRING_BYTES for each in strings):
        raise BadInput(f"a program cannot be given a NUL, or over {limits.STRING_BYTES:,} bytes in one string.")
    return strings


def _environment(variables: dict[str, Word]) -> tuple[bytes, ...]:
    for name in variables:
        if not name or "=" in name:
            raise BadInput(f"'{name[:80]}' is not the name of a variable.")
    return _strings(Encoded(f"{name}=".encode() + _bytes(value)) for name, value in variables.items())


def _path(text: str, token: Token) -> bytes:
    """`~` is the user's home, and never the server's."""
    (path,) = _strings([text])
    if path == b"~" or path.startswith(b"~/"):
        path = token.home + path[1:]
    elif path.startswith(b"~"):
        raise BadInput("of ~, only your own home is known here. Give the whole path.")
    if len(os.path.join(token.home, path)) > limits.PATH_BYTES:
        raise BadInput(f"a path may have {limits.PATH_BYTES} bytes.")
    return path


def _input_path(text: str, token: Token) -> bytes:
    if text == "-":
        raise BadInput("a request has no standard input. Name a file.")
    return _path(text, token)


def _output_path(text: str, token: Token) -> bytes:
    return parse_output_path(os.fsdecode(_path(text, token)))
