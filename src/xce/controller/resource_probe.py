"""Running the site's resource probe on the primary, again and again."""

import asyncio
import logging

from xce.controller.primary import Primary
from xce.model.units import now_ms, seconds
from xce.net.runtime import race
from xce.site_command import Failed, SiteCommand

log = logging.getLogger(__name__)


async def probe_resources(primary: Primary) -> None:
    while True:
        primary.reconfigured.clear()
        await race(primary.reconfigured.wait(), *([_repeat(primary)] if primary.state.config.probed else []))


async def _repeat(primary: Primary) -> None:
    config, licences = primary.state.config, primary.core.licences
    command = SiteCommand("resource probe", config.resource_probe, config.resource_probe_timeout)
    while True:
        licences.begin(now_ms())
        try:
            licences.reported((await command.run_in_thread({})).output)
        except Failed as failure:
            log.warning("%s", failure)
            licences.failed(str(failure))
        primary.carry_out()
        await asyncio.sleep(seconds(config.resource_probe_interval))
