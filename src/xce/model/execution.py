"""The rarer settings of how a job is run and stopped. A job that has none of them carries two nils."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from xce.model import limits

Scope = Literal["all", "command", "tasks"]  # whom a signal reaches: `tasks` are those of `xce launch`
SignalNumber = Annotated[int, Meta(ge=1, le=64)]
_Duration = Annotated[int, Meta(ge=1, le=limits.DURATION_MS)]
_Cells = Annotated[int, Meta(ge=0, le=65_535)]
_Line = Annotated[bytes, Meta(max_length=limits.STRING_BYTES)]
# Signals, each with the time to wait after it. SIGKILL follows the last. It is short, since the slots stay taken.
Ladder = Annotated[tuple[tuple[SignalNumber, Annotated[int, Meta(ge=0, le=60_000)]], ...], Meta(max_length=4)]


class Handling(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a keeper must know for as long as the job runs. It is part of the spec, so it holds no secret."""

    on_cancel: Ladder = ()
    on_limit: Ladder = ()
    warning: tuple[SignalNumber, _Duration, Scope] | None = None  # so long before the run limit
    cpu_limit: _Duration | None = None
    report: Annotated[str, Meta(max_length=255)] | None = None  # asks for a job report, and names the submitter's host
    memory_limit: Annotated[int, Meta(ge=0, le=limits.AMOUNT)] | None = None  # if not what it reserves; 0 is none


class Execution(Struct, frozen=True, omit_defaults=True, gc=False):
    """What only a launcher needs. It is stored with the command."""

    input: Annotated[bytes, Meta(max_length=limits.PATH_BYTES)] = b""
    append: tuple[bool, bool] = (False, False)
    pre: _Line = b""
    post: _Line = b""
    console: Literal["pipes", "terminal"] | None = None  # its standard streams are its submitter's
    terminal_size: tuple[_Cells, _Cells] = (24, 80)  # rows and columns
    variables: dict[str, str] = {}  # see templates.py
