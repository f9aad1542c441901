"""The OpenAPI document: what Litestar finds in the routes, and what they all have in common."""

from typing import Any

import msgspec
from litestar import Litestar
from litestar.openapi import OpenAPIConfig
from litestar.types import ControllerRouterHandler

from xce import __version__
from xce.api import shapes, submission

_OPEN = "/healthz", "/readyz"
_REFUSALS = {
    400: "Bad input. `field` names where.",
    401: "There is no valid token.",
    403: "The token's user may not do that.",
    404: "There is no such job, host or queue.",
    409: "It cannot be done as things stand.",
    410: "The cluster was restored since that event.",
    413: "The body is too large.",
    429: "The user has too many connections or streams open.",
    503: "There is no primary controller, or this server is catching up with it. Try again.",
}


def document(routes: list[ControllerRouterHandler]) -> dict[str, Any]:
    config = OpenAPIConfig("XCE", __version__, operation_id_creator=lambda handler, *_: handler.handler_name)
    found = Litestar(routes, openapi_config=config, logging_config=None).openapi_schema.to_schema()
    # msgspec's own schemas, since Litestar's leave out bounds that msgspec enforces.
    named = {
        name: vars(module)[name]
        for module in (shapes, submission)
        for name in found["components"]["schemas"]
        if name in vars(module)
    }
    (error, *_), schemas = msgspec.json.schema_components(
        [shapes.Error, *named.values()], ref_template="#/components/schemas/{name}"
    )
    found["components"] = {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
    for path, operations in found["paths"].items():
        for method, operation in operations.items():
            operation["responses"].get("204", {}).pop("content", None)
            is_open = path in _OPEN
            operation["security"] = [] if is_open else [{"token": []}]
            for status in (503,) if is_open else _statuses(method, path):
                content = {"application/json": {"schema": error}}
                operation["responses"][str(status)] = {"description": _REFUSALS[status], "content": content}
    return found


def _statuses(method: str, path: str) -> list[int]:
    last, writes = path.rpartition("/")[2], method != "get"
    applies = {
        404: "{" in path,
        409: writes or last == "logs",
        410: last == "events",
        413: method in ("post", "patch") and last in ("jobs", "{job}"),
    }
    return [status for status in _REFUSALS if applies.get(status, True)]
