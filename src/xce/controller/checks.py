"""Turning a request into a fact. Policy and limits are checked here, before the commit, and never on replay."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import UNSET, msgpack, structs

from xce.controller import admission
from xce.controller.core import UserFact
from xce.model import config_check, facts, limits, templates
from xce.model.conditions import After, AllOf, Condition, Known, simplify
from xce.model.errors import BadInput, XceError, suggest
from xce.model.execution import Execution
from xce.model.indices import IndexSet
from xce.model.job import Job
from xce.model.members import Invitation
from xce.model.ranges import check_spans, format_job
from xce.model.resources import BUILT_IN, GPUS, MEMORY, SLOTS, is_gpu
from xce.model.spec import Blobs, Command, JobSpec, digest
from xce.model.units import format_size
from xce.protocol import requests
from xce.protocol.requests import JobRef, Options
from xce.state import hosts, members, queues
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
    "handling",
)
_CAPPED = ("queue", "time_limit", "needs", "shared", "hosts", "exclusive")
_REQUEUES = (facts.Action.REQUEUE, facts.Action.REQUEUE_FAILED)


@dataclass(frozen=True, slots=True)
class Caller:
    """Who the kernel says is asking."""

    user: str
    uid: int
    owns_personal_cluster: bool = False
    operator: bool = False
    unix_groups: tuple[str, ...] | None = None  # looked up only for a submission, and only if they matter


@dataclass(frozen=True, slots=True)
class Records:
    """The state, with the jobs that a request names and that had to be recalled from the history."""

    state: State
    recalled: Mapping[int, Job]
    recalled_blobs: Blobs

    def job(self, number: int) -> Job:
        job = self.state.jobs.get(number) or self.recalled.get(number)
        if job is None:
            raise BadInput(f"There is no job {number}. `xce jobs --all` lists them.")
        return job

    def find(self, ref: JobRef) -> tuple[Job, IndexSet | None]:
        """The job, and those of its elements that are named. A range may reach past them, but must hold one."""
        job = self.job(ref.job)
        if ref.spans is None:
            return job, None
        check_spans(ref.spans)
        if job.spec.array is None:
            raise BadInput(f"Job {job.id} is not an array, so it has no elements.")
        named = IndexSet.of_spans(ref.spans)
        found = job.elements() & named
        if not found:
            raise BadInput(f"There is no element {format_job(job.id, str(named))}; that array has {job.elements()}.")
        return job, found


def jobs_named(request: requests.Request) -> list[int]:
    """The ids that `Records` must hold for this request."""
    named = [ref.job for ref in getattr(request, "jobs", ())]
    if isinstance(request, requests.Submit | requests.Modify):
        named += [dependency.on.job for dependency in request.options.after]
    if isinstance(request, requests.Story | requests.Output | requests.Why):
        named.append(request.job.job)
    return named


def needs_blobs(request: requests.Request) -> bool:
    return isinstance(request, requests.Control) and request.action in _REQUEUES


def check(records: Records, caller: Caller, request: requests.WriteRequest) -> UserFact:
    state, key, user = records.state, request.key, caller.user
    match request:
        case requests.Submit():
            return _submission(records, caller, request)
        case requests.Modify():
            return _modification(records, caller, request)
        case requests.Control():
            return _control(records, caller, request)
        case requests.ApplyConfig():
            config_check.check(request.config)
            return facts.Configured(key, user, request.config)
        case requests.ControlHost():
            if request.host not in state.hosts:
                raise BadInput(hosts.no_such_host(state, request.host))
            return facts.HostControlled(key, user, request.action, request.host, request.reason)
        case requests.ControlQueue():
            if request.queue not in state.config.queues:
                raise BadInput(queues.no_such_queue(state, request.queue))
            return facts.QueueControlled(key, user, request.action, request.queue)
        case requests.Invite():
            if caller.owns_personal_cluster:
                raise XceError("A personal cluster takes no other machines. Make one with `xce init --controllers`.")
            invitation = Invitation(request.name, request.role, request.trusted)
            return facts.Invited(key, user, request.secret_hash, invitation, request.valid_for)
        case requests.Revoke():
            known = state.members.keys() | {invitation.name for invitation in state.invitations.values()}
            if request.name not in known | state.hosts.keys() and not members.is_address(request.name):
                raise BadInput(f"No machine called '{request.name}' was invited. {suggest(request.name, known)}")
            return facts.Revoked(key, user, request.name)
        case requests.ReleaseRestore():
            return facts.RestoreReleased(key, user)


def warning(state: State, fact: UserFact) -> str | None:
    if isinstance(fact, facts.Configured):
        return admission.unknown_resource(state, fact.config)
    if isinstance(fact, facts.Modified):
        return next(filter(None, (admission.misfit(state, change.spec) for change in fact.changes)), None)
    if not isinstance(fact, facts.Submitted):
        return None
    if isinstance(fact.waiting_on, Known) and not fact.waiting_on.met:
        return f"The job will never run, because {fact.waiting_on.because}."
    return admission.misfit(state, fact.spec)


def _submission(records: Records, caller: Caller, request: requests.Submit) -> facts.Submitted:
    settings = records.state.config
    if caller.uid == 0 and not (caller.owns_personal_cluster or settings.allow_root_jobs):
        raise XceError("This cluster runs no jobs for root. Set allow_root_jobs in its configuration to allow them.")
    if not request.argv and request.script is None and request.options.items is None:
        raise BadInput("There is nothing to run.")
    for argument in request.argv:
        _check_string(argument, "An argument")
    if request.execution:
        _check_execution(request.execution, attached=request.attached)
    blobs: Blobs = {}
    given = Command(request.argv, request.script, request.limits, request.execution)
    command = _store(blobs, given, "The command", limits.COMMAND_BYTES)
    base = JobSpec(
        name="",
        user=caller.user,
        uid=caller.uid,
        queue=settings.default_queue or "",
        needs={SLOTS: 1},
        command=command,
        environment="",
        attached=request.attached,
        umask=request.umask,
    )
    spec = with_options(records, base, request.options, blobs)
    known = records.state.unix_groups.get(caller.user, ())
    groups = known if caller.unix_groups is None else caller.unix_groups
    admission.check_access(records.state, spec, groups)
    hold, waiting_on = request.options.hold, _waiting_on(records, spec)
    return facts.Submitted(
        request.key, caller.user, spec, hold, waiting_on, blobs, (), None if groups == known else groups
    )


def _check_execution(execution: Execution, *, attached: bool) -> None:
    if execution.console and not attached:
        raise BadInput("Only an attached job can be interactive.")
    for text in (execution.input, execution.pre, execution.post):
        _check_string(text, "The input's path, or the pre or post command,")
    for name, template in execution.variables.items():
        _check_string(f"{name}={template}".encode(), f"The variable {name[:80]}")
        if not (name.isascii() and name.isidentifier()):
            raise BadInput(f"'{name[:80]}' cannot be a variable's name.")
        if unknown := templates.unknown_placeholder(template):
            raise BadInput(f"The variable {name[:80]} asks for {unknown[:80]}, which no host can fill in.")


def _modification(records: Records, caller: Caller, request: requests.Modify) -> facts.Modified:
    blobs: Blobs = {}
    changes = []
    for ref in request.jobs:
        if ref.spans is not None:
            raise BadInput(f"The elements of an array share its options, so modify the whole of job {ref.job}.")
        job = records.job(ref.job)
        spec = with_options(records, job.spec, request.options, blobs) if job.unended else job.spec
        if (spec.queue, spec.project) != (job.spec.queue, job.spec.project) and not caller.operator:
            admission.check_access(records.state, spec, records.state.unix_groups.get(spec.user, ()))
        changes.append(
            facts.Change(
                job.id, job.revision, spec, _waiting_on(records, spec) if spec.after != job.spec.after else None
            )
        )
    return facts.Modified(request.key, caller.user, tuple(changes), request.options.hold, blobs)


def _control(records: Records, caller: Caller, request: requests.Control) -> facts.Controlled:
    found = [records.find(ref) for ref in request.jobs]
    # Even one that is in memory: the fact that purges it may be queued ahead of this one.
    ended = [job for job, _ in found if not job.unended] if needs_blobs(request) else []
    blobs = dict(records.recalled_blobs)
    for job in ended:
        blobs |= records.state.blobs_of(job)
    targets = tuple(facts.Target(job.id, indices) for job, indices in found)
    copies = msgpack.decode(msgpack.encode(ended), type=tuple[Job, ...])
    return facts.Controlled(
        request.key, caller.user, request.action, targets, request.states, request.signal, copies, blobs, request.scope
    )


def with_options(records: Records, base: JobSpec, options: Options, blobs: Blobs) -> JobSpec:
    state = records.state
    changes: dict[str, Any] = {name: value for name in _COPIED if (value := getattr(options, name)) is not UNSET}
    if options.resources:
        changes |= _resources(state, base, options.resources)
    if options.after:
        changes["after"] = _dependency(records, options.after)
    if options.environment or not base.environment:
        earlier = blobs.get(base.environment) or state.blobs.get(base.environment)
        changes["environment"] = _environment(earlier, options.environment, blobs)
    if options.items is not None or options.array is not UNSET:
        changes |= _elements(state, base, options, blobs)
    spec = structs.replace(base, **changes)

    if not spec.queue:
        raise BadInput(f"This cluster has no default queue, so give --queue. {suggest('', state.config.queues)}")
    if spec.queue not in state.config.queues:
        raise BadInput(queues.no_such_queue(state, spec.queue))
    queue, is_new = state.config.queues[spec.queue], not base.environment
    if is_new or spec.queue != base.queue:
        spec = admission.with_defaults(queue, spec)
    if is_new or any(getattr(spec, name) != getattr(base, name) for name in _CAPPED):
        admission.check_maximums(queue, spec)
    if spec.select != base.select and spec.select:
        admission.check_selection(state, spec.select)
    if (spec.retries or spec.requeue_on) and not spec.rerun:
        option = "--retries" if spec.retries else "--requeue-on"
        raise BadInput(f"{option} and --no-rerun contradict each other; leave one out.")
    if spec.retry_mem and not (spec.retries and MEMORY in spec.needs):
        raise BadInput("--retry-mem needs --mem and --retries too.")
    if spec.array is None and (spec.max_failures or spec.max_running):
        raise BadInput("--max-failures and a cap on running elements need an array: give --array or --each-line.")
    if not os.path.isabs(spec.cwd) or b"\0" in spec.cwd + (spec.output or b"") + (spec.error or b""):
        raise BadInput("The job's folder must be an absolute path, and no path may hold a NUL byte.")
    return spec


def _resources(state: State, base: JobSpec, wanted: dict[str, int]) -> dict[str, object]:
    needs, shared = dict(base.needs), dict(base.shared)
    if gpus := {name: amount for name, amount in wanted.items() if is_gpu(name)}:
        if len(gpus) > 1:
            raise BadInput("A job may ask for GPUs of only one type.")
        needs = {name: amount for name, amount in needs.items() if not is_gpu(name)} | {GPUS: max(gpus.values())}
    for name, amount in wanted.items():
        if not amount and name in needs | shared and name != SLOTS:  # even if there is no such resource any more
            (shared if name in shared else needs)[name] = 0
            continue
        is_shared = name in state.config.shared_resources
        if not (is_shared or name in BUILT_IN or any(name in host.info.capacity for host in state.hosts.values())):
            raise _unknown_resource(state, name)
        (shared if is_shared else needs)[name] = amount
    if needs[SLOTS] < 1:
        raise BadInput("A job needs at least one CPU.")
    return {
        "needs": {name: amount for name, amount in sorted(needs.items()) if amount},
        "shared": {name: amount for name, amount in sorted(shared.items()) if amount},
    }


def _unknown_resource(state: State, name: str) -> BadInput:
    known = {each for host in state.hosts.values() for each in host.info.capacity if is_gpu(each) == is_gpu(name)}
    if is_gpu(name):
        kind, kinds = name.partition(":")[2], {each.partition(":")[2] for each in known - {GPUS}}
        return BadInput(f"No host has a GPU of the type '{kind}'. {suggest(kind, kinds)}")
    known = known.union(state.config.shared_resources).difference(BUILT_IN)
    return BadInput(f"'{name}' is neither a shared resource nor one of any host. {suggest(name, known)}")


def _dependency(records: Records, dependencies: tuple[requests.Dependency, ...]) -> Condition:
    parts: list[After] = []
    for dependency in dependencies:
        job, indices = records.find(dependency.on)
        if len(parts) + (1 if indices is None else len(indices)) > limits.DEPENDENCIES:
            raise BadInput(f"A job may depend on {limits.DEPENDENCIES:,} others. Depend on a whole array instead.")
        parts += [After(job.id, index, dependency.want) for index in indices or [None]]
    return parts[0] if len(parts) == 1 else AllOf(tuple(parts))


def _waiting_on(records: Records, spec: JobSpec) -> Condition | None:
    """Copies in the verdicts on jobs that have ended, since those may have left memory by the time of `apply`."""

    def judge(leaf: After) -> After | Known:
        return records.job(leaf.job).judge(leaf)

    return None if spec.after is None else simplify(spec.after, judge)


def _environment(earlier: bytes | None, assignments: tuple[bytes, ...], blobs: Blobs) -> str:
    variables: dict[bytes, bytes] = msgpack.decode(earlier) if earlier else {}
    for assignment in assignments:
        name, _, value = assignment.partition(b"=")
        _check_string(assignment, f"The variable {name[:80].decode(errors='replace')}")
        if name:
            variables[name] = value
    return _store(blobs, variables, "The environment", limits.ENVIRONMENT_BYTES)


def _elements(state: State, base: JobSpec, options: Options, blobs: Blobs) -> dict[str, object]:
    changes: dict[str, object] = {}
    count = None
    if options.items is not None:
        items = options.items.split(b"\0")
        _check_string(max(items, key=len) + b"XCE_ITEM=", "A line of the list")
        count = len(items)
        changes["items"] = _store(blobs, items, "The list", 2 * limits.ITEM_LIST_BYTES)
    elif base.items is not None:
        count = len(msgpack.decode(state.blobs[base.items]))
    spans = ((1, count or 0, 1),) if options.array is UNSET else options.array
    if not spans:
        raise BadInput("An array needs at least one element.")
    check_spans(spans)
    if count is not None and not all(first >= 1 and last <= count for first, last, _ in spans):
        raise BadInput(f"With --each-line, --array chooses among the list's {count} items, counted from 1.")
    return changes | {"array": spans}


def _check_string(value: bytes, what: str) -> None:
    if len(value) > limits.STRING_BYTES:
        raise BadInput(
            f"{what} is longer than the {format_size(limits.STRING_BYTES)} that Linux can pass to a program."
        )
    if b"\0" in value:
        raise BadInput(f"{what} holds a NUL byte, which cannot be passed to a program.")


def _store(blobs: Blobs, value: object, what: str, limit: int) -> str:
    blob = msgpack.encode(value)
    if len(blob) > limit:
        raise BadInput(f"{what} takes {format_size(len(blob))}, over the limit of {format_size(limit)}.")
    blobs[name := digest(blob)] = blob
    return name
