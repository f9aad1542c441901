"""Running the site's host probe, again and again."""

import asyncio
import logging
import re
from collections.abc import Callable

from xce.model import limits
from xce.model.config import Config
from xce.model.units import seconds
from xce.net.runtime import race
from xce.protocol.daemons import Probed
from xce.site_command import Failed, SiteCommand

log = logging.getLogger(__name__)

_ASSIGNMENT = re.compile(r"""([A-Za-z_][A-Za-z0-9_]{0,62})\s*=\s*(["']?)(.*)\2""")
_OUTPUT_BYTES = 1 * limits.MIB


class Prober:
    def __init__(self, host: str, report: Callable[[Probed | None], None]) -> None:
        self._host, self._report = host, report
        self._settings: tuple[SiteCommand, float] | None = None
        self._changed = asyncio.Event()

    def configure(self, config: Config) -> None:
        command = SiteCommand("probe", config.host_probe, config.host_probe_timeout)
        settings = (command, seconds(config.host_probe_interval)) if command.line else None
        if settings != self._settings:
            self._settings = settings
            self._changed.set()

    async def run(self) -> None:
        while True:
            self._changed.clear()
            self._report(None)
            await race(self._changed.wait(), *([self._probe_forever(*self._settings)] if self._settings else []))

    async def _probe_forever(self, command: SiteCommand, interval: float) -> None:
        last = Probed({})
        while True:
            try:
                result = Probed(
                    read_variables((await command.run_in_thread({b"XCE_HOST": self._host.encode()})).output)
                )
            except Failed as failure:
                result = Probed(last.variables, str(failure))
            if result.problem != last.problem:
                log.warning("%s", result.problem or "the probe passes again")
            self._report(last := result)
            await asyncio.sleep(interval)


def read_variables(output: bytes) -> dict[str, str]:
    if len(output) > _OUTPUT_BYTES:
        raise Failed("the probe printed more than 1M")
    variables: dict[str, str] = {}
    for line in map(str.strip, re.split("[\r\n]", output.decode("utf-8-sig", "replace"))):
        if not line or line.startswith("#"):
            continue
        assignment = _ASSIGNMENT.fullmatch(line)
        if assignment is None:
            raise Failed(f"the probe printed a line that is not NAME=VALUE: {line[:100]}")
        name, _, value = assignment.groups()
        if len(value) > limits.NAME_LENGTH:
            raise Failed(f"the probe gave {name} more than {limits.NAME_LENGTH} characters")
        if variables.setdefault(name, value) != value:
            raise Failed(f"the probe gave {name} twice, with different values")
    if len(variables) > limits.HOST_VARIABLES:
        raise Failed(f"the probe printed more than {limits.HOST_VARIABLES} variables")
    return dict(sorted(variables.items()))
