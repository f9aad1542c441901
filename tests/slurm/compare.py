"""Runs the same scripts on a private real Slurm and on XCE, and compares what they print and the files they leave.

    .venv/bin/python -m tests.slurm.compare [--show] [SCRIPT...]

It needs root and Debian's packages of Slurm. The scripts are in comparisons/. One that is known to differ lists the
lines that only one side prints, after `#slurm:` and `#xce:`, and after `#manual:` the words with which docs/slurm.md
tells of it. The status is 1 for any other difference, and for a listed one that has gone.
"""

import argparse
import difflib
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from tests.harness import Cluster
from tests.slurm import real_slurm
from tests.slurm.conftest import start_site
from xce.client.connection import Connection
from xce.home import Home

SCRIPTS = Path(__file__).with_name("comparisons")
MANUAL = Path(__file__).parents[2] / "docs/slurm.md"
FIRST_JOB = 701  # on both sides, so that ids can be told from other numbers
SLURM_SETTINGS = f"FirstJobId={FIRST_JOB}\nLicenses=vcs:10\nPartitionName=short Nodes=n2 MaxTime=60"
XCE_SETTINGS = """
shared_resources: {vcs: 10}
queues:
  normal: {default: true}
  short: {maximums: {time: 1h}, hosts: [n2]}
"""


def run_all(scripts, folder, prefix, env):
    """What each printed, and then the names of the files that it left."""
    results = []
    for script in scripts:
        (work := folder / script.stem).mkdir(parents=True)
        command = [*prefix, "bash", "-c", '. "$0"; . "$1"', SCRIPTS / "functions.bash", script]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        printed = subprocess.run(command, cwd=work, env=env, text=True, timeout=300, **streams).stdout
        files = sorted(path.name for path in work.iterdir())
        lines = normalised(printed + "".join(f"file {name}\n" for name in files), work).splitlines()
        results.append(lines[: len(lines) - len(files)] + sorted(lines[len(lines) - len(files) :]))
    return results


def normalised(text, work):
    """Folders, times and ids become stand-ins. Ids are numbered as they appear, and keep their width."""
    ids = {}
    text = re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", "YYYY-MM-DDThh:mm:ss", text.replace(str(work), "FOLDER"))
    text = re.sub(r"(?<![\d:])(\d|00:0[0-4]):\d\d(?![\d:])", lambda span: re.sub(r"\d", "t", span[0]), text)
    return re.sub(
        r"(?<![1-9])([1-9]\d{12,}|[789]\d\d)(?!\d)", lambda id: ids.setdefault(id[0], f"J{len(ids) + 1:02}"), text
    )


def on_slurm(scripts, folder):
    nodes = {"n1": 4, "n2": 4}
    with real_slurm.RealSlurm(folder / "cluster", nodes, accounting=True, settings=SLURM_SETTINGS) as slurm:
        return run_all(scripts, folder, slurm.prefix, {"PATH": real_slurm.SYSTEM_PATH, "HOME": str(folder)})


def on_xce(scripts, folder):
    folder.mkdir()
    with closing(Cluster(folder)) as cluster:
        start_site(cluster, XCE_SETTINGS)
        with closing(Connection(Home(str(cluster.home)))) as connection:
            for _ in range(1, FIRST_JOB):
                connection.write("Submit", options={"name": "filler", "cwd": b"/", "hold": True}, argv=[b"true"])
        cluster.xce("cancel", "--name", "filler")
        env = {name: value for name, value in cluster.env.items() if name == "PATH" or name.startswith("XCE_")}
        return run_all(scripts, folder, [], env | {"HOME": str(folder)})


def problems(script, theirs, ours):
    text, manual = script.read_text(), " ".join(MANUAL.read_text().split())
    listed = [(sign, line) for sign, side in (("-", "slurm"), ("+", "xce")) for line in marked(text, side)]
    differences = [line for line in difflib.ndiff(theirs, ours, charjunk=None) if line[0] in "-+"]
    found = Counter((line[0], line[2:].strip()) for line in differences)
    side = {"-": "Slurm", "+": "XCE"}
    yield from (f"only {side[sign]}: {line}" for sign, line in (found - Counter(listed)).elements())
    yield from (f"listed, but not seen from {side[sign]}: {line}" for sign, line in Counter(listed) - found)
    yield from (f"not in the manual: {words}" for words in marked(text, "manual") if words not in manual)
    if listed and not marked(text, "manual"):
        yield "it lists differences, but no words of the manual"


def marked(text, mark):
    return [line.strip() for line in re.findall(rf"(?m)^#{mark}:(.*)", text)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="SCRIPT", help="by default all")
    parser.add_argument("--show", action="store_true", help="print both sides' lines, with - for Slurm and + for XCE")
    arguments = parser.parse_args()
    if reason := real_slurm.missing():
        sys.exit(f"This {reason}.")
    scripts = [SCRIPTS / f"{Path(name).stem}.sh" for name in arguments.names] or sorted(SCRIPTS.glob("*.sh"))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        sides = [pool.submit(side, scripts, Path(folder, side.__name__)) for side in (on_slurm, on_xce)]
        results = [side.result() for side in sides]
    failed = False
    for script, theirs, ours in zip(scripts, *results, strict=True):
        wrong, same = list(problems(script, theirs, ours)), (Counter(theirs) & Counter(ours)).total()
        failed |= bool(wrong)
        print(f"{'DIFFERS' if wrong else 'ok':<8}{script.stem}: {same} of Slurm's {len(theirs)} lines are the same")
        shown = (line for line in difflib.ndiff(theirs, ours) if line[0] != "?") if arguments.show else ()
        for line in (*shown, *wrong):
            print(f"        {line}")
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
