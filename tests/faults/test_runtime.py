"""What a daemon's event loop logs about errors that nobody waits for."""

import subprocess
import sys

from tests.harness import PATIENCE

DAEMON = """
import asyncio, gc, socket, ssl
from xce.net.dial import connect
from xce.net.runtime import run_daemon

async def main():
    {}
    gc.collect()

async def give_up_as_the_peer_hangs_up(turns):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{{listener.getsockname()[1]}}"
        call = asyncio.create_task(connect(address, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), bytes))
        await asyncio.sleep(0)
        with listener.accept()[0] as peer:
            peer.shutdown(socket.SHUT_WR)
            for _ in range(turns):
                await asyncio.sleep(0)
            call.cancel()
            await asyncio.gather(call, return_exceptions=True)

async def fail():
    raise ConnectionResetError("a fault of ours")

run_daemon("worker", main())
"""


def log_of(statement):
    command = [sys.executable, "-c", DAEMON.format(statement)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=PATIENCE).stderr


def test_a_connection_that_is_given_up_at_any_step_of_its_opening_logs_no_error():
    log = log_of("for turns in range(8): await give_up_as_the_peer_hangs_up(turns)")
    assert "stopped" in log
    assert "ERROR" not in log


def test_a_task_that_fails_unseen_logs_its_traceback():
    log = log_of("await asyncio.wait([asyncio.create_task(fail())]); await asyncio.sleep(0)")
    assert "Traceback" in log
    assert "a fault of ours" in log
