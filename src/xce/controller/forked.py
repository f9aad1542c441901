"""Encoding a snapshot in a forked child, which sees the state as it was while the event loop goes on."""

import asyncio
import os
import signal
import traceback
import warnings

from xce.net import inherited
from xce.state import snapshot
from xce.state.cluster import State
from xce.store.log import Unavailable


async def take_snapshot(state: State, *, for_mirror: bool) -> tuple[int, bytes]:
    """Returns its log position too."""
    position = state.position
    try:
        pipe, child = _fork_encoder(state, for_mirror=for_mirror)
        data, status = await asyncio.shield(asyncio.to_thread(_collect, pipe, child))
    except OSError as error:
        raise Unavailable(f"A snapshot cannot be taken: {error.strerror}.") from error
    if status:
        raise Unavailable(f"The process that encodes a snapshot ended with status {os.waitstatus_to_exitcode(status)}.")
    return position, data


def _fork_encoder(state: State, *, for_mirror: bool) -> tuple[int, int]:
    """Returns the pipe to read, and the child's pid."""
    reading, output = os.pipe()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about threads, whose locks the child never takes
            child = os.fork()
    except OSError:
        os.close(reading)
        os.close(output)
        raise
    if child:
        os.close(output)
        return reading, child
    try:
        # The child must not keep the primary's lock or its connections alive.
        signal.set_wakeup_fd(-1)
        os.dup2(output, 1)
        inherited.close_all_but()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # a controller that was killed needs no snapshot
        with open(1, "wb") as pipe:
            pipe.write(snapshot.encode(state, for_mirror=for_mirror))
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def _collect(descriptor: int, child: int) -> tuple[bytes, int]:
    with open(descriptor, "rb") as pipe:
        return pipe.read(), os.waitpid(child, 0)[1]
