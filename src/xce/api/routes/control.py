"""Submitting and controlling jobs, and controlling hosts and queues. The primary decides on each."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from litestar import patch, post
from litestar.handlers import HTTPRouteHandler
from litestar.params import FromPath, HeaderParameter, PathParameter, QueryParameter

from xce.api import shapes
from xce.api.call import Call, new_key
from xce.api.errors import Refusal, about
from xce.api.relay import Declined
from xce.api.routes.jobs import JobName, to_ref
from xce.api.submission import JobOptions, Submission, field_naming_job, field_naming_resource, to_options, to_submit
from xce.model.facts import Action, HostAction, QueueAction
from xce.model.limits import NAME_LENGTH
from xce.model.option_values import parse_signal
from xce.protocol import requests
from xce.state import hosts, queues

Name = Annotated[str, PathParameter(max_length=NAME_LENGTH)]
Key = Annotated[
    str | None,
    HeaderParameter(
        name="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="For 15 minutes, a request with the same key gets the first one's answer, and submits nothing.",
    ),
]


@contextmanager
def _blaming(body: JobOptions, target: int | None = None) -> Iterator[None]:
    """The controller says what is missing, and the body says which field named it. 404 is only for the `target`."""
    try:
        yield
    except Declined as refusal:
        if refusal.cause == "no_such_resource":
            raise Refusal(400, refusal.text, field_naming_resource(body, refusal.subject)) from None
        if refusal.status == 404 and (job := refusal.subject.partition("[")[0]) != str(target):
            raise Refusal(400, refusal.text, field_naming_job(body, job)) from None
        raise


@post("/jobs", summary="Submit a job", response_description="The job is queued, and durable.")
async def submit_job(request: Call, data: Submission, key: Key = None) -> shapes.Submitted:
    with _blaming(data):
        answer = await request.ask(to_submit(data, request.auth, f"http {key}" if key else new_key()))
    return shapes.Submitted(answer["results"][0]["job"], answer["warning"])


def _changed(job: str, answer: dict[str, Any]) -> shapes.Changed:
    (result,) = answer["results"]
    if result["problem"]:
        raise Refusal(409, f"Job {job} {result['problem']}.")
    return shapes.Changed(result["job"], result["changed"], result["waiting_for"], answer["warning"])


async def _control(request: Call, job: str, action: Action, signal: int = 0) -> shapes.Changed:
    return _changed(job, await request.ask(requests.Control(new_key(), action, (to_ref(job),), signal=signal)))


@patch("/jobs/{job:str}", summary="Change a pending job's options, or a running job's time")
async def modify_job(request: Call, job: JobName, data: JobOptions) -> shapes.Changed:
    if data.hold is False:
        raise Refusal(400, f"hold: to let a held job start, POST jobs/{job}/release.", "hold")
    if data == JobOptions():
        raise Refusal(400, "Give at least one option to change.")
    ref = to_ref(job)
    with _blaming(data, ref.job):
        return _changed(job, await request.ask(requests.Modify(new_key(), (ref,), to_options(data, request.auth))))


@post("/jobs/{job:str}/cancel", status_code=200, summary="End a job")
async def cancel_job(
    request: Call,
    job: JobName,
    force: Annotated[bool, QueryParameter(description="Do not wait for a host that is out of contact.")] = False,
) -> shapes.Changed:
    return await _control(request, job, Action.FORCE_CANCEL if force else Action.CANCEL)


@post("/jobs/{job:str}/requeue", status_code=200, summary="Run a job again")
async def requeue_job(
    request: Call, job: JobName, failed: Annotated[bool, QueryParameter(description="Only what failed.")] = False
) -> shapes.Changed:
    return await _control(request, job, Action.REQUEUE_FAILED if failed else Action.REQUEUE)


@post("/jobs/{job:str}/signal", status_code=200, summary="Send a signal to a running job")
async def signal_job(
    request: Call, job: JobName, signal: Annotated[str, QueryParameter(max_length=20, description="Such as USR1.")]
) -> shapes.Changed:
    with about("signal"):
        number = parse_signal(signal)
    return await _control(request, job, Action.SIGNAL, number)


def _plain(action: Action, summary: str) -> HTTPRouteHandler:
    async def handle(request: Call, job: JobName) -> shapes.Changed:
        return await _control(request, job, action)

    handle.__name__ = f"{action}_job"
    return post(f"/jobs/{{job:str}}/{action}", status_code=200, summary=summary)(handle)


@post("/hosts/{host:str}/{action:str}", status_code=204, summary="Control a host")
async def control_host(
    request: Call,
    host: Name,
    action: FromPath[HostAction],
    reason: Annotated[str, QueryParameter(max_length=NAME_LENGTH)] = "",
) -> None:
    await request.server.follower.catch_up()
    if host not in request.mirror.state.hosts:
        raise Refusal(404, hosts.no_such_host(request.mirror.state, host), "host")
    await request.ask(requests.ControlHost(new_key(), action, host, reason))


@post("/queues/{queue:str}/{action:str}", status_code=204, summary="Control a queue")
async def control_queue(request: Call, queue: Name, action: FromPath[QueueAction]) -> None:
    await request.server.follower.catch_up()
    if queue not in request.mirror.state.config.queues:
        raise Refusal(404, queues.no_such_queue(request.mirror.state, queue), "queue")
    await request.ask(requests.ControlQueue(new_key(), action, queue))


ROUTES = [
    submit_job,
    modify_job,
    cancel_job,
    requeue_job,
    signal_job,
    _plain(Action.HOLD, "Keep a pending job from starting"),
    _plain(Action.RELEASE, "Let a held job start"),
    _plain(Action.SUSPEND, "Pause a running job"),
    _plain(Action.RESUME, "Let a suspended job go on"),
    control_host,
    control_queue,
]
