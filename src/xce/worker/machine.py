"""What a worker finds out about its host."""

import os
import platform
import re
from pathlib import Path

from xce.model.host import HostInfo
from xce.model.resources import MEMORY, SLOTS, Amounts


def discover(slots: int | None, resources: Amounts) -> HostInfo:
    """The keeper supplies the boot and spool ids."""
    capacity = {
        SLOTS: len(os.sched_getaffinity(0)) if slots is None else slots,
        MEMORY: os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    }
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(errors="replace"), re.MULTILINE)
    return HostInfo(capacity | resources, "", "", platform.machine(), model[1] if model else "", os.geteuid() or None)
