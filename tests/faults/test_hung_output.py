"""A job's output on a file system that hangs."""

import asyncio
import os
import threading

from tests.harness import PATIENCE
from xce.model.attempt import Attempt
from xce.protocol.daemons import Cursor, OpenOutput
from xce.worker import output


def test_readers_that_hang_leave_the_worker_the_threads_that_a_join_needs(tmp_path, monkeypatch):
    readers = 40  # more than an event loop's own pool ever has
    hanging, recovered = threading.Semaphore(0), threading.Event()

    def hang(path, account):
        hanging.release()
        recovered.wait()
        raise TimeoutError

    async def read_and_look_around():
        order = OpenOutput("token", Attempt(1, 0, 0, 1), (b"/nfs/out",), (Cursor(),), False, "me", os.geteuid())
        streams = [
            asyncio.create_task(output.send_output(None, order, str(tmp_path), "w1", bool)) for _ in range(readers)
        ]
        try:
            async with asyncio.timeout(PATIENCE / 2):
                return [await asyncio.to_thread(hanging.acquire, timeout=PATIENCE / 2) for _ in streams]
        finally:
            for stream in streams:
                stream.cancel()
            recovered.set()

    monkeypatch.setattr(output, "open_as", hang)
    assert all(asyncio.run(read_and_look_around()))
