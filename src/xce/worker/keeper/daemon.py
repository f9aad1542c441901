"""The keeper's process. It has no threads and no asyncio, because it forks its launchers."""

import gc
import logging
import os
import selectors
import signal
import socket
import sys
import time

from msgspec import msgpack, structs

from xce.home import remove_files, short_path, try_lock
from xce.model import version
from xce.model.attempt import Attempt
from xce.model.errors import XceError
from xce.model.units import now_ms, seconds
from xce.net import inherited, logs
from xce.protocol.daemons import Launch
from xce.protocol.framing import FrameDecoder, frame
from xce.protocol.keeper import DiskFault, FromKeeper, Retire, ToKeeper
from xce.worker.keeper import procs
from xce.worker.keeper.actions import Freeze, Kill, SiteAction, Spawn, ToWorker, Write
from xce.worker.keeper.core import Keeper
from xce.worker.keeper.folder import ALREADY_KEPT, Folder, discard
from xce.worker.keeper.jobs import Jobs
from xce.worker.keeper.notes import read_note
from xce.worker.keeper.observations import Now
from xce.worker.keeper.prologs import Prologs
from xce.worker.keeper.spool import Spool
from xce.worker.keeper.strays import Strays

log = logging.getLogger(__name__)

TICK = 0.05
GATHER_FOR = 0.01  # at most. Short jobs report together, since a report costs each daemon a turn, and two syncs.
SAMPLE_EVERY, SAMPLE_LIMITED_EVERY = 1.0, 0.2
CHORES_EVERY = 0.5
FIRST_WORKER_WITHIN = 5
UNSENT_BYTES = 1 << 30  # a worker that falls this far behind is dropped
_decode = msgpack.Decoder(ToKeeper).decode


def _now() -> Now:
    """A stall between reading the two clocks would shift a job's finish time by as much."""
    while True:
        before, wall, after = time.monotonic(), now_ms(), time.monotonic()
        if after - before < 0.001:
            return Now(wall, after)


def _refuse_what_is_too_new(folder: Folder) -> None:
    """Before the spool is recovered, which rewrites it."""
    for name in os.listdir(folder.notes):
        read_note(os.path.join(folder.notes, name))
    Strays(folder).read()


class KeeperDaemon:
    def __init__(self, folder: Folder, host: str) -> None:
        self._folder = folder
        _refuse_what_is_too_new(folder)
        self._spool = Spool(folder.spool)
        ledger = self._spool.recover()
        self._core = Keeper(procs.boot_id(), self._spool.id, ledger, self._spool.archive)
        self._selector = selectors.DefaultSelector()
        self._jobs = Jobs(self._core, folder, host, self._selector)
        self._prologs = Prologs(self._core, folder, host, self._selector, _now)
        self._listener = socket.socket(socket.AF_UNIX)
        self._worker: socket.socket | None = None
        self._frames, self._unsent = FrameDecoder(), bytearray()
        self._stay_until = time.monotonic() + FIRST_WORKER_WITHIN
        self._retiring = False
        self._next_tick = self._next_sample = self._next_chores = 0.0
        self._awaiting_acknowledgement: set[Attempt] = set()
        self._gather_until: float | None = None
        self._disk_fault: str | None = None

    def run(self) -> None:
        self._jobs.inherit()
        self._carry_out()
        remove_files(self._folder.socket)
        with short_path(self._folder.socket) as path:
            self._listener.bind(path)
        self._listener.listen()
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        while self._is_needed():
            for key, _ in self._selector.select(self._patience()):
                if self._selector.get_map().get(key.fd) is key:  # or an earlier event has closed it
                    key.data()
            if time.monotonic() >= self._next_tick:
                self._tick(_now())
            self._carry_out()
        discard(self._folder.socket)
        self._spool.sync()
        self._jobs.close()

    def _patience(self) -> float:
        if self._gather_until is not None:
            return self._gather_until - time.monotonic()
        return TICK if self._core.ledger.running else CHORES_EVERY

    def _is_gathering(self) -> bool:
        if self._core.awaits_more_news:
            self._gather_until = self._gather_until or time.monotonic() + GATHER_FOR
            if time.monotonic() < self._gather_until:
                return True
        self._gather_until = None
        return False

    def _is_needed(self) -> bool:
        in_use = self._worker or self._core.ledger.running or time.monotonic() < self._stay_until
        return bool(in_use and not self._retiring) or self._owes_outcomes()

    def _owes_outcomes(self) -> bool:
        """Outcomes that the spool could not take live only in this process."""
        return (
            self._spool.fault is not None
            and bool(self._core.ledger.unacknowledged)
            and os.path.isdir(self._folder.spool)
        )

    def _tick(self, now: Now) -> None:
        self._next_tick = now.monotonic + TICK
        self._jobs.poll()
        self._core.tick(now)
        if now.monotonic >= self._next_sample:
            every = SAMPLE_LIMITED_EVERY if self._jobs.limits_by_sampling else SAMPLE_EVERY
            self._core.measured(self._jobs.measure(), now)
            # On a host with very many processes, sampling must not take over.
            self._next_sample = now.monotonic + max(every, 20 * (time.monotonic() - now.monotonic))
        if now.monotonic >= self._next_chores:
            self._next_chores = now.monotonic + CHORES_EVERY
            self._carry_out()
            unacknowledged = self._core.ledger.unacknowledged.keys() | self._prologs.in_epilog
            # An outcome is normally safe in the controller's log within milliseconds. If not, it must survive a reboot.
            if not self._awaiting_acknowledgement.isdisjoint(unacknowledged):
                self._spool.sync()
            self._awaiting_acknowledgement = unacknowledged
            self._spool.maintain(self._core.ledger, seconds(self._core.config.worker_resync_window))
            if self._spool.fault or self._disk_fault:
                self._check_disk()

    def _check_disk(self) -> None:
        trouble = self._spool.trouble()
        problem = trouble and f"cannot write the spool: {trouble}"
        if problem != self._disk_fault:
            self._disk_fault = problem
            self._tell(DiskFault(problem))

    def _carry_out(self) -> None:
        while actions := self._core.drain(with_news=not self._is_gathering()):
            if self._jobs.blames_host:  # before that news, or a full disk would close the host for good
                self._jobs.blames_host = False
                self._check_disk()
            launches: list[Launch] = []
            signals: list[Kill | Freeze] = []
            site_actions: list[SiteAction] = []
            for action in actions:
                match action:
                    case Write(record):
                        self._spool.append(record)
                    case ToWorker(message):
                        self._tell(message)
                    case Spawn(launch):
                        launches.append(launch)
                    case Kill() | Freeze():
                        signals.append(action)
                    case _:
                        site_actions.append(action)
            # A note comes before its task's record, so that a task without a note is never taken for one not started.
            launches = [launch for launch in launches if self._jobs.assign(launch)]
            self._spool.flush()
            if self._spool.fault is None:
                self._jobs.outcomes_are_spooled()
            for launch in launches:
                if self._spool.fault is None:
                    self._jobs.start(launch)
                else:
                    self._jobs.refuse(launch.attempt, f"cannot write the spool: {self._spool.fault}")
            if signals:
                self._jobs.signal(signals)
            for site_action in site_actions:
                self._prologs.carry_out(site_action)
        self._flush_to_worker()

    def _accept(self) -> None:
        """The newcomer holds the worker's lock, so the last worker is gone, and what it had yet to say is void."""
        self._drop_worker()
        self._carry_out()
        self._worker, _ = self._listener.accept()
        self._worker.setblocking(False)
        self._selector.register(self._worker, selectors.EVENT_READ, self._hear_worker)
        self._stay_until = 0
        self._tell(
            structs.replace(self._core.hello(os.getpid()), build=version.BUILD, containment=self._jobs.containment)
        )
        if self._disk_fault:
            self._tell(DiskFault(self._disk_fault))

    def _drop_worker(self) -> None:
        if self._worker is not None:
            self._selector.unregister(self._worker)
            self._worker.close()
        self._worker, self._frames, self._unsent = None, FrameDecoder(), bytearray()

    def _hear_worker(self) -> None:
        if self._worker is None:
            return
        try:
            data = self._worker.recv(1 << 18)
        except BlockingIOError:
            return  # woken because it has room for more
        except ConnectionError:
            data = b""
        if not data:
            self._drop_worker()
        for body in self._frames.feed(data):
            message = _decode(body)
            self._retiring |= isinstance(message, Retire)
            self._core.receive(message, _now())

    def _tell(self, message: FromKeeper) -> None:
        if self._worker is not None:
            self._unsent += frame(msgpack.encode(message))

    def _flush_to_worker(self) -> None:
        if self._worker is None or not self._unsent:
            return
        try:
            del self._unsent[: self._worker.send(self._unsent)]
        except BlockingIOError:
            log.debug("the worker is behind")
        except ConnectionError:
            self._drop_worker()
            return
        if len(self._unsent) > UNSENT_BYTES:
            self._drop_worker()
            return
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0)
        if self._selector.get_key(self._worker).events != events:
            self._selector.modify(self._worker, events, self._hear_worker)


def main() -> None:
    path, host = sys.argv[1:]
    logs.configure("keeper")
    os.umask(0o077)  # whoever can reach its socket can run anything as anyone
    # Or jobs would ignore whatever the worker's starter did. Python itself ignores these two.
    inherited.restore_signals(signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ})
    folder = Folder(path)
    if try_lock(folder.keeper_lock) is None:
        sys.exit(ALREADY_KEPT)
    procs.become_subreaper()
    gc.freeze()  # so that collections in a launcher do not copy the pages that it shares with us
    try:
        KeeperDaemon(folder, host).run()
    except XceError as error:
        sys.exit(str(error))
