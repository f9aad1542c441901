import errno
import os
import pty
import re
import termios
from contextlib import closing

from tests.harness import until
from xce.client.connection import Connection
from xce.home import Home
from xce.worker.keeper.sessions import take_terminal

COLOUR = re.compile(r"\033\[[0-9;]*m")
FOREVER = "exec sleep 600"
LISTENER = """
for name in INT TERM USR1 USR2; do trap "echo $1 $name >> heard" $name; done
echo $1 >> ready
while :; do sleep 0.05 & wait; done
"""


def states(cluster, job):
    return [row["state"] for row in cluster.json("jobs", job)]


def fields(row, names):
    return tuple(row[name] for name in names.split())


def text_of(path):
    return path.read_text() if path.exists() else ""


def await_text(path, text):
    until(lambda: text in text_of(path), f"{text!r} in {path.name}")


class Terminal:
    """A command whose stdout and stderr are a pseudo-terminal."""

    def __init__(self, cluster, *arguments, columns=80, **variables):
        self._near, far = pty.openpty()
        termios.tcsetwinsize(far, (24, columns))
        variables = {"TERM": "xterm", "NO_COLOR": "", "COLUMNS": str(columns), "PYTHONUTF8": "1"} | variables
        self.process = cluster.popen(*arguments, stdout=far, stderr=far, env=variables)
        os.close(far)
        self._seen = b""

    @property
    def text(self):
        return self._seen.decode(errors="replace").replace("\r\n", "\n")

    def _read(self):
        try:
            self._seen += os.read(self._near, 65536)
        except OSError as error:
            assert error.errno == errno.EIO  # the command has gone
            return False
        return True

    def expect(self, text):
        while text not in COLOUR.sub("", self.text):
            assert self._read(), self.text

    def finish(self, status=0):
        while self._read():
            pass
        os.close(self._near)
        assert self.process.wait() == status, self.text
        return self.text


class Keyboard(Terminal):
    """A command that has a pseudo-terminal as its controlling terminal, and for all three streams."""

    def __init__(self, cluster, *arguments, **settings):
        self._near, far = pty.openpty()
        self.resize(30, 100)
        self.process = cluster.popen(
            *arguments, stdin=far, stdout=far, stderr=far, start_new_session=True, preexec_fn=take_terminal, **settings
        )
        os.close(far)
        self._seen = b""

    def type(self, text):
        os.write(self._near, text.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._near, (rows, columns))

    @property
    def is_raw(self):
        return not termios.tcgetattr(self._near)[3] & termios.ICANON


def call(cluster, op, **fields):
    """A request that no `xce` option makes, as a dialect would send it."""
    with closing(Connection(Home(str(cluster.home)))) as connection:
        return connection.write(op, **fields)


def submit_request(cluster, script, options=None, **execution):
    environment = [f"{name}={value}".encode() for name, value in cluster.env.items()]
    options = {"name": "test", "cwd": bytes(cluster.work), "environment": environment} | (options or {})
    return call(cluster, "Submit", options=options, script=script.encode(), execution=execution)["results"][0]["job"]
