"""`blaunch`."""

import os
import re
import subprocess

from xce.cli.job_files import read_text
from xce.client.launch import Task, enclosing_job, launch, shell_status
from xce.compat.lsf.commands import shell
from xce.compat.lsf.errors import Rejected
from xce.compat.lsf.values import shell_line
from xce.compat.options import Given, Table, ignored, works
from xce.model import limits

BLAUNCH = Table(
    "[OPTIONS] [HOST] COMMAND [ARG...]",
    "Inside a job, run a command on its hosts, and exit with the highest status. By default, once for each slot.",
    works("-z", "'HOST...'", "once for each of these"),
    works("-u", "FILE", "once for each host in this file"),
    works("-n", "", "the tasks' standard input is /dev/null"),
    works("-no-shell", "", "no shell reads the command"),
    ignored("-use-login-shell", "", "a task has the environment of `blaunch`"),
    leading=True,
)


def blaunch(given: Given) -> int:
    place, words = enclosing_job(), given.operands
    if place is None:
        raise Rejected("blaunch starts tasks inside a job, and is not in one.")
    if use := given.last("-z", "-u"):
        hosts = use.value.split() if use.key == "-z" else read_hosts(use.value)
    elif words[1:] and words[0] in place.slots:
        # As with rsh, which MPI libraries take this for, -n may follow the host.
        hosts, more = words[:1], BLAUNCH.parse(words[1:], given.warn)
        given, words = more.over(given), more.operands
    elif words[1:] and not _may_be_a_command(words[0]):
        raise Rejected(f"blaunch: <{words[0]}> is neither a command nor a host of this job: {' '.join(place.slots)}.")
    else:
        hosts = [host for host, count in place.slots.items() for _ in range(count)]
    if not words or not hosts:
        raise Rejected(f"blaunch: no {'host' if words else 'command'} is specified.")
    if unknown := next((host for host in hosts if host not in place.slots), None):
        raise Rejected(f"blaunch: host <{unknown}> is not allocated to this job, which has: {' '.join(place.slots)}.")
    source = None if "-n" in given else "-"
    tasks = [Task(host, {"LSF_PM_TASKID": str(rank)}, source) for rank, host in enumerate(hosts, 1)]
    argv = words if "-no-shell" in given else [shell(), "-c", shell_line(words)]
    return shell_status(launch(place, argv, tasks, say=given.warn))


def read_hosts(path: str) -> list[str]:
    lines = os.fsdecode(read_text(path, limits.COMMAND_BYTES)).splitlines()
    return [host for line in lines for host in line.partition("#")[0].split()]


def _may_be_a_command(word: str) -> bool:
    """What could be a host's name must be known to the shell, which has commands of its own."""
    if not re.fullmatch(limits.IDENTIFIER, word):
        return True
    return subprocess.run([shell(), "-c", f"command -v {word}"], capture_output=True).returncode == 0
