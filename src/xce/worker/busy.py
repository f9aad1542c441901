"""Whether a host is BUSY. It stops being so only well clear of the threshold, so that the flag does not flutter."""

from typing import NamedTuple

from xce.model.limits import MIB
from xce.model.policies import HostSettings
from xce.model.units import format_size, parse_size

_MARGIN = 1.25
_DEFAULT_PART, _DEFAULT_MOST = 20, 1024 * MIB  # of the host's memory


class Load(NamedTuple):
    average: float  # over a minute
    memory: int
    memory_available: int


class Gauge:
    def __init__(self, settings: HostSettings) -> None:
        self.settings = settings
        self.reason: str | None = None  # it names only thresholds, because each change of it is committed
        self._short = self._loaded = False

    def read(self, load: Load) -> None:
        given, most = self.settings.busy_mem, self.settings.busy_load
        least = min(load.memory // _DEFAULT_PART, _DEFAULT_MOST) if given is None else parse_size(given)
        self._short = load.memory_available < least * (_MARGIN if self._short else 1)
        self._loaded = most is not None and load.average * (_MARGIN if self._loaded else 1) > most
        reasons = [f"its available memory fell below {format_size(least)}"] if self._short else []
        reasons += [f"its load rose above {most:g}"] if self._loaded else []
        self.reason = " and ".join(reasons) or None
