"""Why a request is not carried out, in HTTP's terms."""

from collections.abc import Iterator
from contextlib import contextmanager

from xce.model.errors import BadInput


class Refusal(Exception):
    def __init__(self, status: int, text: str, field: str | None = None) -> None:
        super().__init__(text)
        self.status, self.text, self.field = status, text, field


@contextmanager
def about(field: str) -> Iterator[None]:
    """Bad input in here is that field's."""
    try:
        yield
    except BadInput as error:
        raise Refusal(400, f"{field}: {error}", field) from None
