"""Many submissions in one request. All are proposed before any is awaited, so they share commits."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec
from msgspec import structs

from xce.model.decoding import UNDECODABLE
from xce.model.errors import BadInput, XceError
from xce.protocol.requests import Submit, SubmitMany

_decode = msgspec.json.Decoder(Submit).decode


async def submit_all(batch: SubmitMany, submit: Callable[[Submit], Awaitable[object]]) -> list[object]:
    async def reply_to(data: msgspec.Raw) -> object:
        try:
            return {"result": await submit(_unpack(batch, data))}
        except XceError as error:
            return {"error": str(error), "status": error.exit_status}

    return await asyncio.gather(*map(reply_to, batch.submissions))


def _unpack(batch: SubmitMany, data: msgspec.Raw) -> Submit:
    try:
        request = _decode(data)
    except UNDECODABLE as error:
        raise BadInput(f"The controller cannot take this submission: {error}.") from None
    options = structs.replace(request.options, environment=batch.environment + request.options.environment)
    return structs.replace(request, key=f"{batch.key}.{request.key}", options=options)
