"""The web application: its routes, its errors and its OpenAPI document."""

import logging
import re
from enum import EnumType
from functools import cache
from pathlib import Path
from typing import Any, get_args

from litestar import Litestar, Request, Response, Router, get
from litestar.datastructures import State
from litestar.exceptions import HTTPException, SerializationException, ValidationException
from litestar.params import FromPath, HeaderParameter
from litestar.types import ControllerRouterHandler

from xce.api import limits, openapi, shapes
from xce.api.call import Call, Server, admit
from xce.api.errors import Refusal
from xce.api.routes import cluster, control, jobs, monitoring, past, session, streams
from xce.model.units import format_size
from xce.store.log import Unavailable

log = logging.getLogger(__name__)

AnyRequest = Request[Any, Any, Any]

_DASHBOARD = Path(__file__).with_name("dashboard")
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def _documented_routes() -> list[ControllerRouterHandler]:
    subjects = jobs, control, streams, cluster, past, session
    data = Router("/api/v1", route_handlers=[route for each in subjects for route in each.ROUTES], guards=[admit])
    return [data, *monitoring.ROUTES]


def build(server: Server) -> Litestar:
    _dashboard_files()
    return Litestar(
        [*_documented_routes(), session.sign_in, _describe, _front_page, _static],
        state=State({"server": server}),
        request_class=Call,
        request_max_body_size=limits.BODY_BYTES,
        exception_handlers={Refusal: _refused, HTTPException: _rejected, Unavailable: _unavailable, Exception: _failed},
        openapi_config=None,  # its pages would load scripts from elsewhere
        logging_config=None,
    )


@cache
def _document() -> dict[str, Any]:
    return openapi.document(_documented_routes())


@get("/api/v1/openapi.json")
async def _describe() -> dict[str, Any]:
    return _document()


@cache
def _dashboard_files() -> dict[str, tuple[bytes, str]]:
    """Read once, so that no request ever names a path on the disk."""
    paths = (path for path in _DASHBOARD.rglob("*") if path.suffix in _MEDIA_TYPES)
    return {f"/{path.relative_to(_DASHBOARD)}": (path.read_bytes(), _MEDIA_TYPES[path.suffix]) for path in paths}


def _file(name: str) -> Response[bytes]:
    if name not in _dashboard_files():
        raise Refusal(404, "There is no such file.")
    content, media_type = _dashboard_files()[name]
    return Response(content, media_type=media_type)


@get("/")
async def _front_page() -> Response[bytes]:
    return _file("/index.html")


@get("/static/{name:path}")
async def _static(name: FromPath[str]) -> Response[bytes]:
    return _file(name)


def _refused(_: AnyRequest, refusal: Refusal, headers: dict[str, str] | None = None) -> Response[shapes.Error]:
    later = {"Retry-After": "1"}
    hints = {401: {"WWW-Authenticate": "Bearer"}, 429: later | {"Connection": "close"}, 503: later}
    body = shapes.Error(refusal.text, refusal.field)
    return Response(body, status_code=refusal.status, headers=headers or hints.get(refusal.status))


def _rejected(request: AnyRequest, error: HTTPException) -> Response[shapes.Error]:
    """By Litestar."""
    if error.status_code >= 500:
        return _failed(request, error)
    text, field = error.detail, None
    if isinstance(error, ValidationException) and isinstance(error.extra, list):
        text, field = _invalid(request, error.extra[0].get("key", "data"), error.extra[0]["message"])
    elif isinstance(error.__cause__, SerializationException):
        text = f"The body is not JSON: {text.removeprefix('JSON is malformed: ')}"
    elif missing := re.match("Missing required [a-z]+ parameter '(.+?)'", text):
        field, text = missing[1], f"{missing[1]}: it is required"
    elif error.status_code == 404:
        text = "There is no such route. /api/v1/openapi.json lists them"
    elif error.status_code == 405:
        methods = sorted(set((error.headers or {}).get("allow", "").split(", ")) - {"OPTIONS"})
        text = f"This route takes {' or '.join(methods)}, and not {request.method}"
    elif error.status_code == 413:
        text = f"The body is larger than the limit of {format_size(limits.BODY_BYTES)}"
    return _refused(request, Refusal(error.status_code, f"{text.removesuffix('.')}.", field), error.headers)


def _invalid(request: AnyRequest, place: str, problem: str) -> tuple[str, str | None]:
    """The sentence and the field. `place` is a handler's argument, or a path in the body such as `command[0]`."""
    if problem == "'data'":  # all that Litestar says of a missing body
        return "The body is empty, but must be a JSON object", None
    if unknown := re.match("Object contains unknown field `(.*)`", problem, re.DOTALL):
        place, problem = f"{place}.{unknown[1][:80]}".removeprefix("data."), "there is no such field"
    elif place == "data":
        return f"The body: {problem}", None
    elif parameter := request.route_handler.parsed_fn_signature.parameters.get(place.partition("[")[0]):
        if isinstance(mark := parameter.kwarg_definition, HeaderParameter):
            place = mark.name or place
        if problem.startswith("Invalid enum value"):
            problem += f". Choose from: {', '.join(_choices(parameter.annotation))}"
    return f"{place}: {problem}", place.partition("[")[0]


def _choices(annotation: object) -> list[str]:
    if isinstance(annotation, EnumType):
        return list(map(str, annotation))
    if isinstance(annotation, str):
        return [annotation]
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _unavailable(request: AnyRequest, error: Unavailable) -> Response[shapes.Error]:
    return _refused(request, Refusal(503, f"Unavailable: {error}"))


def _failed(request: AnyRequest, error: Exception) -> Response[shapes.Error]:
    log.error("%s %r failed", request.method, request.scope["path"], exc_info=error)
    return _refused(request, Refusal(500, "The API server has failed. Its log says how."))
