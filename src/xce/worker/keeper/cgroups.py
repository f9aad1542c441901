"""A cgroup for each job, below the keeper's own, where the kernel lets us make one.

Every job gets one that holds its processes: v2, or else v1's freezer. A job with a memory limit also gets the
memory controller, from whichever hierarchy has it. So does a job that runs as another user, with the CPU
controller. Hybrid hosts have one in each.

In v2, a cgroup that hands controllers to its children may hold no process. So our own move to a child, beside the jobs.
"""

import errno
import logging
import os
import re
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from xce.worker.keeper import procs

log = logging.getLogger(__name__)

_CPU_PERIOD_MICROSECONDS = 100_000  # what the kernel gives a new cgroup
_DAEMONS = "xce-daemons"


class Parents(NamedTuple):
    """The keeper's own cgroups, where it may make children."""

    tracking: str | None = None
    memory: str | None = None
    cpu: str | None = None

    def describe(self) -> str:
        tracking = f"cgroups below {self.tracking}" if self.tracking else "the process tree"
        memory = f"cgroups below {self.memory}" if self.memory else "sampling"
        cpu = f"limited through cgroups below {self.cpu}" if self.cpu else "not limited"
        return (
            f"jobs are tracked through {tracking}, their memory is limited through {memory}, "
            f"and the CPUs of other users' jobs are {cpu}"
        )


def discover() -> Parents:
    usable = _usable_folders()
    if "" in usable:
        usable |= dict.fromkeys(Path(usable[""], "cgroup.subtree_control").read_text().split(), usable[""])
    return Parents(usable.get("") or usable.get("freezer"), usable.get("memory"), usable.get("cpu"))


def claim_delegation() -> None:
    """Enables v2's controllers for our children, if the cgroup is ours alone, as systemd's Delegate=yes makes it."""
    folder = _usable_folders().get("")
    if folder is None or not os.path.exists(f"{folder}/cgroup.type"):  # the root has none, and is never ours
        return
    available, enabled = (
        set(_read((folder,), f"cgroup.{name}").split()) for name in ("controllers", "subtree_control")
    )
    if not (wanted := available & {"cpu", "memory"} - enabled):
        return
    if strangers := set(residents := _residents(folder)) - {os.getpid(), os.getppid()}:
        log.warning("%s also holds process %d, so its controllers are left alone", folder, min(strangers))
        return
    try:
        os.makedirs(f"{folder}/{_DAEMONS}", exist_ok=True)
        for pid in residents:
            _write(f"{folder}/{_DAEMONS}/cgroup.procs", pid)
        for controller in sorted(wanted, reverse=True):  # cpu last: real-time threads can keep it from being enabled
            Path(folder, "cgroup.subtree_control").write_text(f"+{controller}")
    except OSError as error:
        log.warning("cannot enable the controllers of %s: %s", folder, error.strerror)


def _usable_folders() -> dict[str, str]:
    """By controller, and "" for v2."""
    if os.environ.get("XCE_NO_CGROUPS") or not os.path.exists("/proc/self/cgroup"):
        return {}
    own: dict[str, str] = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), path.removesuffix(f"/{_DAEMONS}") or "/")  # v2 has no name
    usable = {}
    for fields in procs.mount_table(os.fsdecode(Path("/proc/self/mountinfo").read_bytes())):
        root, mount_point, kind, options = fields[3], fields[4], fields[-3], fields[-1]
        for name in {"cgroup2": [""], "cgroup": options.split(",")}.get(kind, ()):
            if name in own and Path(own[name]).is_relative_to(root):
                folder = Path(mount_point, Path(own[name]).relative_to(root))
                if name in ("", "freezer", "memory", "cpu") and _may_make_children(folder):
                    usable[name] = str(folder)
    return usable


def _may_make_children(folder: Path) -> bool:
    probe = folder / f"xce-probe-{os.getpid()}"
    try:
        probe.mkdir()
        probe.rmdir()
    except OSError:
        return False
    return os.access(folder / "cgroup.procs", os.W_OK)


@cache
def parents_for(parents: Parents, *, limited: bool, anothers: bool) -> tuple[str, ...]:
    """Those below which one job gets a cgroup."""
    wanted = (parents.tracking, parents.cpu if anothers else None, parents.memory if limited else None)
    return tuple(filter(None, dict.fromkeys(wanted)))


def _write(path: str, value: int) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, b"%d" % value)
    finally:
        os.close(descriptor)


def enter(groups: tuple[str, ...]) -> None:
    """Moves the caller in, so that the child it spawns is born there."""
    for group in groups:
        os.mkdir(group)
        _write(f"{group}/cgroup.procs", 0)


def join(groups: tuple[str, ...]) -> None:
    """For a child that is started once the job's limits are set."""
    for group in groups:
        _write(f"{group}/cgroup.procs", 0)


def leave(groups: tuple[str, ...]) -> None:
    for group in groups:
        _write(f"{_our_cgroup(os.path.dirname(group))}/cgroup.procs", 0)


@cache
def _our_cgroup(parent: str) -> str:
    return child if os.path.isdir(child := f"{parent}/{_DAEMONS}") else parent


def limit_cpus(groups: tuple[str, ...], cpus: int) -> None:
    for path in (f"{group}/{name}" for group in groups for name in ("cpu.max", "cpu.cfs_quota_us")):
        try:
            _write(path, cpus * _CPU_PERIOD_MICROSECONDS)
        except OSError as error:
            # Another version's file; or v1 refusing more than the parent has, which then is the limit.
            if error.errno not in (errno.ENOENT, errno.EINVAL):
                raise


def limit_memory(groups: tuple[str, ...], limit: int) -> bool:
    """Returns False if the job is over the limit already."""
    # Where v1 does not account swap, only a swappiness of 0 keeps a job at its limit from spilling into that.
    settings = {"swap.max": 0, "max": limit, "swappiness": 0, "limit_in_bytes": limit, "memsw.limit_in_bytes": limit}
    try:
        for group, (name, value) in product(groups, settings.items()):
            with suppress(FileNotFoundError):  # another version's file, or swap is not accounted
                _write(f"{group}/memory.{name}", value)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True


def _read(groups: tuple[str, ...], *names: str) -> str:
    text = ""
    for path in (f"{group}/{name}" for group in groups for name in names):
        try:
            text += Path(path).read_text()
        except OSError as error:
            # Another version's file; removed meanwhile; or a threaded cgroup, whose processes its parent lists.
            if error.errno not in (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP):
                raise
    return text


def ran_out_of_memory(groups: tuple[str, ...]) -> bool:
    return re.search(r"^oom_kill [1-9]", _read(groups, "memory.events", "memory.oom_control"), re.MULTILINE) is not None


def members(groups: tuple[str, ...]) -> list[int]:
    """With those in cgroups that the job has made itself."""
    return [pid for group in groups[:1] for folder, _, _ in os.walk(group) for pid in _residents(folder)]


def holding(parents: Parents, pattern: str, pid: int) -> list[str]:
    """The cgroups of that name that the process is in."""
    named = {str(path) for parent in parents if parent for path in Path(parent).glob(pattern)}
    return [group for group in named if pid in members((group,))]


def _residents(folder: str) -> list[int]:
    return [int(pid) for pid in _read((folder,), "cgroup.procs").split()]


def remove(groups: tuple[str, ...]) -> None:
    for group in groups:
        try:
            os.rmdir(group)
        except FileNotFoundError:
            continue
        except OSError:
            for folder, _, _ in os.walk(group, topdown=False):  # the job made cgroups of its own
                os.rmdir(folder)
