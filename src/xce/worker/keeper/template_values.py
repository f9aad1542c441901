"""What each placeholder of model/templates.py stands for, in one attempt on one host."""

from collections.abc import Callable
from typing import NamedTuple

from xce.model import limits
from xce.model.attempt import Attempt
from xce.model.element_ids import element_id
from xce.model.job import all_elements
from xce.model.ranges import Span
from xce.model.resources import GPUS, MEMORY, SLOTS, Allocation, Share, is_gpu
from xce.model.spec import JobSpec
from xce.model.templates import format_counts, spread_tasks
from xce.worker.keeper.folder import Folder


class Setting(NamedTuple):
    attempt: Attempt
    spec: JobSpec
    allocation: Allocation
    share: Share
    folder: Folder

    @property
    def slots(self) -> dict[str, int]:
        return {share.host: share.amounts.get(SLOTS, 1) for share in self.allocation.shares}

    def value_of(self, placeholder: str) -> object:
        name, *numbers = placeholder.split(":")
        if name == "task_counts":
            placed = [share.tasks for share in self.allocation.shares]  # if the scheduler has spread them
            return format_counts(placed if all(placed) else spread_tasks(list(self.slots.values()), *map(int, numbers)))
        if name in _OF_AN_ARRAY:
            return self.spec.array and _OF_AN_ARRAY[name](self, self.spec.array)
        return _VALUES[name](self) if name in _VALUES else None  # a newer controller may know more


def _resources(setting: Setting) -> str | None:
    held = setting.share.amounts | setting.allocation.shared
    others = (f"{name}={amount}" for name, amount in held.items() if name not in (SLOTS, MEMORY) and not is_gpu(name))
    return ":".join(others) or None


_OF_AN_ARRAY: dict[str, Callable[[Setting, tuple[Span, ...]], int]] = {
    "array_job": lambda s, spans: s.attempt.job,
    "array_index": lambda s, spans: s.attempt.index,
    "array_min": lambda s, spans: min(first for first, _, _ in spans),
    "array_max": lambda s, spans: max(last - (last - first) % step for first, last, step in spans),
    "array_step": lambda s, spans: spans[0][2] if len(spans) == 1 else 1,
    "array_count": lambda s, spans: (
        (spans[0][1] - spans[0][0]) // spans[0][2] + 1 if len(spans) == 1 else len(all_elements(s.spec))
    ),
}
_VALUES: dict[str, Callable[[Setting], object]] = {
    "job": lambda s: s.attempt.job,
    "index": lambda s: s.attempt.index,
    "element_id": lambda s: element_id(s.attempt.job, None if s.spec.array is None else s.attempt.index),
    "name": lambda s: s.spec.name.replace("\0", ""),
    "user": lambda s: s.spec.user,
    "queue": lambda s: s.spec.queue,
    "project": lambda s: s.spec.project.replace("\0", "") or None,
    "restarts": lambda s: s.attempt.number - 1 or None,
    "resources": _resources,
    "first_host": lambda s: s.allocation.host,
    "host_count": lambda s: len(s.allocation.shares),
    "host_list": lambda s: ",".join(s.allocation.hosts),
    "slot_count": lambda s: sum(s.slots.values()),
    "slot_counts": lambda s: format_counts(list(s.slots.values())),
    "slot_hosts": lambda s: " ".join(host for host, count in s.slots.items() for _ in range(count)),
    "hosts_and_slots": lambda s: " ".join(f"{host} {count}" for host, count in s.slots.items()),
    "host": lambda s: s.share.host,
    "host_index": lambda s: s.allocation.hosts.index(s.share.host),
    "host_slots": lambda s: s.share.amounts.get(SLOTS, 1),
    "host_memory_mb": lambda s: s.share.amounts.get(MEMORY, 0) // limits.MIB or None,
    "gpu_count": lambda s: s.share.amounts.get(GPUS) or None,
    "gpu_ids": lambda s: ",".join(s.share.devices.get(GPUS, ())) or None,
    "slot_file": lambda s: s.folder.slot_file(s.attempt),
    "scratch_file": lambda s: s.folder.scratch_file(s.attempt),
    "gpu_lists": lambda s: (
        " ".join(",".join(each.devices.get(GPUS, ())) for each in s.allocation.shares).strip() or None
    ),
}
