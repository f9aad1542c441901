"""One command's connection, whether it came on the local socket or through a machine that vouches for its user."""

import os
from collections.abc import Callable
from functools import cache

import msgspec

from xce.controller import launch
from xce.controller.checks import Caller
from xce.controller.service import Service
from xce.model.errors import BadInput, XceError
from xce.net.link import Link
from xce.net.listen import user_name
from xce.net.runtime import race
from xce.protocol.daemons import Vouch
from xce.protocol.requests import Request
from xce.state.cluster import State

_decode_request = msgspec.json.Decoder(Request).decode


@cache
def _runs_controller() -> Vouch:
    return Vouch(user_name(os.geteuid()), os.geteuid())


def caller(user: Vouch, state: State, *, personal: bool) -> Caller:
    """Root and whoever runs the controller are operators anyway: they can read its files."""
    # By name too: on another machine, the id of a system account may be somebody else's.
    operator = user.uid == 0 or user == _runs_controller() or user.user in state.config.operators
    return Caller(user.user, user.uid, personal, operator)


async def serve_requests(link: Link[bytes], service: Service, who: Callable[[], Caller]) -> None:
    entrances: list[launch.Entrance] = []
    while not entrances:
        data = await link.receive()
        # A command sends nothing while it waits, so the second ends only if the command has gone.
        await race(_reply(link, data, service, who(), entrances), link.wait_for_more())
    await launch.carry(service.callbacks, entrances[0], link)


async def _reply(
    link: Link[bytes], data: bytes, service: Service, caller: Caller, entrances: list[launch.Entrance]
) -> None:
    try:
        try:
            request = _decode_request(data)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise BadInput(f"The controller cannot take this request: {error}.") from None
        except RecursionError:
            raise BadInput("The request is nested too deeply.", "bad_dependency") from None
        if doubt := await service.doubt():
            link.send({"redirect": None, "why": doubt})
        else:
            result = await service.answer(request, caller, link)
            if isinstance(result, launch.Entrance):
                entrances.append(result)
            link.send({"result": result})
    except XceError as error:
        link.send({"error": str(error), "status": error.exit_status, "cause": error.cause, "subject": error.subject})
