"""One command's connection, whether it came on the local socket or through a machine that vouches for its user."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import msgspec

from xce.controller import launch
from xce.controller.caller import Caller
from xce.controller.service import Service
from xce.model.errors import BadInput, XceError
from xce.model.members import secret_hash
from xce.model.tokens import UNUSABLE
from xce.model.units import now_ms
from xce.model.users import user_name
from xce.net.link import Link
from xce.net.runtime import race
from xce.protocol.daemons import Vouch
from xce.protocol.requests import Request
from xce.state import tokens
from xce.state.cluster import State
from xce.state.members import is_operator

_decode_request = msgspec.json.Decoder(Request).decode


@cache
def runs_controller() -> tuple[str, int]:
    return user_name(os.geteuid()), os.geteuid()


def caller(user: Vouch, state: State, *, personal: bool) -> Caller:
    return Caller(user.user, user.uid, personal, is_operator(state, user.user, user.uid, runs_controller()))


async def serve_requests(link: Link[bytes], service: Service, who: Callable[[], Caller]) -> None:
    entrances: list[launch.Entrance] = []
    while not entrances:
        data = await link.receive()
        # A command sends nothing while it waits, so the second ends only if the command has gone.
        await race(_reply(link, data, service, who(), entrances), link.wait_for_more())
    await launch.carry(service.callbacks, entrances[0], link)


async def serve_bearers(link: Link[bytes], service: Service, state: State, *, personal: bool) -> None:
    """An API server is not trusted to say who asks: it passes on the token's secret, which no mirror holds."""
    while True:
        secret, data = await link.receive(), await link.receive()
        if token := tokens.find(state, text := msgspec.json.decode(secret, type=str), now_ms()):
            who = caller(Vouch(token.user, token.uid), state, personal=personal)
            who = replace(who, token=token, token_hash=secret_hash(text.encode()))
            await race(_reply(link, data, service, who, []), link.wait_for_more())
        else:
            link.send({"error": UNUSABLE, "status": 1, "cause": "bad_token"})


async def _reply(
    link: Link[bytes], data: bytes, service: Service, caller: Caller, entrances: list[launch.Entrance]
) -> None:
    await service.turns.begin(caller.user)
    try:
        try:
            request = _decode_request(data)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise BadInput(f"The controller cannot take this request: {error}.") from None
        except RecursionError:
            raise BadInput("The request is nested too deeply.", "bad_dependency") from None
        async with service.turns.taking(caller.user, request, lambda: link.send({"working": True})):
            if doubt := await service.doubt():
                link.send({"redirect": None, "why": doubt})
                return
            result = await service.answer(request, caller, link)
        if isinstance(result, launch.Entrance):
            entrances.append(result)
        link.send({"result": result})
    except XceError as error:
        link.send({"error": str(error), "status": error.exit_status, "cause": error.cause, "subject": error.subject})
