"""Another user of the machine gets nothing from a personal cluster."""

import json
import os
import pwd
import subprocess
import tempfile
from pathlib import Path

import pytest

from xce.worker.keeper.account import Account
from xce.worker.opening import open_as

SYSTEM_PYTHON = "/usr/bin/python3"  # the one that runs the tests may lie where only root can read it

CLIENT = """
import socket, sys
connection = socket.socket(socket.AF_UNIX)
try:
    connection.connect(sys.argv[1])
except PermissionError:
    sys.exit("denied")
request = sys.argv[2].encode()
try:
    connection.sendall(len(request).to_bytes(4, "big") + request)
except BrokenPipeError:
    pass  # refused before it could ask
replies = connection.makefile("rb")
print(replies.read(int.from_bytes(replies.read(4), "big")).decode())
"""


@pytest.fixture
def cluster(cluster):
    """Its home lies in a folder that anyone may enter."""
    if not os.path.exists(SYSTEM_PYTHON):
        pytest.skip(f"needs {SYSTEM_PYTHON}")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        cluster.home = Path(folder, "home")
        cluster.home.mkdir(0o755)
        cluster.env["XCE_HOME"] = str(cluster.home)
        yield cluster
        cluster.close()


def run_as(uid, *command):
    return subprocess.run(command, user=uid, group=uid, extra_groups=[], cwd="/", capture_output=True, text=True)


def test_another_user_gets_nothing_even_when_the_socket_is_opened_up(personal):
    stranger = next(uid for uid in range(54321, 60000) if uid not in {user.pw_uid for user in pwd.getpwall()})
    personal.xce("run", "--env", "SECRET=swordfish", "--", "sh", "-c", "echo $SECRET")
    held = personal.submit("true", "--hold")
    (path,) = personal.home.glob("run/*.sock")
    cancel = json.dumps({"op": "Control", "key": "k", "action": "cancel", "jobs": [[held, None]]})

    readable = run_as(stranger, "find", personal.home, "-mindepth", "1", "-readable")
    assert "Permission denied" in readable.stderr
    assert readable.stdout == ""
    assert run_as(stranger, SYSTEM_PYTHON, "-c", CLIENT, path, cancel).stderr == "denied\n"

    path.parent.chmod(0o755)
    path.chmod(0o777)
    for request in (cancel, '{"op": "Status"}'):
        reply = json.loads(run_as(stranger, SYSTEM_PYTHON, "-c", CLIENT, path, request).stdout)
        assert reply == {"error": "This cluster serves only root.", "status": 1}
    assert personal.job(held)["state"] == "HELD"

    assert "result" in json.loads(run_as(0, SYSTEM_PYTHON, "-c", CLIENT, path, cancel).stdout)
    assert personal.job(held)["reason"] == "cancelled"


def test_no_program_of_the_worker_inherits_an_output_that_it_has_opened_as_its_owner():
    with open(open_as(os.fsencode(os.devnull), Account(65534, 65534, []))) as file:
        assert not os.get_inheritable(file.fileno())
