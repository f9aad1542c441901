"""What a controller needs of a log back end."""

from typing import Protocol

from xce.model.errors import XceError

RESTORE = "Put back a backup with `xce restore`, or move the whole of XCE_HOME away to start afresh."


class Deposed(XceError):
    """Another controller has won a later term."""


class Unavailable(XceError):
    """The store failed. An append's result is then unknown: retry the same bytes under the same position."""


class Log(Protocol):
    replicated: bool  # then controllers share no disk, and each keeps a history of its own

    @property
    def location(self) -> str:
        """For messages."""

    async def campaign(self, address: str) -> int | None:
        """A new term if this controller is now the primary. It does not wait for the place to come free."""

    async def primary(self) -> str | None:
        """The address of the latest winner."""

    def doubt(self) -> str | None:
        """Why the winner cannot be sure, at this moment, that it has no successor. It must then serve no reads."""

    async def hold(self) -> None:
        """Waits for as long as the winner's term lasts, and then raises `Deposed`."""

    async def resign(self) -> None:
        """Lets another win at once."""

    async def append(self, term: int, position: int, data: bytes) -> None:
        """Returns once the entry is durable. It must be the current term, and the position unused or already so."""

    async def follow(self, after: int) -> list[tuple[int, bytes]]:
        """Some of the entries after a position, in order. If the first is not the next, the rest were trimmed."""

    async def save_snapshot(self, position: int, data: bytes) -> None:
        """For the winner. It may trim the entries that it covers, so the history must have them."""

    async def load_snapshot(self) -> tuple[str, bytes] | None:
        """The latest, and where it lies."""

    async def close(self) -> None:
        """Also resigns."""
