"""Carrying out the keeper's decisions on real processes."""

import logging
import os
import selectors
import time
from functools import cache, partial

from msgspec import msgpack

from xce.model.attempt import Attempt
from xce.model.host import Containment
from xce.model.units import seconds
from xce.protocol.daemons import Launch
from xce.protocol.framing import frame
from xce.worker.keeper import cgroups, inheritance, procs
from xce.worker.keeper.account import is_anothers
from xce.worker.keeper.actions import Freeze, Kill
from xce.worker.keeper.core import Keeper
from xce.worker.keeper.family import Family
from xce.worker.keeper.folder import Folder, discard
from xce.worker.keeper.launcher import Order, exit_of, tidy_up
from xce.worker.keeper.notes import Note, Stage, write_note
from xce.worker.keeper.observations import Exit, Sample
from xce.worker.keeper.pool import Handle, Pool
from xce.worker.keeper.program import Starter
from xce.worker.keeper.strays import Strays

log = logging.getLogger(__name__)


class Jobs:
    def __init__(self, core: Keeper, folder: Folder, host: str, selector: selectors.BaseSelector) -> None:
        self.families: dict[Attempt, Family] = {}
        self.blames_host = False  # for a launch, since this was last cleared
        self._core, self._folder, self._host, self._selector = core, folder, host, selector
        self._pool = Pool(folder, host)
        self._strays = Strays(folder)
        self._serving: dict[Handle, Family] = {}
        self._finished: list[Family] = []  # their notes must stay until the spool has their outcomes
        self._boot_id = procs.boot_id()
        cgroups.claim_delegation()
        self._cgroups = cgroups.discover()
        self.containment = Containment(
            bool(self._cgroups.tracking), bool(self._cgroups.memory), bool(self._cgroups.cpu)
        )
        self._cgroup_prefix = f"xce-{os.urandom(4).hex()}-"
        log.info("%s", self._cgroups.describe())
        if any(self._cgroups):
            log.info("their cgroups are named %s*", self._cgroup_prefix)

    def inherit(self) -> None:
        """Takes over what an earlier keeper was running."""
        launched = set(self._core.launched)
        self.families = inheritance.take_over(self._folder, launched, self._strays.read(), self._cgroups)
        for attempt in launched - self.families.keys():
            self._core.ended(attempt, Exit(time.monotonic()))
        self.poll()

    def assign(self, launch: Launch) -> bool:
        """Finds the attempt a launcher, and writes its note. Nothing starts before `start`."""
        attempt, limited = launch.attempt, launch.spec.memory_limit is not None
        try:
            if not self._pool.idle:
                forked = self._pool.fork()
                self._selector.register(forked.channel, selectors.EVENT_READ, partial(self._hear, forked))
                self._pool.give_back(forked)
            handle = self._pool.idle[-1]
            parents = cgroups.parents_for(self._cgroups, limited=limited, anothers=is_anothers(launch.spec))
            groups = tuple([f"{parent}/{self._cgroup_prefix}{attempt}" for parent in parents])
            note = Note(attempt, self._boot_id, handle.identity, groups, handle.note_inode)
            write_note(handle.note_descriptor, note)
        except OSError as error:
            self.refuse(attempt, f"cannot start a launcher: {error.strerror}")
            return False
        family = Family(note, handle.note_path, self._folder, self._pool.idle.pop())
        self.families[attempt] = self._serving[handle] = family
        return True

    def start(self, launch: Launch) -> None:
        family, config = self.families[launch.attempt], self._core.config
        in_cgroup = launch.spec.memory_limit is not None and self._cgroups.memory is not None
        queue = config.queues.get(launch.spec.queue)
        starter = Starter(queue.starter, queue.starter_timeout) if queue and queue.starter else None
        grace = stop_grace = seconds(config.kill_grace)
        if (handling := launch.spec.handling) and handling.on_cancel:  # or what a script leaves would have less
            stop_grace = max(grace, sum(wait for _, wait in handling.on_cancel) / 1000)
        order = Order(launch, family.note, grace, stop_grace, in_cgroup, starter)
        if family.handle is not None:
            try:
                family.handle.channel.sendall(frame(msgpack.encode(order)))
            except ConnectionError:
                self._drop(family.handle)

    def refuse(self, attempt: Attempt, problem: str) -> None:
        self._end(attempt, Exit(time.monotonic(), problem=f"on {self._host}, {problem}", host_fault=True))

    def _end(self, attempt: Attempt, end: Exit) -> None:
        self._core.ended(attempt, end)
        self.blames_host |= end.host_fault
        if family := self.families.pop(attempt, None):
            self._finished.append(family)
            if family.handle is not None:
                del self._serving[family.handle]

    def outcomes_are_spooled(self) -> None:
        for family in self._finished:
            if family.handle is None:
                tidy_up(self._folder, family.note.attempt, family.note.cgroups)
                discard(family.note_path)
                continue
            if family.has_stop_notice:  # it may be later than the launcher's tidying
                discard(self._folder.stop_notice(family.note.attempt))
            self._pool.give_back(family.handle)
        self._finished.clear()

    def _hear(self, handle: Handle) -> None:
        notes = handle.read()
        if notes is None:
            self._drop(handle)
        for note in notes or ():
            family = self.families[note.attempt]
            family.note = note
            if note.stage is Stage.OVER and note.exit is not None:
                self._end(note.attempt, note.exit)
            else:
                self._check_spawned(family)

    def _check_spawned(self, family: Family) -> None:
        if not family.spawned and family.note.stage in (Stage.RUNNING, Stage.EXITED):
            family.spawned = True
            self._core.spawned(family.note.attempt)

    def _drop(self, handle: Handle) -> None:
        self._selector.unregister(handle.channel)
        handle.close()
        if handle in self._pool.idle:
            self._pool.idle.remove(handle)
            discard(handle.note_path)
        elif family := self._serving.pop(handle, None):
            log.warning("the launcher of attempt %s is gone", family.note.attempt)
            family.handle = None
        for family in self._finished:
            family.handle = None if family.handle is handle else family.handle

    def poll(self) -> None:
        reaped = _reap()
        for handle in [handle for handle in self._serving if handle.identity[0] in reaped]:
            self._drop(handle)
        for handle in self._pool.overdue():
            self._drop(handle)
        table = cache(procs.Table)
        for attempt, family in list(self.families.items()):
            if family.freezing:
                family.freeze(table())
            if family.handle is None:
                if end := family.poll(reaped, table):
                    self._end(attempt, end)
                else:
                    self._check_spawned(family)

    def signal(self, orders: list[Kill | Freeze]) -> None:
        table = cache(procs.Table)
        for order in orders:
            family = self.families.get(order.attempt)
            if family is None:
                continue
            if isinstance(order, Kill):
                family.carry_out(order, table())
            elif order.frozen:
                family.freeze(table())
            else:
                family.thaw(table())

    def measure(self) -> dict[Attempt, Sample]:
        running = {attempt: family for attempt, family in self.families.items() if family.spawned}
        table, tasks = cache(procs.Table), self._core.ledger.running
        samples = {
            attempt: family.sample(table(), tasks[attempt].spec.memory_limit) for attempt, family in running.items()
        }
        self._strays.keep({attempt: found for attempt, family in running.items() if (found := family.strays(table()))})
        return samples

    @property
    def limits_by_sampling(self) -> bool:
        return self._cgroups.memory is None and any(
            task.spec.memory_limit for task in self._core.ledger.running.values()
        )

    def close(self) -> None:
        for handle in list(self._pool.idle):
            self._drop(handle)
            try:
                os.waitpid(handle.identity[0], 0)
            except ChildProcessError:
                log.debug("launcher %d was reaped before", handle.identity[0])


def _reap() -> dict[int, Exit]:
    """Our children are launchers and, since we are a subreaper, the jobs of launchers that were killed."""
    reaped = {}
    try:
        while (child := os.wait4(-1, os.WNOHANG))[0]:
            reaped[child[0]] = exit_of(*child[1:])
    except ChildProcessError:
        return reaped
    return reaped
