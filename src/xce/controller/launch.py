"""Joining an `xce launch` to its job's part on another host. Workers listen on no port, so both dial the primary."""

from xce.controller.callbacks import Callbacks
from xce.model.attempt import Standing
from xce.net.link import Link
from xce.net.runtime import race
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
    if request.host == run.allocation.host:
        return "tasks for a job's first host must be launched from that host"
    if request.host not in run.allocation.hosts:
        return "it is not one of the job's hosts"
    return None if request.host in run.hosts else "the job has ended there"


async def _pump(source: Link[ToController], sink: Link[ToController]) -> None:
    while isinstance(message := await source.receive(), Relayed):
        sink.send(message)
        await sink.drain()
