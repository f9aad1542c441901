"""`xce sim` and `xce_scheduler -s`, as processes."""

import os
import pty
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest

from tests.harness import until

ROOT = Path(__file__).parents[2]


@pytest.fixture
def folder(live):
    recorded = live({"h1": 2}, shared_resources={"vcs": 1})
    recorded.submit(count=3, shared={"vcs": 1}, name="\x1b]0;x\x07\n[sim] DISPATCH")
    recorded.drain()
    return recorded.folder


class Terminal:
    def __init__(self, cluster, *arguments):
        self._ours, theirs = pty.openpty()
        self.process = cluster.popen(*arguments, stdin=theirs, stdout=theirs, stderr=theirs, env={"TERM": "xterm"})
        os.close(theirs)
        self._screen = ""

    def type(self, keys, expected):
        os.write(self._ours, keys.encode())
        until(lambda: expected in self._read(), f"{expected!r} after {keys!r}", timeout=30)
        seen, _, self._screen = self._screen.partition(expected)
        return seen

    def _read(self):
        while select.select([self._ours], [], [], 0)[0] and self.process.poll() is None:
            self._screen += os.read(self._ours, 1 << 16).decode()
        return self._screen

    def close(self):
        os.write(self._ours, b"\x04")
        status = self.process.wait()
        os.close(self._ours)
        return status


def test_the_prompt_has_history_and_completion_on_a_terminal(cluster, folder):
    terminal = Terminal(cluster, "sim", "replay", folder, "-i")
    terminal.type("", "(start) ")
    terminal.type("st\t2\r", "(round 2) ")
    terminal.type("\x1b[A\r", "(round 4) ")
    assert "IN USE" in terminal.type("inf\tres\t\r", "(round 4) ")
    assert "Did you mean 'back'?" in terminal.type("bakc\r", "(round 4) ")
    assert terminal.close() == 0


def test_ctrl_c_stops_a_continue_between_rounds_and_the_prompt_goes_on(cluster, live):
    recorded = live({"h1": 1})
    recorded.submit(array=((1, 3000, 1),))
    recorded.drain()
    terminal = Terminal(cluster, "sim", "replay", recorded.folder, "-i")
    terminal.type("", "(start) ")
    os.write(terminal._ours, b"continue\r")
    until(lambda: b"DISPATCH" in os.read(terminal._ours, 1024))  # it now blocks on the terminal, far from the end
    terminal.process.send_signal(signal.SIGINT)
    terminal.type("", "(round ")
    stopped = int(terminal.type("", ") "))
    terminal.type("step\r", f"Round {stopped + 1} at")
    terminal.type("", f"(round {stopped + 1}) ")
    assert terminal.close() == 0


def test_a_job_name_stays_text(cluster, folder):
    shown = cluster.xce("sim", "replay", folder, "-i", input="step\ninfo jobs\nwhy 2\n").stdout
    assert all(line.isprintable() for line in shown.split("\n"))
    assert r"\x1b]0;x\x07\n" in shown
    assert len(re.findall(r"^\[sim\] DISPATCH", shown, re.MULTILINE)) == 1


def test_the_status_is_1_only_for_a_mismatch_under_verify(cluster, folder):
    (cluster.work / "more.yaml").write_text("shared_resources: {vcs: 2}\n")
    cluster.xce("sim", "replay", folder, "--verify")
    assert "[differs: withdrawn" in cluster.xce("sim", "replay", folder, "--config", "more.yaml").stdout
    cluster.xce("sim", "replay", folder, "--config", "more.yaml", "--verify", status=1)
    cluster.xce("sim", "replay", folder, "--config", "more.yaml", "--verify", "-i", input="continue\n", status=1)
    cluster.xce("-s", folder, "--config", "more.yaml", "--sim-verify", program="xce_scheduler", status=1)


def test_an_export_can_come_through_a_pipe(cluster, folder):
    exported = cluster.xce("sim", "export", folder).stdout
    through_pipe = cluster.xce("sim", "replay", "-", input=exported).stdout
    assert through_pipe == cluster.xce("sim", "replay", folder).stdout


def test_the_rounds_before_damage_are_shown_and_then_its_place(cluster, folder):
    (segment,) = folder.iterdir()
    data = bytearray(segment.read_bytes())
    data[-200] ^= 1
    segment.write_bytes(data)
    for action, before in (("replay", "DISPATCH"), ("export", "Dispatch")):
        result = cluster.xce("sim", action, folder, status=2)
        assert before in result.stdout
        assert re.fullmatch(f"xce: {segment} is damaged at byte [0-9]+: .*\n", result.stderr)
    cluster.xce("sim", "replay", folder, "--verify", "-i", input="continue\n", status=2)
    cluster.xce("sim", "replay", folder, "--verify", "-i", input="step\nstpe\n")


def test_a_pipe_that_is_no_recording_is_refused_before_it_ends(cluster):
    with cluster.popen("sim", "replay", "-", stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        print("y\n" * 100, file=process.stdin, flush=True)
        assert process.wait(timeout=30) == 2
        assert "is not a recording" in process.stderr.read()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("sim", "replay"), 1, "There is no recording in"),
        (("sim", "replay", "nowhere"), 2, "Cannot read the recording nowhere: No such file"),
        (("sim", "replay", "/bin/sh"), 2, "/bin/sh is not a recording"),
        (("sim", "replay", ".", "--config", "nowhere"), 2, "Cannot read nowhere"),
        (("sim", "replay", ".", "--config", ""), 2, "Cannot read"),
        (("sim", "replay", "-", "-i"), 2, "give the recording as a file"),
        (("scheduler", "--sim-verify"), 2, "name a recording too"),
        (("scheduler", "-s", ".", "-i", "--sim"), 2, "Choose one"),
    ],
)
def test_bad_usage_gets_a_message(cluster, arguments, status, message):
    assert message in cluster.xce(*arguments, status=status).stderr


@pytest.mark.parametrize("command", ["xce sim", "xce sim replay", "xce sim export", "xce_scheduler"])
def test_help_has_an_example(cluster, command):
    program, *words = command.split()
    assert command in cluster.xce(*words, "--help", program=program).stdout.partition("example:")[2]


def test_the_investigation_in_the_manual_is_what_the_commands_print(cluster):
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/replay.md").read_text(), re.DOTALL)
    sessions = [each.splitlines() for block in blocks for each in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]]
    assert len(sessions) >= 3
    for name in (ROOT / "tests/replay/investigation").iterdir():
        (cluster.work / name.name).symlink_to(name)
    for command, *expected in sessions:
        typed = [match[1] for line in expected if (match := re.match(r"\((?:start|round [0-9]+)\) (.*)", line))]
        settings = {"cwd": cluster.work, "env": cluster.env | {"TZ": "UTC"}, "text": True, "capture_output": True}
        result = subprocess.run(["sh", "-c", command], input="\n".join(typed), check=False, **settings)
        assert (result.stdout.splitlines(), result.stderr) == (expected, "")
