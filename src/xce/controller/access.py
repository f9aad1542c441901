"""Who may do what. Everybody may list jobs and hosts; the rest is for a job's owner and for operators."""

from collections.abc import Sequence

from xce.controller.caller import Caller
from xce.controller.records import Records
from xce.model.errors import BadInput, XceError
from xce.model.facts import Result
from xce.protocol import requests

# A request that is named nowhere here is for operators, so a new one starts out safe.
OPEN_TO_ALL = (
    requests.Submit,
    requests.Select,
    requests.ListJobs,
    requests.Wait,
    requests.Await,
    requests.Story,
    requests.Events,
    requests.Why,
    requests.Locate,
    requests.Enter,  # which is refused to all but the owner, even to operators
    requests.Status,
    requests.Hosts,
    requests.Queues,
    requests.Resources,
    requests.ShowConfig,
    requests.Examine,
    requests.PastRequest,
    requests.TokenWrite,
    requests.Tokens,
)
# A token makes no other token, and reaches no key, backup or configuration.
OVER_HTTP = (
    requests.Submit,
    requests.Modify,
    requests.Control,
    requests.ControlHost,
    requests.ControlQueue,
    requests.Why,
    requests.Output,
    requests.RevokeToken,
)


def authorise(records: Records, caller: Caller, request: requests.Request) -> None:
    if caller.token and not isinstance(request, requests.SignIn if caller.token.kind == "link" else OVER_HTTP):
        raise XceError("A token does not allow that.", "not_allowed")
    if caller.operator or isinstance(request, OPEN_TO_ALL):
        return
    if isinstance(request, requests.Control | requests.Modify):
        refs, verb = request.jobs, "control it"
    elif isinstance(request, requests.Output):
        refs, verb = (request.job,), "read its output"
    else:
        raise XceError(
            f"Only operators may do that, and the configuration's `operators` do not include {caller.user}.",
            "not_operator",
        )
    for ref in refs:
        if not caller.may_control(job := records.job(ref.job)):
            message = f"Job {ref.job} is {job.spec.user}'s, so only they or an operator may {verb}."
            raise XceError(message, "not_owner", ref.job)


def sift(records: Records, caller: Caller, refs: Sequence[requests.JobRef]) -> list[Result | None]:
    """For a lenient request: why each job is left out of it, or None."""

    def problem(ref: requests.JobRef) -> Result | None:
        try:
            job, _ = records.find(ref)
        except BadInput as error:
            return Result(ref.job, problem="is not known", cause=error.cause or "no_such_element")
        return None if caller.may_control(job) else Result(job.id, problem=f"is {job.spec.user}'s", cause="not_owner")

    return list(map(problem, refs))
