"""Giving a job's spec the options of a submission, a modification or the submit filter."""

import os
from typing import Any

from msgspec import UNSET, msgpack, structs

from xce.controller import admission, amounts, dependencies
from xce.controller.records import Records
from xce.model import limits
from xce.model.errors import BadInput, suggest
from xce.model.ranges import check_spans
from xce.model.resources import MEMORY
from xce.model.spec import USUAL, Blobs, JobSpec, digest
from xce.model.units import format_size
from xce.protocol.requests import Options
from xce.state import queues
from xce.state.cluster import State

_COPIED = (
    "name",
    "queue",
    "priority",
    "begin",
    "time_limit",
    "max_running",
    "max_failures",
    "retries",
    "rerun",
    "cwd",
    "output",
    "error",
    "project",
    "hosts",
    "select",
    "exclusive",
    "retry_mem",
    "requeue_on",
    "stays_pending",
    "handling",
)
_CAPPED = ("queue", "time_limit", "needs", "shared", "hosts", "exclusive", "placing", "memory_limit")
_RARE = ("deadline", "estimate", "all_memory", "durations")


def with_options(records: Records, base: JobSpec, options: Options, blobs: Blobs) -> JobSpec:
    state = records.state
    changes: dict[str, Any] = {name: value for name in _COPIED if (value := getattr(options, name)) is not UNSET}
    if options.all_memory:
        changes["exclusive"] = True
    if options.environment or not base.environment:
        earlier = blobs.get(base.environment) or state.blobs.get(base.environment)
        changes["environment"] = _environment(earlier, options.environment, blobs)
    if options.items is not None or options.array is not UNSET:
        changes |= _elements(state, base, options, blobs)
    spec = _with_rare(records, amounts.with_amounts(state, structs.replace(base, **changes), options), options)
    if MEMORY in options.resources and options.handling is UNSET and spec.handling:
        spec = spec.with_memory_limit(None)  # --mem is the limit too
    if expression := dependencies.of_options(options):
        resolver = dependencies.Resolver(
            records.find, records.recent(records.asker or base.user, base, expression), spec
        )
        spec = structs.replace(spec, after=resolver.resolve(expression))

    if not spec.queue:
        raise BadInput(
            f"This cluster has no default queue, so give --queue. {suggest('', state.config.queues)}",
            "no_default_queue",
        )
    if spec.queue not in state.config.queues:
        raise BadInput(queues.no_such_queue(state, spec.queue), "no_such_queue", spec.queue)
    queue, is_new = state.config.queues[spec.queue], not base.environment
    if is_new or spec.queue != base.queue:
        spec = admission.with_defaults(queue, spec)
    if is_new or spec.queue != base.queue or spec.handling != base.handling:
        spec = admission.within_memory_maximum(queue, spec)
    if is_new or options.rerun_lost is not UNSET:
        spec = admission.with_rerun(queue, spec, options.rerun_lost or None)
    if options.durations:
        amounts.check_durations(spec)
    if is_new or any(getattr(spec, name) != getattr(base, name) for name in _CAPPED):
        for variant in spec.variants():
            admission.check_maximums(queue, variant)
    if spec.select != base.select and spec.select:
        admission.check_selection(state, spec.select)
    if (spec.retries or spec.requeue_on) and not spec.rerun:
        option = "--retries" if spec.retries else "--requeue-on"
        raise BadInput(f"{option} and --no-rerun contradict each other; leave one out.")
    if spec.retry_mem and not (spec.retries and MEMORY in spec.needs):
        raise BadInput("--retry-mem needs --mem and --retries too.")
    if spec.retry_mem and spec.placing and (spec.placing.tasks or spec.placing.alternatives):
        raise BadInput("--retry-mem cannot go with a total of CPUs, or with alternatives.")
    if spec.array is None and (spec.max_failures or spec.max_running):
        raise BadInput("--max-failures and a cap on running elements need an array: give --array or --each-line.")
    if not os.path.isabs(spec.cwd) or b"\0" in spec.cwd + (spec.output or b"") + (spec.error or b""):
        raise BadInput("The job's folder must be an absolute path, and no path may hold a NUL byte.")
    return spec


def _with_rare(records: Records, spec: JobSpec, options: Options) -> JobSpec:
    changes: dict[str, Any] = {name: value for name in _RARE if (value := getattr(options, name)) is not UNSET}
    if options.labels:
        changes["labels"] = {name: text for name, text in sorted((spec.extras.labels | options.labels).items()) if text}
        if len(changes["labels"]) > limits.LABELS:
            raise BadInput(f"A job may have {limits.LABELS} labels.")
    if isinstance(options.deadline, int) and options.deadline <= max(records.now, spec.begin or 0):
        raise BadInput("The deadline must lie ahead, and after the job may begin.", "bad_time")
    if not changes:
        return spec
    rare = structs.replace(spec.extras, **changes)
    return structs.replace(spec, rare=None if rare == USUAL else rare)


def _environment(earlier: bytes | None, assignments: tuple[bytes, ...], blobs: Blobs) -> str:
    variables: dict[bytes, bytes] = msgpack.decode(earlier) if earlier else {}
    for assignment in assignments:
        name, _, value = assignment.partition(b"=")
        check_string(assignment, f"The variable {name[:80].decode(errors='replace')}")
        if name:
            variables[name] = value
    return store_blob(blobs, variables, "The environment", limits.ENVIRONMENT_BYTES)


def _elements(state: State, base: JobSpec, options: Options, blobs: Blobs) -> dict[str, object]:
    changes: dict[str, object] = {}
    count = None
    if options.items is not None:
        if (count := options.items.count(0) + 1) > limits.ARRAY_ELEMENTS:
            raise BadInput(f"A list may have {limits.ARRAY_ELEMENTS:,} items; this one has {count:,}.")
        items = options.items.split(b"\0")
        check_string(max(items, key=len) + b"XCE_ITEM=", "A line of the list")
        changes["items"] = store_blob(blobs, items, "The list", 2 * limits.ITEM_LIST_BYTES)
    elif base.items is not None:
        count = len(msgpack.decode(state.blobs[base.items]))
    spans = ((1, count or 0, 1),) if options.array is UNSET else options.array
    if not spans:
        raise BadInput("An array needs at least one element.")
    check_spans(spans)
    if count is not None and not all(first >= 1 and last <= count for first, last, _ in spans):
        raise BadInput(f"With --each-line, --array chooses among the list's {count} items, counted from 1.")
    return changes | {"array": spans}


def check_string(value: bytes, what: str) -> None:
    if len(value) > limits.STRING_BYTES:
        raise BadInput(
            f"{what} is longer than the {format_size(limits.STRING_BYTES)} that Linux can pass to a program."
        )
    if b"\0" in value:
        raise BadInput(f"{what} holds a NUL byte, which cannot be passed to a program.")


def store_blob(blobs: Blobs, value: object, what: str, limit: int) -> str:
    blob = msgpack.encode(value)
    if len(blob) > limit:
        raise BadInput(f"{what} takes {format_size(len(blob))}, over the limit of {format_size(limit)}.")
    blobs[name := digest(blob)] = blob
    return name
