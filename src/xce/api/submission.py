"""The bodies that submit and modify a job. Options are named and written as on the command line."""

import hashlib
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from xce.api.errors import Refusal, about
from xce.model import limits
from xce.model.conditions import Want
from xce.model.errors import BadInput
from xce.model.option_values import parse_factor, parse_gpus, parse_output_path
from xce.model.ranges import parse_array, parse_jobs
from xce.model.resources import BUILT_IN, MEMORY, SLOTS
from xce.model.tokens import Token
from xce.model.units import now_ms, parse_duration, parse_size, parse_time
from xce.protocol.requests import Amount, Dependency, JobRef, Options, Submit

PATH = b"/usr/local/bin:/usr/bin:/bin"

# These are the controller's own fields, with its bounds.
_AS_GIVEN = (
    "name",
    "queue",
    "project",
    "priority",
    "hold",
    "hosts",
    "select",
    "exclusive",
    "retries",
    "rerun",
    "requeue_on",
    "max_failures",
)
_WANTS: dict[str, Want] = {"after": "done", "after_any": "any", "after_fail": "exit"}

Short = Annotated[str, Meta(max_length=limits.NAME_LENGTH)]
Path = Annotated[str, Meta(min_length=1, max_length=limits.PATH_BYTES)]
JobList = Annotated[list[Amount | Short], Meta(max_length=limits.DEPENDENCIES)]

if TYPE_CHECKING:
    _AsGiven = Struct
else:
    _fields = [(name, Options.__annotations__[name], getattr(Options(), name)) for name in _AS_GIVEN]
    _AsGiven = msgspec.defstruct("_AsGiven", _fields)


class JobOptions(_AsGiven, forbid_unknown_fields=True):
    cpus: Annotated[int, Meta(ge=1, le=1 << 20)] | UnsetType = UNSET
    mem: Annotated[Short, Meta(description="Such as 4G.")] | UnsetType = UNSET
    gpus: Amount | Annotated[Short, Meta(description="Such as a100:2.")] | UnsetType = UNSET
    resources: dict[Short, Amount] = {}
    time: Annotated[Short, Meta(description="The run limit, such as 90s. 0 is none.")] | UnsetType = UNSET
    begin: Annotated[Short, Meta(description="Such as +10m or 2030-01-31T22:30Z.")] | UnsetType = UNSET
    array: Annotated[str, Meta(description="Such as 1-1000:2%50.")] | UnsetType = UNSET
    items: Annotated[list[str], Meta(min_length=1, description="As the lines of --each-line.")] | UnsetType = UNSET
    after: JobList = []
    after_any: JobList = []
    after_fail: JobList = []
    retry_mem: float | UnsetType = UNSET
    cwd: Annotated[Path, Meta(description="Absolute, or relative to the home folder.")] | UnsetType = UNSET
    output: Path | UnsetType = UNSET
    error: Path | UnsetType = UNSET
    env: dict[str, str] = {}


class Submission(JobOptions):
    command: Annotated[list[str], Meta(description="A program and its arguments, or a script's arguments.")] = []
    script: Annotated[str, Meta(min_length=1)] | UnsetType = UNSET
    umask: Annotated[str, Meta(pattern="^0?[0-7]{3}$")] = "022"


def to_options(body: JobOptions, token: Token) -> Options:
    options: dict[str, Any] = {name: getattr(body, name) for name in _AS_GIVEN}

    def read(field: str, convert: Callable[[Any], dict[str, Any]], into: dict[str, Any] = options) -> None:
        if (value := getattr(body, field)) is not UNSET:
            with about(field):
                into.update(convert(value))

    resources = options["resources"] = {}
    read("resources", _resources, resources)
    read("cpus", lambda cpus: {SLOTS: cpus}, resources)
    read("mem", lambda text: {MEMORY: parse_size(text)}, resources)
    read("gpus", lambda given: parse_gpus(str(given)), resources)
    read("time", lambda text: {"time_limit": parse_duration(text) or None})
    read("begin", lambda text: {"begin": parse_time(text, now_ms())})
    read("array", _array)
    read("items", lambda items: {"items": b"\0".join(_strings(items))})
    read("retry_mem", lambda factor: {"retry_mem": parse_factor(f"{factor:g}")})
    read("cwd", lambda text: {"cwd": os.path.normpath(os.path.join(token.home, _path(text, token)))})
    read("output", lambda text: {"output": _output_path(text, token)})
    read("error", lambda text: {"error": _output_path(text, token)})
    read("env", lambda variables: {"environment": _environment(variables)})
    options["after"] = ()
    for field, want in _WANTS.items():
        with about(field):
            refs = (ref for job in getattr(body, field) for ref in parse_jobs(str(job)))
            options["after"] += tuple(
                Dependency(want, JobRef(job, tuple(spans) if spans else None)) for job, spans in refs
            )
    return Options(**options)


def to_submit(body: Submission, token: Token, key: str) -> Submit:
    """There is no submitter's process to take after, so the job starts as cron would start it."""
    script = None if body.script is UNSET else body.script.removeprefix("\ufeff").replace("\r\n", "\n").encode()
    if script is None and not (body.command[0] if body.command else body.items):
        raise Refusal(400, "command: give a program to run, or a script, or items that are shell commands.", "command")
    with about("command"):
        argv = _strings(body.command)
    options, user = to_options(body, token), token.user.encode()
    basics = b"HOME=" + token.home, b"USER=" + user, b"LOGNAME=" + user, b"PATH=" + PATH, b"LANG=C.UTF-8"
    name = "script" if script else os.path.basename(body.command[0])[:255] if argv else "items"
    options = msgspec.structs.replace(
        options, name=options.name or name, cwd=options.cwd or token.home, environment=basics + options.environment
    )
    fingerprint = hashlib.blake2b(msgspec.json.encode(body, order="sorted"), digest_size=8).hexdigest()
    return Submit(key, options, argv, script, int(body.umask, 8), fingerprint=fingerprint)


def _resources(amounts: dict[str, int]) -> dict[str, int]:
    if own := amounts.keys() & set(BUILT_IN):
        raise BadInput(f"'{own.pop()}' is no resource to name here: give cpus, mem or gpus.")
    return amounts


def _array(text: str) -> dict[str, Any]:
    spans, cap = parse_array(text)
    return {"array": tuple(spans) if spans else UNSET, "max_running": cap or UNSET}


def _strings(texts: Iterable[str]) -> tuple[bytes, ...]:
    strings = tuple(text.encode() for text in texts)
    if any(b"\0" in each or len(each) > limits.STRING_BYTES for each in strings):
        raise BadInput(f"a program cannot be given a NUL, or over {limits.STRING_BYTES:,} bytes in one string.")
    return strings


def _environment(variables: dict[str, str]) -> tuple[bytes, ...]:
    for name in variables:
        if not name or "=" in name:
            raise BadInput(f"'{name[:80]}' is not the name of a variable.")
    return _strings(f"{name}={value}" for name, value in variables.items())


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


def _output_path(text: str, token: Token) -> bytes:
    return parse_output_path(os.fsdecode(_path(text, token)))
