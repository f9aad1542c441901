"""What a job keeps when it asks for none of its submitter's environment."""

import os
from collections.abc import Iterable

from xce.compat.dialect import commands_folder, interpreter_folder

# With the first two, its commands find the cluster. The rest stand in for a login.
_KEPT = (b"XCE_", b"XDG_STATE_HOME=", b"HOME=", b"USER=", b"LOGNAME=", b"SHELL=")


def bare_environment(dialect: str, own: Iterable[bytes], *kept: bytes) -> list[bytes]:
    """`kept` has the starts of the dialect's own variables."""
    folders = commands_folder(dialect), "/usr/local/bin", "/usr/bin", "/bin", interpreter_folder()
    return [b"PATH=" + os.fsencode(os.pathsep.join(folders)), *(each for each in own if each.startswith(_KEPT + kept))]
