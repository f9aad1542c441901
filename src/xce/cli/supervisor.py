"""The process behind `xce up`: it starts a personal cluster's daemons, and restarts one that dies."""

import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from xce.cli.personal import ROLES, failure_note, stop
from xce.home import Daemon, Home, read_json, write_durably
from xce.model.limits import MIB
from xce.net import logs

log = logging.getLogger(__name__)

LOG_BYTES = 16 * MIB
_AWAITED = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT}
_LONGEST_PAUSE = 10


class Ward:
    """One daemon."""

    def __init__(self, home: Home, role: str) -> None:
        self._home, self._role = home, role
        self._log = Path(home.logs, f"{role}.log")
        self._process: subprocess.Popen[bytes] | None = None
        self._started_at = self._not_before = self._pause = 0.0

    def tend(self) -> None:
        if self._process is not None:
            status = self._process.poll()
            if status is None:
                self._trim_log()
                return
            self._mourn(status)
        elif self._started_at == 0 and any(daemon.role == self._role for daemon in self._home.daemons()):
            return  # an earlier supervisor's, or one started by hand
        if time.monotonic() >= self._not_before:
            self._start()

    def _mourn(self, status: int) -> None:
        log.warning("the %s ended with status %d", self._role, status)
        self._process = None
        crashed = status not in (0, -signal.SIGKILL, -signal.SIGTERM)
        failed_at_once = crashed and time.monotonic() - self._started_at < _LONGEST_PAUSE
        self._pause = min(self._pause * 2 + 0.2, _LONGEST_PAUSE) if failed_at_once else 0
        self._not_before = time.monotonic() + self._pause
        if status > 0:
            last_words = "".join(self._log.read_text(errors="replace").splitlines()[-1:]).removeprefix("xce: ")
            write_durably(failure_note(self._home), f"The {self._role} failed: {last_words} (see {self._log})".encode())

    def _start(self) -> None:
        command = [sys.executable, "-m", "xce", self._role]
        if self._role == "worker":
            settings = read_json(self._home.up_settings)
            command += ["--name", settings["name"]]
            command += [] if settings["slots"] is None else ["--slots", str(settings["slots"])]
        elif self._role == "api":
            command.append("--on-demand")
        self._log.parent.mkdir(0o700, exist_ok=True)  # people delete logs
        with self._log.open("ab") as file:
            self._process = subprocess.Popen(command, stdout=file, stderr=file, preexec_fn=_unblock_signals)
        self._started_at = time.monotonic()
        log.info("started the %s as process %d", self._role, self._process.pid)

    def _trim_log(self) -> None:
        if self._log.exists() and self._log.stat().st_size > LOG_BYTES:
            self._log.with_suffix(".log.1").write_bytes(self._log.read_bytes())
            os.truncate(self._log, 0)

    def stop(self) -> None:
        if self._process is not None and self._process.poll() is None:
            stop([Daemon(self._role, "", self._process.pid)])
            self._process.wait()


def _unblock_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def main() -> None:
    logs.configure("supervisor")
    os.umask(0o077)
    for number in _AWAITED:
        signal.signal(number, signal.SIG_DFL)  # the command that started us may have had them ignored
    signal.pthread_sigmask(signal.SIG_SETMASK, _AWAITED)
    home = Home.find()
    wards = {role: Ward(home, role) for role in ROLES}
    with home.registered("supervisor", "local"):
        while os.path.exists(home.cluster_file):
            for ward in wards.values():
                try:
                    ward.tend()
                except OSError as error:
                    log.error("%s", error)
            received = signal.sigtimedwait(_AWAITED, 0.5)
            if received is not None and received.si_signo != signal.SIGCHLD:
                break
        # First no new job or dispatch, last the record of what happened.
        for role in ("api", "scheduler", "worker", "controller"):
            wards[role].stop()
    log.info("stopped")


if __name__ == "__main__":
    main()
