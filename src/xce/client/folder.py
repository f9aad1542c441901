"""A job's folder, from where its submitter stands."""

import os

from xce.model.errors import BadInput
from xce.model.option_values import parse_path


def parse_folder(text: str) -> bytes:
    return parse_path(os.fsdecode(from_here(parse_path(text))))


def from_here(path: bytes) -> bytes:
    return path if os.path.isabs(path) else os.path.normpath(os.path.join(here(), path))


def here() -> bytes:
    """The current folder as the shell names it: through an automounter's link, that is the name other hosts know."""
    try:
        actual = os.getcwdb()
    except FileNotFoundError:
        raise BadInput("The current folder no longer exists. Change to another, or give --cwd.") from None
    logical = os.environb.get(b"PWD", b"")
    return logical if os.path.isabs(logical) and os.path.realpath(logical) == actual else actual
