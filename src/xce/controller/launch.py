"""Joining an `xce launch` to a job's part on some host. Workers listen on no port, so both ends dial the primary."""

import asyncio
from typing import NamedTuple

import msgspec

from xce.controller.callbacks import Callbacks
from xce.controller.caller import Caller
from xce.controller.primary import Primary
from xce.model.attempt import Attempt, Run, Standing
from xce.model.errors import XceError
from xce.model.job import Job
from xce.model.ranges import format_job
from xce.model.resources import SLOTS
from xce.net.link import Link
from xce.net.relaying import relay_tasks
from xce.net.runtime import race
from xce.protocol import requests, tasks
from xce.protocol.daemons import Accepted, OpenPart, ReachPart, Refused, Relayed, ToController
from xce.state.cluster import State


async def relay(state: State, callbacks: Callbacks, host: str, request: ReachPart, caller: Link[ToController]) -> None:
    if objection := objection_to(state, host, request):
        caller.send(Refused(objection, final=True))
        return
    part = await callbacks.call(request.host, lambda token: OpenPart(token, request.attempt))
    try:
        part.send(Accepted())
        caller.send(Accepted())
        await race(_pump(caller, part), _pump(part, caller))
    finally:
        part.close()


def objection_to(state: State, host: str, request: ReachPart) -> str | None:
    """A host need not be trusted: it can reach only the other parts of a job that it runs itself."""
    run = state.host_runs.get(host, {}).get(request.attempt)
    if run is None or run.spec is None or run.standing is not Standing.CURRENT:
        return "this attempt of the job is over"
    if request.uid != run.spec.uid:
        return f"only {run.spec.user} may start tasks in this job"
    return _absence(run, request.host)


def _absence(run: Run, host: str) -> str | None:
    if host not in run.allocation.hosts:
        return "it is not one of the job's hosts"
    return None if host in run.hosts else "the job has ended there"


async def _pump(source: Link[ToController], sink: Link[ToController]) -> None:
    while isinstance(message := await source.receive(), Relayed):
        sink.send(message)
        await sink.drain()


class Entrance(NamedTuple):
    attempt: Attempt
    host: str
    suspended: bool


async def locate(primary: Primary, job: Job, index: int, request: requests.Locate) -> object:
    def current() -> Run | None:
        attempt = job.running.get(index)
        return primary.state.runs[attempt] if attempt and attempt.number > request.after else None

    def is_settled() -> bool:
        return job.has_ended(index) or ((run := current()) is not None and run.started_at is not None)

    await primary.until(job.id, is_settled, asyncio.get_running_loop().time() + request.seconds)
    if (run := current()) is None:
        return {"state": "ended" if job.has_ended(index) else "waiting"}
    return {
        "state": "starting" if run.started_at is None else "running",
        "index": job.public_index(index),
        "attempt": run.attempt.number,
        "slots": {share.host: share.amounts.get(SLOTS, 1) for share in run.allocation.shares},
    }


def admit(state: State, job: Job, index: int, request: requests.Enter, caller: Caller) -> Entrance:
    """For a command outside the job. Its tasks would run as the owner, so not even an operator may."""
    name, attempt = format_job(job.id, job.public_index(index)), job.running.get(index)
    if (job.spec.uid, job.spec.user) != (caller.uid, caller.user):
        raise XceError(f"Job {name} is {job.spec.user}'s, so only they may start tasks in it.")
    if attempt is None or attempt.number != request.attempt:
        raise XceError(f"Job {name} is no longer running.")
    run = state.runs[attempt]
    if problem := _absence(run, request.host):
        raise XceError(f"Cannot run tasks on {request.host}: {problem}.")
    return Entrance(attempt, request.host, (run.suspended or run.yielded) and not run.is_stopping)


async def carry(callbacks: Callbacks, entrance: Entrance, command: Link[bytes]) -> None:
    """Whatever goes wrong it hangs up, and the command connects again."""
    await command.wait_for_more()  # it has read the result, so nothing that follows is taken for a reply
    if entrance.suspended:
        return  # a task must not run while its job is stopped
    part = await callbacks.call(entrance.host, lambda token: OpenPart(token, entrance.attempt))
    try:
        part.send(Accepted())
        await relay_tasks(command, part, [tasks.encode(tasks.CallerGone(sure=False))], msgspec.Raw)
    finally:
        part.close()
