"""Letting the site's submit filter edit or refuse a job, between its check and its commit."""

import asyncio
import logging
from typing import Annotated, Any
from weakref import WeakValueDictionary

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, msgpack, structs

from xce.controller.caller import Caller
from xce.controller.job_options import with_options
from xce.controller.records import Records
from xce.model import limits
from xce.model.errors import BadInput, XceError, suggest
from xce.model.execution import Execution
from xce.model.facts import Modified, Submitted
from xce.model.job import all_elements
from xce.model.placing import ANYWHERE
from xce.model.resources import BUILT_IN, GPUS, MEMORY, SLOTS
from xce.model.spec import Blobs, Command, JobSpec
from xce.protocol.daemons import Text
from xce.protocol.requests import Amount, Options, Positive, Priority
from xce.site_command import Failed, SiteCommand

log = logging.getLogger(__name__)

AT_ONCE = 16
AT_ONCE_FOR_A_USER = 4  # so that one user's flood leaves room for the others
_REFUSAL = 1  # any other exit code means that the filter is broken

Seconds = Annotated[float, Meta(ge=0.001, le=limits.DURATION_MS / 1000)]


class Edits(Struct, frozen=True):
    """What a filter may change. The names are those of `xce jobs --json`, or else of the HTTP API's options."""

    name: Text | UnsetType = UNSET
    queue: Text | UnsetType = UNSET
    project: Text | UnsetType | None = UNSET
    select: Text | UnsetType = UNSET
    priority: Priority | UnsetType = UNSET
    cpus: Positive | UnsetType = UNSET
    memory_bytes: Amount | UnsetType | None = UNSET
    time_limit_seconds: Seconds | UnsetType | None = UNSET
    resources: dict[Text, Amount] = {}
    env: dict[str, str] = {}

    def as_options(self) -> Options:
        amounts = {SLOTS: self.cpus, MEMORY: 0 if self.memory_bytes is None else self.memory_bytes}
        limit = self.time_limit_seconds
        return Options(
            name=self.name,
            queue=self.queue,
            project="" if self.project is None else self.project,
            select=self.select,
            priority=self.priority,
            time_limit=round(limit * 1000) if isinstance(limit, float) else limit,
            resources=self.resources | {name: amount for name, amount in amounts.items() if amount is not UNSET},
            environment=tuple(f"{name}={value}".encode() for name, value in self.env.items()),
        )


class SubmitFilter:
    def __init__(self) -> None:
        self._room = asyncio.Semaphore(AT_ONCE)
        self._room_for: WeakValueDictionary[int, asyncio.Semaphore] = WeakValueDictionary()

    async def judge(
        self, records: Records, caller: Caller, fact: Submitted | Modified
    ) -> tuple[Submitted | Modified, str | None]:
        """Returns the fact as the filter wants it, and its word to the user. `apply` guards against the wait."""
        blobs = dict(fact.blobs)
        if isinstance(fact, Submitted):
            spec, changed, notice = await self._judge(records, caller, None, fact.spec, blobs)
            wanted = {name: blobs[name] for name in spec.hashes}
            return structs.replace(fact, spec=spec, blobs=wanted, filtered=changed), notice or None
        changes, notices = [], []
        for change in fact.changes:
            job = records.state.jobs.get(change.job)
            if job is not None and job.unended and job.revision == change.revision:  # or else `apply` refuses it
                spec, changed, notice = await self._judge(records, caller, job.id, change.spec, blobs)
                change = structs.replace(change, spec=spec, filtered=changed)
                notices.append(notice)
            else:
                change = structs.replace(change, revision=-1)  # even if it is requeued meanwhile
            changes.append(change)
        return structs.replace(fact, changes=tuple(changes), blobs=blobs), next(filter(None, notices), None)

    async def _judge(
        self, records: Records, caller: Caller, job: int | None, spec: JobSpec, blobs: Blobs
    ) -> tuple[JobSpec, tuple[str, ...], str]:
        config, which = records.state.config, "the job" if job is None else f"job {job}"
        command = SiteCommand("submit filter", config.submit_filter, config.submit_filter_timeout)
        known = {name: blobs.get(name) or records.state.blobs.get(name) for name in (spec.command, spec.environment)}
        try:
            async with self._room_for.setdefault(caller.uid, asyncio.Semaphore(AT_ONCE_FOR_A_USER)), self._room:
                shown = _describe(caller, job, spec, known[spec.command], known[spec.environment])
                ran = await command.run_in_thread({}, msgspec.json.encode(shown) + b"\n")
            changed = _changes(shown, ran.output)
            if changed:
                spec = with_options(records, spec, msgspec.convert(changed, Edits).as_options(), blobs)
        except Failed as failure:
            if failure.status == _REFUSAL:
                raise XceError(
                    f"The submit filter refused {which}: {failure.last_words or 'it gave no reason'}", "filtered"
                ) from None
            problem = str(failure)
        except (msgspec.DecodeError, UnicodeError, RecursionError, BadInput) as error:
            problem = f"the submit filter's answer cannot be used: {error}"
        else:
            return spec, tuple(sorted(changed)), ran.last_words
        log.error("a request of %s: %s", caller.user, problem)
        raise XceError(f"Nothing was done, because {problem.removesuffix('.')}. Tell an operator.")


def _describe(
    caller: Caller, job: int | None, spec: JobSpec, packed_command: bytes | None, packed_environment: bytes | None
) -> dict[str, Any]:
    """A job that was adopted after a restore has neither a command nor an environment."""
    command = msgpack.decode(packed_command, type=Command) if packed_command else Command()
    environment: dict[bytes, bytes] = msgpack.decode(packed_environment) if packed_environment else {}
    execution = command.execution or Execution()
    return {
        "id": job,
        "user": spec.user,
        "caller": caller.user,
        "name": spec.name,
        "queue": spec.queue,
        "project": spec.project or None,
        "select": spec.select,
        "priority": spec.priority,
        "host_count": spec.hosts,
        "total_cpus": spec.total_slots,
        "any_resource": [dict(each.needs + each.shared) for each in (spec.placing or ANYWHERE).alternatives],
        "labels": spec.extras.labels,
        "gpus": spec.needs.get(GPUS, 0),
        "cpus": spec.needs[SLOTS],
        "memory_bytes": spec.needs.get(MEMORY),
        "time_limit_seconds": None if spec.time_limit is None else spec.time_limit / 1000,
        "resources": {name: amount for name, amount in (spec.needs | spec.shared).items() if name not in BUILT_IN},
        "elements": len(all_elements(spec)),
        "cwd": _text(spec.cwd),
        "command": list(map(_text, command.argv)),
        "script": None if command.script is None else _text(command.script),
        "pre": _text(execution.pre) or None,
        "post": _text(execution.post) or None,
        "env": {_text(name): _text(value) for name, value in environment.items()},
    }


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _changes(shown: dict[str, Any], output: bytes) -> dict[str, Any]:
    """A filter may print the whole job again. What it left alone keeps its exact bytes."""
    answer = msgspec.json.decode(output, type=dict[str, Any]) if output.strip() else {}
    changed = {}
    for key, value in answer.items():
        if key not in shown:
            raise BadInput(f"there is no field '{key[:100]}'. {suggest(key, Edits.__struct_fields__)}")
        if value == shown[key]:
            continue
        if key not in Edits.__struct_fields__:
            raise BadInput(f"'{key}' cannot be changed.")
        if isinstance(value, dict) and isinstance(shown[key], dict):
            value = {name: each for name, each in value.items() if name not in shown[key] or each != shown[key][name]}
        if value != {}:
            changed[key] = value
    return changed
