"""Who may do what. Everybody may list jobs and hosts; the rest is for a job's owner and for operators."""

from xce.controller.checks import Caller, Records
from xce.model.errors import XceError
from xce.protocol import requests

OPERATOR_ONLY = (
    requests.ApplyConfig,
    requests.ControlHost,
    requests.ControlQueue,
    requests.Invite,
    requests.Revoke,
    requests.Backup,
    requests.ReleaseRestore,
)


def authorise(records: Records, caller: Caller, request: requests.Request) -> None:
    if caller.operator:
        return
    if isinstance(request, OPERATOR_ONLY):
        raise XceError(f"Only operators may do that, and the configuration's `operators` do not include {caller.user}.")
    if isinstance(request, requests.Control | requests.Modify):
        refs, verb = request.jobs, "control it"
    elif isinstance(request, requests.Output):
        refs, verb = (request.job,), "read its output"
    else:
        return
    for ref in refs:
        spec = records.job(ref.job).spec
        if (spec.uid, spec.user) != (caller.uid, caller.user):
            raise XceError(f"Job {ref.job} is {spec.user}'s, so only they or an operator may {verb}.")
