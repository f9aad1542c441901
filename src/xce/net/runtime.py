"""What every asyncio daemon needs: logging, an event loop, and a clean end on a signal."""

import asyncio
import ctypes
import gc
import logging
import os
import resource
import signal
from collections.abc import Coroutine
from typing import Any

import uvloop

from xce.net import inherited, logs

log = logging.getLogger(__name__)

TRIM_EVERY = 5


def run_daemon(role: str, main: Coroutine[Any, Any, None]) -> None:
    logs.configure(role)
    os.umask(0o077)
    inherited.restore_signals()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)  # each waiting command is a connection
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    gc.freeze()  # modules never become garbage, so no collection needs to walk them
    gc.set_threshold(20_000)  # more than a page of a snapshot or a batch of jobs makes, which is freed by then
    uvloop.run(_until_signalled(main))


async def _until_signalled(main: Coroutine[Any, Any, None]) -> None:
    asyncio.get_running_loop().set_exception_handler(_report_unawaited)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await race(main, stop.wait(), _return_freed_memory())
    log.info("stopped")


def _report_unawaited(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop abandons the future of a TLS handshake if we give the connection up just as it opens. That is no fault."""
    if type(context.get("future")) is asyncio.Future and isinstance(error := context["exception"], ConnectionError):
        log.info("a connection ended as we gave it up: %r", error)
    else:
        loop.default_exception_handler(context)


async def _return_freed_memory() -> None:
    """glibc keeps what a large snapshot has freed, until it is asked. Other C libraries have no such call."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while True:
        await asyncio.sleep(TRIM_EVERY)
        if trim:
            await asyncio.to_thread(trim, 0)


async def race(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Runs them until one ends, and raises what that one raised."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        results = await asyncio.gather(*tasks, return_exceptions=True)
    for result in results:
        if isinstance(result, Exception):
            raise result
