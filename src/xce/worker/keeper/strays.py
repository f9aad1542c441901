"""The processes that have left their jobs' sessions, kept on disk for the next keeper.

Without cgroups, nothing else ties them to their jobs once both keeper and launcher are dead.
"""

import logging
from pathlib import Path

from msgspec import msgpack

from xce.model import envelope
from xce.model.attempt import Attempt
from xce.model.decoding import decoding
from xce.model.errors import Damaged
from xce.worker.keeper.folder import Folder
from xce.worker.keeper.procs import Identity

log = logging.getLogger(__name__)

STRAYS = envelope.Format(b"XCESTRAY", 1, "a keeper's list of stray processes")

ByAttempt = dict[Attempt, frozenset[Identity]]


class Strays:
    """An entry holds only beside a valid note of its attempt, which vouches for the boot and the folder."""

    def __init__(self, folder: Folder) -> None:
        self._path = Path(folder.path, "strays")
        self._kept: ByAttempt = {}
        self._failing = False

    def read(self) -> ByAttempt:
        try:
            with decoding(self._path):
                self._kept = msgpack.decode(STRAYS.unwrap(self._path.read_bytes(), str(self._path)), type=ByAttempt)
        except FileNotFoundError:
            self._kept = {}
        except envelope.TooNew:
            raise
        except Damaged as error:
            log.warning("%s", error)
        return self._kept

    def keep(self, strays: ByAttempt) -> None:
        if strays == self._kept:
            return
        try:  # with no sync, since the processes do not outlive the boot either
            draft = self._path.with_suffix(".new")
            draft.write_bytes(STRAYS.wrap(msgpack.encode(strays)))
            draft.replace(self._path)
        except OSError as error:
            if not self._failing:
                log.warning("%s cannot be written: %s", self._path, error.strerror)
            self._failing = True
        else:
            self._kept, self._failing = strays, False
