"""One request: who makes it, and what it may use."""

import asyncio
import codecs
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any, cast

from litestar import Request
from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler
from litestar.params import QueryParameter

from xce.api import limits
from xce.api.errors import Refusal
from xce.api.follower import Follower
from xce.api.mirror import Mirror
from xce.api.relay import Relay
from xce.model.errors import suggest
from xce.model.limits import NAME_LENGTH
from xce.model.tokens import UNUSABLE, Token
from xce.model.units import now_ms
from xce.net.shares import Connections, Lanes, TooManyConnections
from xce.protocol import requests
from xce.state import tokens

Limit = Annotated[int, QueryParameter(ge=1, le=limits.LARGEST_PAGE)]
Cursor = Annotated[str | None, QueryParameter(max_length=100, description="The `next` of the page before.")]
Word = Annotated[str | None, QueryParameter(max_length=NAME_LENGTH)]

CUT_SHORT = "xce.cut_short"  # in the scope: a stream has failed, so it must not end as a whole one does
SEAT, HELD = "xce.seat", "xce.held"  # in the scope: the connection's `Seat`, and a stack that closes with the request
WAITS = {"waits": True}  # the `opt` of a route that takes no turn, because it mostly waits. It is `streaming` instead.


class Seat:
    """A connection counts for the user who last asked on it, since a proxy's are shared."""

    def __init__(self, connections: Connections) -> None:
        self._connections, self._holding = connections, ExitStack()

    def take(self, user: str) -> None:
        self.leave()
        try:
            self._holding.enter_context(self._connections.holding(user))
        except TooManyConnections as error:
            raise Refusal(429, str(error)) from None

    def leave(self) -> None:
        self._holding.close()


@dataclass(slots=True)
class Server:
    url: str
    cookie: str  # its name. A browser sends a host's cookies to all its ports, so each cluster has its own.
    mirror: Mirror
    follower: Follower
    relay: Relay
    streams: Counter[str] = field(default_factory=Counter)
    readers: Lanes = field(default_factory=Lanes)
    reporting: asyncio.Lock = field(default_factory=asyncio.Lock)


class Call(Request[str, Token, Any]):
    """`auth` is the token, and `user` its secret."""

    @property
    def server(self) -> Server:
        return cast("Server", self.app.state.server)

    @property
    def mirror(self) -> Mirror:
        return self.server.mirror

    def require_token(self) -> None:
        """For a stream, which may outlast it."""
        if tokens.find(self.mirror.state, self.user, now_ms()) is None:
            raise Refusal(401, UNUSABLE)

    async def ask(self, request: requests.Request) -> Any:
        return await self.server.relay.call(self.user, request, self.auth.user)

    @contextmanager
    def streaming(self) -> Iterator[None]:
        if self.server.streams[self.auth.user] >= limits.STREAMS_PER_USER:
            raise Refusal(429, f"A user may have {limits.STREAMS_PER_USER} streams and waits open at once.")
        self.server.streams[self.auth.user] += 1
        try:
            yield
        finally:
            self.server.streams[self.auth.user] -= 1

    async def body(self) -> bytes:
        return (await super().body()).removeprefix(codecs.BOM_UTF8)

    async def json(self) -> Any:
        try:
            return await super().json()
        except RecursionError:
            raise Refusal(400, "The body is nested too deeply.") from None

    def cut_short(self) -> None:
        cast("dict[str, object]", self.scope)[CUT_SHORT] = True

    async def hung_up(self) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass


def new_key() -> str:
    return os.urandom(12).hex()


async def admit(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
    """The guard of every route that needs a token."""
    call = cast("Call", connection)
    server, secret = call.server, _secret(call)
    # The primary judges a write's token itself, so that needs no fresh mirror.
    if call.method == "GET" or tokens.find(server.mirror.state, secret, now_ms()) is None:
        await server.follower.catch_up()
    token = tokens.find(server.mirror.state, secret, now_ms())
    if token is None or token.kind == "link":
        raise Refusal(401, UNUSABLE)
    call.scope["user"], call.scope["auth"] = secret, token
    scope = cast("dict[str, object]", call.scope)
    cast("Seat", scope[SEAT]).take(token.user)
    _check_parameters(call, handler)
    if call.method == "GET" and not handler.opt.get("waits"):  # only now, so that readers still share a pull
        await cast("AsyncExitStack", scope[HELD]).enter_async_context(server.readers.taking(token.user))
    # Or `requeue` with {"failed": true} would run everything again.
    takes_none = call.method != "GET" and "data" not in handler.parsed_fn_signature.parameters
    if takes_none and (await call.body()).strip() not in (b"", b"{}"):
        raise Refusal(400, "This route takes no body. Give its options in the address, such as ?force=true.")


def _secret(call: Call) -> str:
    scheme, _, given = call.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return given.strip()
    if (cookie := call.cookies.get(call.server.cookie)) is None:
        raise Refusal(401, "Send `Authorization: Bearer TOKEN`, with a token from `xce token create`.")
    # A browser adds the cookie whoever asks. SameSite does not tell one port or subdomain from another.
    origin, own = call.headers.get("origin"), (f"{call.scope['scheme']}://{call.headers.get('host')}", call.server.url)
    foreign = call.headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
    if foreign or (origin not in own and (origin is not None or call.method != "GET")):
        raise Refusal(403, "A dashboard's session serves only the dashboard's own pages.")
    return cookie


def _check_parameters(call: Call, handler: BaseRouteHandler) -> None:
    """A misspelt filter would otherwise select everything, and of two values one would be dropped."""
    if not call.query_params:
        return
    known = {
        mark.name or name: each
        for name, each in handler.parsed_fn_signature.parameters.items()
        if isinstance(mark := each.kwarg_definition, QueryParameter)
    }
    for name in call.query_params:
        if name not in known:
            raise Refusal(400, f"There is no parameter '{name[:80]}'. {suggest(name, known)}", name[:80])
        if len(call.query_params.getall(name)) > 1 and not known[name].has_inner_subclass_of(list):
            raise Refusal(400, f"{name}: give it only once.", name)
