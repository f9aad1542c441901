"""Running one of the site's commands: its submit filter, prolog, epilog or a probe."""

import ctypes
import logging
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import BinaryIO, NamedTuple

from xce.model.limits import SITE_COMMAND_OUTPUT_BYTES
from xce.model.units import format_size, seconds

log = logging.getLogger(__name__)

# Through a shell, so that a program on a hung file system meets the timeout, and does not hang us in its exec.
_THROUGH_SHELL = ("/bin/sh", "-c", 'exec "$@"', "xce")
_LONGEST_PAUSE = 0.05
_DEATH_WITHIN = 5
_WORDS_BYTES = 500
_MFD_CLOEXEC = 1


class Ran(NamedTuple):
    output: bytes
    last_words: str  # the last line on stderr


class Failed(Exception):
    """Its text is a clause, such as "the prolog failed with exit code 3: no disk"."""

    def __init__(self, text: str, status: int | None = None, last_words: str = "") -> None:
        super().__init__(f"{text}: {last_words}" if last_words else text)
        self.status, self.last_words = status, last_words


class SiteCommand(NamedTuple):
    name: str
    line: str
    timeout: str

    def run(self, variables: Mapping[bytes, bytes], given: bytes = b"", unwanted: Callable[[], bool] = bool) -> Ran:
        """Blocks until it exits. At its timeout, or once it is `unwanted`, it is killed with its process group."""
        try:
            with ExitStack() as files:
                # Not pipes: a daemon that it leaves behind would hold those open, or die of their closing.
                stdin, stdout, stderr = (files.enter_context(_file_in_memory()) for _ in range(3))
                stdin.write(given)
                stdin.seek(0)
                process = subprocess.Popen(
                    [*_THROUGH_SHELL, *shlex.split(self.line)],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    cwd="/",
                    env={**os.environb, **variables},
                    umask=0o022,
                    start_new_session=True,
                )
                problem = self._watch(process, (stdout, stderr), unwanted)
                if problem is None:
                    return Ran(os.pread(stdout.fileno(), _size(stdout), 0), _last_line(stderr))
                raise Failed(f"the {self.name} {problem}", process.returncode, _last_line(stderr) or _last_line(stdout))
        except OSError as error:
            raise Failed(f"the {self.name} could not be run: {error.strerror}") from None

    async def run_in_thread(self, variables: Mapping[bytes, bytes], given: bytes = b"") -> Ran:
        """Cancelling this kills the command. The thread is its own, so that it keeps nothing else waiting."""
        import asyncio  # the keeper forks, so it stays small
        from concurrent.futures import ThreadPoolExecutor

        thread = ThreadPoolExecutor(1, self.name)
        over = False
        try:
            return await asyncio.wrap_future(thread.submit(self.run, variables, given, lambda: over))
        finally:
            over = True
            thread.shutdown(wait=False)

    def _watch(
        self, process: subprocess.Popen[bytes], outputs: tuple[BinaryIO, ...], unwanted: Callable[[], bool]
    ) -> str | None:
        """Returns what went wrong."""
        deadline, pause = time.monotonic() + seconds(self.timeout), 0.0005
        while True:
            status = process.poll()
            if sum(map(_size, outputs)) > SITE_COMMAND_OUTPUT_BYTES:
                problem = f"printed more than {format_size(SITE_COMMAND_OUTPUT_BYTES)}"
            elif status == 0:
                return None
            elif status is not None:
                problem = f"failed with exit code {status}" if status > 0 else f"died of signal {-status}"
            elif time.monotonic() >= deadline:
                problem = f"did not end within {self.timeout}"
            elif unwanted():
                problem = "was stopped"
            else:
                time.sleep(pause := min(pause * 1.2, _LONGEST_PAUSE))
                continue
            if status is None:
                self._kill(process)
            return problem

    def _kill(self, process: subprocess.Popen[bytes]) -> None:
        try:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(_DEATH_WITHIN)
        except (PermissionError, subprocess.TimeoutExpired):
            log.error("the %s, process %d, cannot be killed", self.name, process.pid)


def _file_in_memory() -> BinaryIO:
    """A Python that was built to run on old systems too, as conda's is, has no `os.memfd_create`."""
    if (descriptor := ctypes.CDLL(None, use_errno=True).memfd_create(b"xce", _MFD_CLOEXEC)) < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return open(descriptor, "r+b")


def _size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def _last_line(file: BinaryIO) -> str:
    tail = os.pread(file.fileno(), _WORDS_BYTES, max(_size(file) - _WORDS_BYTES, 0))
    return tail.decode(errors="replace").strip().rpartition("\n")[2].strip()
