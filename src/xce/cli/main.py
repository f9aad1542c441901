"""The entry points. A command's module is imported only when it is called, so that the common ones start fast."""

import gc
import os
import sys
from collections.abc import Callable

from xce import __version__
from xce.cli.loading import load
from xce.cli.terminal import say
from xce.model.errors import BadInput, XceError

Commands = dict[str, tuple[str, str]]  # the module that has a function of that name, and a summary

JOBS: Commands = {
    "run": ("submit", "run one job, stream its output and exit with its status"),
    "submit": ("submit", "queue a job and print its id"),
    "wait": ("watch", "wait until jobs have ended"),
    "jobs": ("listing", "list jobs"),
    "logs": ("watch", "show a job's output"),
    "why": ("why", "say what a job waits for, and when it should start"),
    "story": ("listing", "show every event of a job's life"),
    "cancel": ("control", "end jobs"),
    "hold": ("control", "keep pending jobs from starting"),
    "release": ("control", "let held jobs start"),
    "suspend": ("control", "pause running jobs"),
    "resume": ("control", "let suspended jobs go on"),
    "requeue": ("control", "run jobs again"),
    "signal": ("control", "send a signal to running jobs"),
    "launch": ("launch", "inside a job, start tasks on its hosts"),
    "modify": ("control", "change a job's options"),
    "completion": ("completion", "print the script with which bash or zsh completes these commands"),
    "compat": ("compat", "put the commands of LSF and Slurm on PATH"),
}
CLUSTER: Commands = {
    "up": ("cluster", "start a personal cluster in the background"),
    "down": ("cluster", "stop it"),
    "status": ("cluster", "show the primary and the daemons"),
    "dashboard": ("dashboard", "print a link that signs you in to the dashboard"),
    "doctor": ("doctor", "check the cluster's health, and say how to mend it"),
    "hosts": ("listing", "list hosts"),
    "queues": ("listing", "list queues"),
    "resources": ("listing", "list shared resources, such as licences"),
    "usage": ("usage", "report use, waits and efficiency"),
    "host": ("operate", "control a host, or invite a new one"),
    "queue": ("operate", "close, open, pause or resume a queue"),
    "config": ("config", "check, build, apply or show the configuration"),
    "token": ("tokens", "create, list or revoke tokens for the HTTP API"),
    "init": ("cluster", "make a cluster whose daemons you start yourself"),
    "backup": ("backup", "save a running cluster in one file"),
    "restore": ("restore", "carry on from a backup"),
    "sim": ("sim", "ask what if, or replay what the scheduler recorded"),
}
DAEMONS: Commands = {
    "controller": ("daemons", "run a controller"),
    "scheduler": ("daemons", "run a scheduler"),
    "worker": ("daemons", "run a worker"),
    "api": ("daemons", "run a server for the HTTP API and the dashboard"),
}
# What other tools have taught people to type.
_ALSO_TRIED = {
    "`xce cancel` ends jobs.": ("kill", "delete", "rm"),
    "`xce cancel` ends jobs, and `xce down` stops the cluster.": ("stop", "shutdown"),
    "`xce up` starts the cluster, and `xce submit` queues a job.": ("start",),
    "`xce jobs` lists jobs, and with --all ended ones too.": ("list", "ls", "ps", "history"),
    "`xce jobs JOB`, `xce why JOB` and `xce story JOB` tell of a job.": ("show", "info", "describe"),
    "`xce requeue` runs jobs again.": ("rerun", "retry", "resubmit"),
    "`xce logs` shows a job's output.": ("tail", "output"),
    "`xce hosts` lists hosts.": ("nodes", "workers"),
    "`xce --version` prints the version.": ("version", "-V", "-v"),
    "`xce compat --help` says how to put it on PATH.": ("bsub", "bjobs", "sbatch", "srun", "squeue"),
}


def main() -> None:
    groups = {"Jobs": JOBS, "Cluster": CLUSTER, "Daemons": DAEMONS}
    _exit_with("xce", groups, sys.argv[1:], "xce run -- echo hello")


def xceadmin() -> None:
    _exit_with("xceadmin", {"Cluster": CLUSTER}, sys.argv[1:], "xceadmin config build xce.yaml -o xce.bin")


def xcecd() -> None:
    _run_daemon("worker")


def xce_scheduler() -> None:
    _run_daemon("scheduler")


def _run_daemon(name: str) -> None:
    argv = sys.argv[1:]
    _exit_with("xce", {"": DAEMONS}, argv if argv == ["--version"] else [name, *argv])


def _exit_with(program: str, groups: dict[str, Commands], argv: list[str], example: str = "") -> None:
    exit_with(lambda: _dispatch(program, groups, argv, example), _report)


def _report(error: XceError) -> int:
    say(str(error))
    return error.exit_status


def exit_with(command: Callable[[], int], report: Callable[[XceError], int]) -> None:
    """`report` tells the user of an error, and gives the exit status for it."""
    # Python gives None for one that is closed.
    sys.stdout, sys.stderr = (stream or open(os.devnull, "w") for stream in (sys.stdout, sys.stderr))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = command()
        sys.stdout.flush()
    except XceError as error:
        status = report(error)
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # the reader has seen enough, as with `| head`
        status = 0
    except OSError as error:
        text = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
        status = report(XceError(text))
    gc.freeze()  # or Python's exit walks every object several times, which takes a tenth of a short command
    sys.exit(status)


def _dispatch(program: str, groups: dict[str, Commands], argv: list[str], example: str) -> int:
    commands = {name: command for group in groups.values() for name, command in group.items()}
    if argv[:1] == ["help"] and argv[1:]:
        argv = [*argv[1:], "--help"]
    if not argv or argv[0] in ("-h", "--help", "help"):
        print(_overview(program, groups, example), file=sys.stdout if argv else sys.stderr)
        return 0 if argv else BadInput.exit_status
    name, *arguments = argv
    if name == "--version":
        print(f"xce {__version__}")
        return 0
    if name not in commands:
        raise BadInput(f"There is no command '{name}'. {_way_out(program, name, commands)}")
    return getattr(load(f"xce.cli.{commands[name][0]}"), name)(f"{program} {name}", arguments) or 0


def _way_out(program: str, name: str, commands: Commands) -> str:
    from xce.cli.guessing import guess  # only errors pay for the import

    if name in JOBS | DAEMONS:  # at `xceadmin`
        return f"Use `xce {name}`."
    hint = next((hint for hint, names in _ALSO_TRIED.items() if name in names), "")
    return hint or guess(name, commands) or f"`{program} --help` lists them."


def _overview(program: str, groups: dict[str, Commands], example: str) -> str:
    lines = [f"usage: {program} COMMAND [OPTIONS]"]
    for title, commands in groups.items():
        lines += ["", f"{title}:", *(f"  {name:<11} {summary}" for name, (_, summary) in commands.items())]
    return "\n".join([*lines, "", f"Each command has --help.\n\nexample:\n  {example}"])
