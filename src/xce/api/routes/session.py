"""Who is calling, and a browser's way in and out."""

from litestar import Response, delete, get
from litestar.datastructures import Cookie
from litestar.params import FromQuery
from litestar.response import Redirect

from xce.api import limits, shapes
from xce.api.call import Call, new_key
from xce.api.errors import Refusal
from xce.client.tokens import digest, new_secret
from xce.model.tokens import ID_LENGTH
from xce.model.units import format_time, now_ms
from xce.protocol import requests
from xce.state import tokens
from xce.state.members import is_operator


def _cookie(call: Call, secret: str, life_ms: int) -> Cookie:
    secure = call.scope["scheme"] == "https" or call.server.url.startswith("https:")
    return Cookie(
        call.server.cookie, "/api/v1", secret, life_ms // 1000, secure=secure, httponly=True, samesite="strict"
    )


@get("/signin")
async def sign_in(request: Call, code: FromQuery[str] = "") -> Redirect:
    server, secret = request.server, new_secret()
    await server.follower.catch_up()
    link = tokens.find(server.mirror.state, code, now_ms())
    if link is None or link.kind != "link":
        return Redirect("/?signin=failed", status_code=303)
    try:
        await server.relay.call(code, requests.SignIn(new_key(), digest(secret), limits.SESSION_MS))
    except Refusal:
        await server.follower.catch_up()  # a retry after a failover finds the link used, by its own first try
        if tokens.find(server.mirror.state, secret, now_ms()) is None:
            return Redirect("/?signin=failed", status_code=303)
    return Redirect("/", status_code=303, cookies=[_cookie(request, secret, limits.SESSION_MS)])


@get("/session", summary="Say whose token this is")
async def get_session(request: Call) -> shapes.Session:
    token, mirror = request.auth, request.mirror
    operator = is_operator(mirror.state, token.user, token.uid, mirror.readings.runs_as)
    return shapes.Session(token.user, operator, format_time(token.expires))


@delete("/session", summary="Sign a browser out")
async def end_session(request: Call) -> Response[None]:
    if request.auth.kind != "session":
        raise Refusal(409, "Only a browser's session can sign out. A token is voided with `xce token revoke`.")
    await request.ask(requests.RevokeToken(new_key(), digest(request.user)[:ID_LENGTH]))
    return Response(None, status_code=204, cookies=[_cookie(request, "", 0)])


ROUTES = [get_session, end_session]
