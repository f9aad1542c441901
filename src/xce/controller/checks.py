"""Turning a request into a fact. Policy and limits are checked here, before the commit, and never on replay."""

from msgspec import msgpack, structs

from xce.controller import admission, dependencies
from xce.controller.caller import Caller
from xce.controller.job_options import check_string, store_blob, with_options
from xce.controller.records import Records
from xce.model import config_check, facts, limits, templates
from xce.model.conditions import Known
from xce.model.errors import BadInput, XceError, suggest
from xce.model.execution import Execution
from xce.model.facts import UserFact
from xce.model.job import Job
from xce.model.members import Invitation
from xce.model.resources import SLOTS
from xce.model.spec import Blobs, Command, JobSpec
from xce.model.tokens import ID_LENGTH, Token
from xce.protocol import requests
from xce.protocol.requests import Options
from xce.state import hosts, members, queues
from xce.state.cluster import State
from xce.state.jobs import by_turn

_REQUEUES = (facts.Action.REQUEUE, facts.Action.REQUEUE_FAILED)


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
    if records.state.jobs.of_each_user[caller.user] >= limits.JOBS_PER_USER:
        raise XceError(
            f"You are at the limit of {limits.JOBS_PER_USER:,} jobs that are active or have just ended. "
            "An array counts as one.",
            "too_many_jobs",
        )
    if not request.argv and request.script is None and request.options.items is None:
        raise BadInput("There is nothing to run.")
    for argument in request.argv:
        check_string(argument, "An argument")
    if request.execution:
        _check_execution(request.execution, attached=request.attached)
    blobs: Blobs = {}
    given = Command(request.argv, request.script, request.limits, request.execution)
    command = store_blob(blobs, given, "The command", limits.COMMAND_BYTES)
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
        check_string(text, "The input's path, or the pre or post command,")
    for name, template in execution.variables.items():
        check_string(f"{name}={template}".encode(), f"The variable {name[:80]}")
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
    keys = state.jobs.in_order(spec.user, by_turn, (spec.queue,), (spec.queue + "\0",), falling=not top)
    others = state.jobs.glance(key[-1] for key in keys if key[-1] != job.id)
    edge = next((by_turn(each)[1:-1] for each in others if each.pending or each.held), None)
    own = -spec.priority, *(spec.extras.turn or (job.id, 0))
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
