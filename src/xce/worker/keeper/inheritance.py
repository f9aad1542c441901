"""What a new keeper finds of an earlier one's attempts. It watches those that it can, and kills the rest."""

import logging
import os
import signal
import time
from collections.abc import Callable

from xce.model.attempt import Attempt
from xce.worker.keeper import cgroups, procs
from xce.worker.keeper.family import Family
from xce.worker.keeper.folder import Folder, discard
from xce.worker.keeper.launcher import tidy_up
from xce.worker.keeper.marks import mark_of, mark_on
from xce.worker.keeper.notes import Stage, read_note
from xce.worker.keeper.strays import ByAttempt

log = logging.getLogger(__name__)

_DEATH_WITHIN = 10  # a process that hangs in the kernel must not keep the host away for ever


def take_over(
    folder: Folder, launched: set[Attempt], strays: ByAttempt, parents: cgroups.Parents
) -> dict[Attempt, Family]:
    """Of the attempts that the spool says were `launched`, those that a note leads to."""
    families: dict[Attempt, Family] = {}
    unknown, boot_id = [], procs.boot_id()
    for name in os.listdir(folder.notes):
        path = os.path.join(folder.notes, name)
        if (note := read_note(path)) is None:
            _set_aside(path, folder)
            continue
        family = Family(note, path, folder, seen=set(strays.get(note.attempt, ())))
        is_ours = (note.boot_id, note.inode) == (boot_id, os.stat(path).st_ino)
        if is_ours and note.attempt in launched:
            families[note.attempt] = family
        elif is_ours and note.stage is not Stage.OVER:
            log.warning("killing attempt %s, which the spool does not know", note.attempt)
            unknown.append(family)
        else:
            if note.attempt not in launched:
                tidy_up(folder, note.attempt, ())
            discard(path)
    _kill_unknown(unknown, folder)
    _kill_unnoted(launched - families.keys(), folder, parents)
    return families


def _set_aside(path: str, folder: Folder) -> None:
    aside = os.path.join(folder.path, f"note-{os.path.basename(path)}.damaged-{int(time.time())}")
    log.error("%s cannot be read. It is set aside as %s, and a job that it told of counts as lost.", path, aside)
    try:
        os.rename(path, aside)
    except OSError as error:
        log.warning("%s stays where it is: %s", path, error.strerror)


def _until_dead(kill: Callable[[procs.Table], bool]) -> None:
    """`kill` says whether it found any. We wait, because the controller is about to hand their slots on."""
    deadline = time.monotonic() + _DEATH_WITHIN
    while kill(procs.Table()) and time.monotonic() < deadline:
        time.sleep(0.01)


def _kill_unknown(families: list[Family], folder: Folder) -> None:
    def kill(table: procs.Table) -> bool:
        for family in families:
            family.send(signal.SIGKILL, table)
        return any(family.seen for family in families)

    if families:
        _until_dead(kill)
    for family in families:
        tidy_up(folder, family.note.attempt, family.note.cgroups)
        discard(family.note_path)


def _kill_unnoted(attempts: set[Attempt], folder: Folder, parents: cgroups.Parents) -> None:
    """They are about to be called lost, and must not run on unseen."""
    marks = {mark_of(attempt): attempt for attempt in attempts}
    groups: dict[Attempt, set[str]] = {attempt: set() for attempt in attempts}

    def kill(table: procs.Table) -> bool:
        pids = []
        for pid in table.by_pid:
            if attempt := marks.get(mark_on(pid, folder) or ()):
                pids.append(pid)
                groups[attempt].update(cgroups.holding(parents, f"xce-*-{attempt}", pid))
        pids += (pid for its in groups.values() for group in its for pid in cgroups.members((group,)))
        living = table.with_descendants(filter(None, map(table.by_pid.get, pids)))
        procs.send((process.pid for process in living), signal.SIGKILL)
        return bool(living)

    if attempts:
        _until_dead(kill)
    for attempt, its in groups.items():
        tidy_up(folder, attempt, tuple(its))
