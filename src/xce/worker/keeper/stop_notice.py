"""A file that says that an attempt is being stopped, and which of its processes have had SIGTERM for that.

It is written before any signal is sent. The launcher and `xce launch` read it, so as to send none of those a second:
many programs take that for an order to give up their orderly exit.
"""

import logging
import os
from collections.abc import Iterable

log = logging.getLogger(__name__)


def path_in(scripts: str, job: int, index: int, attempt: int) -> str:
    return f"{scripts}/{job}.{index}.{attempt}.stopping"


def write(path: str, terminated: Iterable[int]) -> None:
    try:
        with open(path, "a") as file:
            os.fchmod(file.fileno(), 0o644)
            file.writelines(f"{pid}\n" for pid in terminated)
    except OSError as error:
        log.warning("%s cannot be written: %s", path, error.strerror)


def read(path: str) -> set[int] | None:
    """None unless the attempt is being stopped."""
    try:
        with open(path) as file:
            return set(map(int, file))
    except (FileNotFoundError, PermissionError):
        return None
