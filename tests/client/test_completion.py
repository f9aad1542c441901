"""Tab, pressed in real shells on a terminal."""

import os
import pty
import re
import select
import shutil

import pytest

from tests.harness import PATIENCE, Cluster
from xce.cli import main

pytestmark = pytest.mark.slow

# Ctrl-T shows the line as it stands, and clears it.
SETUP = {
    "bash": """
eval "$(xce completion bash)"
bind 'set show-all-if-ambiguous on'; bind 'set page-completions off'; bind 'set completion-query-items 0'
bind -x '"\\C-t": echo "<<$READLINE_LINE>>"; READLINE_LINE='
""",
    "zsh": """
autoload -U compinit; compinit -u -D
eval "$(xce completion zsh)"
show() { print -r -- "<<$BUFFER>>"; BUFFER= }; zle -N show; bindkey -e; bindkey '^T' show
LISTMAX=1000
""",
}


class Shell:
    def __init__(self, cluster, name):
        (cluster.work / ".zshrc").write_text(f"{SETUP[name]}\nPS1='ready> '\n")
        self._terminal, theirs = pty.openpty()
        words = ["--rcfile", ".zshrc", "-i"] if name == "bash" else ["--no-globalrcs", "-i"]
        env = {"ZDOTDIR": str(cluster.work), "HOME": str(cluster.work), "TERM": "xterm", "LINES": "200"}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        cluster.popen("--ctty", name, *words, program=shutil.which("setsid"), env=env, **streams)
        os.close(theirs)
        self._read_until("ready> ")

    def _read_until(self, pattern):
        seen = ""
        while not re.search(pattern, seen):
            assert select.select([self._terminal], [], [], PATIENCE)[0], seen
            seen += os.read(self._terminal, 1 << 16).decode(errors="replace")
        return seen

    def press_tab_after(self, text):
        """All that the terminal then shows, less its control sequences."""
        os.write(self._terminal, f"{text}\t\x14".encode())
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", " ", self._read_until(r"(?s)<<.*>>.*\n"))

    def completed(self, text):
        return re.search("<<(.*)>>", self.press_tab_after(text))[1].strip()

    def close(self):
        os.close(self._terminal)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    made = Cluster(tmp_path_factory.mktemp("completion"))
    try:
        made.xce("up", "--slots", 1)
        made.configure("queues: {overnight: {default: true}}")
        made.submit("true", "--hold", "--array", "1-5")
        (made.work / "results").mkdir()
        (made.work / "report.sh").touch()
        yield made
    finally:
        made.close()


@pytest.fixture(scope="module", params=SETUP)
def shell(request, site):
    if not shutil.which(request.param):
        pytest.skip(f"this needs {request.param}; on Debian and Ubuntu, `apt-get install {request.param}`")
    made = Shell(site, request.param)
    yield made
    made.close()


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("xce subm", "xce submit"),
        ("xce submit --max-f", "xce submit --max-failures"),
        ("xce submit --gpus 1 --no-rer", "xce submit --gpus 1 --no-rerun"),
        ("xce submit --queue ov", "xce submit --queue overnight"),
        ("xce submit --cwd re", "xce submit --cwd results"),
        ("xce submit --cpus 2 rep", "xce submit --cpus 2 report.sh"),
        ("xce jobs --state HE", "xce jobs --state HELD"),
        ("xce logs ", "xce logs 1"),
        ("xce cancel 7 ", "xce cancel 7 1"),
        ("xce queue pause ", "xce queue pause overnight"),
        ("xce host inv", "xce host invite"),
        ("xce host invite node --role sch", "xce host invite node --role scheduler"),
        ("xce config apply xce.y", "xce config apply xce.yaml"),
        ("xce controller --listen a --jo", "xce controller --listen a --join"),
    ],
)
def test_tab_completes(shell, typed, completed):
    assert shell.completed(typed).removesuffix("/") == completed


def test_tab_completes_a_host(site, shell):
    assert shell.completed("xce host close ") == f"xce host close {site.json('hosts')[0]['name']}"


def test_every_command_is_offered_and_completes_its_options(shell):
    names = main.JOBS | main.CLUSTER | main.DAEMONS
    assert set(re.findall(r"\w+", shell.press_tab_after("xce "))) >= names.keys()
    for name in names:
        assert shell.completed(f"xce {name} --hel") == f"xce {name} --help"
