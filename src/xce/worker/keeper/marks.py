"""Knowing an attempt's processes by their variables, where no record leads to them for certain."""

import os
from contextlib import suppress
from pathlib import Path

from xce.model.attempt import Attempt
from xce.worker.keeper.folder import Folder

Mark = tuple[bytes | None, ...]


def mark_of(attempt: Attempt) -> Mark:
    return b"%d" % attempt.job, b"%d" % attempt.index, b"%d" % attempt.number


def mark_on(pid: int, folder: Folder) -> Mark | None:
    """The host file's folder tells this worker's jobs from those of another cluster on the machine."""
    with suppress(FileNotFoundError, ProcessLookupError, PermissionError):  # it has exited, or is another user's
        variables = dict(each.partition(b"=")[::2] for each in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"))
        if os.path.dirname(variables.get(b"XCE_HOSTFILE", b"")) == os.fsencode(folder.scripts):
            return variables.get(b"XCE_JOB_ID"), variables.get(b"XCE_ARRAY_INDEX", b"0"), variables.get(b"XCE_ATTEMPT")
    return None
