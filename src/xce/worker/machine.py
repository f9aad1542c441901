"""What a worker finds out about its host."""

import os
import platform
import re
from pathlib import Path

from xce.model.host import HostInfo
from xce.model.resources import MEMORY, SLOTS, Amounts
from xce.worker.busy import Load
from xce.worker.nvml import find_gpus


def discover(slots: int | None, resources: Amounts) -> HostInfo:
    """The keeper supplies the boot and spool ids."""
    capacity = {
        SLOTS: len(os.sched_getaffinity(0)) if slots is None else slots,
        MEMORY: os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    }
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(errors="replace"), re.MULTILINE)
    only_uid = os.geteuid() or None
    return HostInfo(capacity | resources, "", "", platform.machine(), model[1] if model else "", only_uid, find_gpus())


def measure_load() -> Load:
    kibibytes = dict(re.findall(r"^(Mem\w+): +(\d+)", Path("/proc/meminfo").read_text(), re.MULTILINE))
    return Load(os.getloadavg()[0], int(kibibytes["MemTotal"]) << 10, int(kibibytes["MemAvailable"]) << 10)
