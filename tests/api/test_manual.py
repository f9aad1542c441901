"""The shell examples of docs/api.md, run in order. A comment is what the command before it prints."""

import re
import shutil
from pathlib import Path

import pytest

from tests.harness import PATIENCE

MANUAL = Path(__file__).parents[2] / "docs/api.md"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_examples_print_what_the_manual_says(personal):
    text = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", MANUAL.read_text()))
    steps = re.findall(r"(?m)((?:^(?!#).*\n)+)((?:^#.*\n)+)", text)
    script = "set -e\n" + "".join(f"{commands}printf '\\0'\n" for commands, _ in steps)
    env = {"HOME": str(personal.work), "no_proxy": "*"}
    shell = personal.popen("-c", script, program=shutil.which("bash"), env=env)
    stdout, stderr = shell.communicate(timeout=PATIENCE)
    assert (shell.returncode, len(steps)) == (0, 11), stdout + stderr
    for (commands, comments), printed in zip(steps, stdout.split("\0"), strict=False):
        pattern = ".*".join(map(re.escape, re.sub("(?m)^# ", "", comments).strip().split("...")))
        assert re.fullmatch(pattern, printed.strip(), re.DOTALL), (commands, printed)
