"""Who may do what. Everybody may list jobs and hosts; the rest is for a job's owner and for operators."""

from xce.controller.checks import Caller, Records
from xce.model.errors import XceError
from xce.protocol import requests

# A request that is named nowhere here is for operators, so a new one starts out safe.
OPEN_TO_ALL = (
    requests.Submit,
    requests.Select,
    requests.ListJobs,
    requests.Wait,
    requests.Story,
    requests.Why,
    requests.Status,
    requests.Hosts,
    requests.Queues,
    requests.Resources,
    requests.ShowConfig,
    requests.Examine,
    requests.PastRequest,
)


def authorise(records: Records, caller: Caller, request: requests.Request) -> None:
    if caller.operator or isinstance(request, OPEN_TO_ALL):
        return
    if isinstance(request, requests.Control | requests.Modify):
        refs, verb = request.jobs, "control it"
    elif isinstance(request, requests.Output):
        refs, verb = (request.job,), "read its output"
    else:
        raise XceError(f"Only operators may do that, and the configuration's `operators` do not include {caller.user}.")
    for ref in refs:
        spec = records.job(ref.job).spec
        if (spec.uid, spec.user) != (caller.uid, caller.user):
            raise XceError(f"Job {ref.job} is {spec.user}'s, so only they or an operator may {verb}.")
