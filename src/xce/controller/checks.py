"""Turning a request into a fact. Policy and limits are checked here, before the commit, and never on replay."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from msgspec import UNSET, msgpack, structs

from xce.controller import admission, amounts, dependencies
from xce.controller.core import UserFact
from xce.model import config_check, facts, limits, templates
from xce.model.conditions import Condition, Known
from xce.model.errors import BadInput, XceError, suggest
from xce.model.execution import Execution
from xce.model.indices import IndexSet
from xce.model.job import Job
from xce.model.members import Invitation
from xce.model.ranges import check_spans, format_job
from xce.model.resources import MEMORY, SLOTS
from xce.model.spec import USUAL, Blobs, Command, JobSpec, digest
from xce.model.tokens import ID_LENGTH, Token
from xce.model.units import format_size
from xce.protocol import requests
from xce.protocol.requests import JobRef, Options
from xce.state import hosts, members, queues, verdicts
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
_REQUEUES = (facts.Action.REQUEUE, facts.Action.REQUEUE_FAILED)


@dataclass(frozen=True, slots=True)
class Caller:
    """Who the kernel says is asking."""

    user: str
    uid: int
    owns_personal_cluster: bool = False
    operator: bool = False
    unix_groups: tuple[str, ...] | None = None  # looked up only for a submission, and only if they matter
    token: Token | None = None  # over HTTP, this says it instead
    token_hash: str = ""

    def may_control(self, job: Job) -> bool:
        return self.operator or (job.spec.uid, job.spec.user) == (self.uid, self.user)


@dataclass(frozen=True, slots=True)
class Records:
    """The state, with the jobs that a request names and that had to be recalled from the history."""

    state: State
    recalled: Mapping[int, Job]
    recalled_blobs: Blobs
    asker: str | None = None  # whose jobs a name in a dependency means; by default those of the job's owner
    now: int = 0

    def job(self, number: int) -> Job:
        job = self.state.jobs.get(number) or self.recalled.get(number)
        if job is None:
            raise BadInput(f"There is no job {number}. `xce jobs --all` lists them.", "no_such_job", number)
        return job

    def recent(self, user: str, but: JobSpec | None, expression: requests.Expression) -> Iterator[Job]:
        """Among them are all that the expression's names may mean."""
        names = [each.name for each in dependencies.mentions(expression) if each.name is not None]
        in_memory = self.state.jobs.glance(mentioning=names)
        since = self.now - dependencies.NAMES_REACH_BACK_MS
        for job in chain(in_memory, self.recalled.values()):
            if job.spec.user == user and (job.ended_at is None or job.ended_at >= since) and job.spec is not but:
                yield job

    def left_of(self, condition: Condition | None) -> Condition | None:
        """Copies in the verdicts on jobs that have ended, since those may have left memory by the time of `apply`."""
        return None if condition is None else verdicts.left_of(self.state, condition, self.job, self.now, None)

    def find(self, ref: JobRef, at_hand: Job | None = None) -> tuple[Job, IndexSet | None]:
        """The job, and those of its elements that are named. A range may reach past them, but must hold one."""
        job = at_hand or self.job(ref.job)
        if ref.spans is None:
            return job, None
        check_spans(ref.spans)
        if job.spec.array is None:
            raise BadInput(f"Job {job.id} is not an array, so it has no elements.", "no_such_element", job.id)
        named = IndexSet.of_spans(ref.spans)
        found = job.elements() & named
        if not found:
            name = format_job(job.id, str(named))
            raise BadInput(f"There is no element {name}; that array has {job.elements()}.", "no_such_element", name)
        return job, found


def jobs_named(request: requests.Request) -> list[int]:
    """The ids that `Records` must hold for this request."""
    named = [ref.job for ref in getattr(request, "jobs", ())]
    named += [each.id for each in dependencies.mentions(dependencies.of_request(request)) if each.id is not None]
    if isinstance(request, requests.Story | requests.Output | requests.Why | requests.Locate | requests.Enter):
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
        case requests.CreateToken() | requests.SignIn() | requests.RevokeToken():
            return _token_fact(state, caller, request)
        case requests.ReleaseRestore():
            return facts.RestoreReleased(key, user)


def _token_fact(state: State, caller: Caller, request: requests.TokenWrite) -> UserFact:
    key, user = request.key, caller.user
    if isinstance(request, requests.CreateToken):
        token = Token(request.kind, request.name, user, caller.uid, request.home)
        return facts.TokenCreated(key, user, request.secret_hash, token, request.valid_for)
    if isinstance(request, requests.SignIn):
        if caller.token is None:
            raise BadInput("Signing in needs a link.")
        session = structs.replace(caller.token, kind="session")
        return facts.TokenCreated(key, user, request.secret_hash, session, request.valid_for, caller.token_hash)
    for name, token in state.tokens.items():
        if name[:ID_LENGTH] == request.id and (caller.operator or token.user == user):
            return facts.TokenRevoked(key, user, name)
    raise BadInput(f"You have no token '{request.id}'. `xce token list` shows their ids.")


def warning(state: State, fact: UserFact) -> tuple[str | None, str | None]:
    """A sentence, and a word for programs."""
    if isinstance(fact, facts.Configured):
        return admission.unknown_resource(state, fact.config), None
    specs = [change.spec for change in fact.changes] if isinstance(fact, facts.Modified) else []
    if isinstance(fact, facts.Submitted):
        if isinstance(fact.waiting_on, Known) and not fact.waiting_on.met:
            return f"The job will never run, because {fact.waiting_on.because}.", "never"
        specs = [fact.spec]
    misfit = next(filter(None, (admission.misfit(state, spec) for spec in specs)), None)
    return misfit, misfit and "misfit"


def _submission(records: Records, caller: Caller, request: requests.Submit) -> facts.Submitted:
    settings = records.state.config
    if caller.uid == 0 and not (caller.owns_personal_cluster or settings.allow_root_jobs):
        raise XceError(
            "This cluster runs no jobs for root. Set allow_root_jobs in its configuration to allow them.", "not_allowed"
        )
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
        has_result=request.has_result,
        umask=request.umask,
        submit_host=request.host,
    )
    known = records.state.unix_groups.get(caller.user, ())
    groups = known if caller.unix_groups is None else caller.unix_groups
    spec = _in_first_queue(records, base, request.options, blobs, groups)
    hold, waiting_on = request.options.hold, records.left_of(spec.after)
    return facts.Submitted(
        request.key,
        caller.user,
        spec,
        hold,
        waiting_on,
        blobs,
        (),
        None if groups == known else groups,
        fingerprint=request.fingerprint,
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


def _in_first_queue(
    records: Records, base: JobSpec, options: Options, blobs: Blobs, groups: tuple[str, ...] | None
) -> JobSpec:
    """If none takes the job, the last one's refusal stands. Without `groups`, its access is not checked."""
    for name in options.queues:
        if name not in records.state.config.queues:
            raise BadInput(queues.no_such_queue(records.state, name), "no_such_queue", name)

    def into(queue: str | None) -> JobSpec:
        spec = with_options(records, base, structs.replace(options, queue=queue) if queue else options, blobs)
        if groups is not None and (not base.environment or (spec.queue, spec.project) != (base.queue, base.project)):
            admission.check_access(records.state, spec, groups)
        return spec

    for name in options.queues[:-1]:
        try:
            if name not in records.state.closed_queues:
                return into(name)
        except XceError as refusal:
            if refusal.cause not in ("over_maximum", "not_allowed"):
                raise
    return into(options.queues[-1] if options.queues else None)


def _moved(state: State, job: Job, spec: JobSpec, *, top: bool) -> JobSpec:
    """Just ahead of its owner's first waiting job in the queue, or just behind their last. So it gains them nothing."""
    waiting = (
        each for each in state.jobs.glance(mentioning=[spec.user]) if (each.pending or each.held) and each is not job
    )
    places = [
        (-each.spec.priority, *(each.spec.extras.turn or (each.id, 0)))
        for each in waiting
        if (each.spec.user, each.spec.queue) == (spec.user, spec.queue)
    ]
    own = -spec.priority, *(spec.extras.turn or (job.id, 0))
    edge = (min if top else max)(places, default=None)
    if edge is None or (own < edge if top else own > edge):
        return spec
    turn = edge[1], edge[2] + (-1 if top else 1)
    return structs.replace(spec, priority=-edge[0], rare=structs.replace(spec.extras, turn=turn))


def _modification(records: Records, caller: Caller, request: requests.Modify) -> facts.Modified:
    blobs: Blobs = {}
    changes = []
    for ref in request.jobs:
        if ref.spans is not None:
            raise BadInput(f"The elements of an array share its options, so modify the whole of job {ref.job}.")
        job = records.job(ref.job)
        spec, groups = job.spec, None if caller.operator else records.state.unix_groups.get(job.spec.user, ())
        if job.unended:
            spec = _in_first_queue(records, spec, request.options, blobs, groups)
            if request.options.move:
                spec = _moved(records.state, job, spec, top=request.options.move == "top")
        waiting_on = records.left_of(spec.after) if spec.after != job.spec.after else None
        changes.append(facts.Change(job.id, job.revision, spec, waiting_on))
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
        request.key,
        caller.user,
        request.action,
        targets,
        request.states,
        request.signal,
        copies,
        blobs,
        request.scope,
        request.as_done,
    )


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
    if options.deadline and options.deadline <= max(records.now, spec.begin or 0):
        raise BadInput("The deadline must lie ahead, and after the job may begin.", "bad_time")
    if not changes:
        return spec
    rare = structs.replace(spec.extras, **changes)
    return structs.replace(spec, rare=None if rare == USUAL else rare)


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
