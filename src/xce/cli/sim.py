"""`xce sim`, and the replay options of `xce scheduler`. A live scheduler loads this, so `xce.sim` is imported late."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from xce.cli.parsing import Parser
from xce.cli.terminal import print_line, print_table, say
from xce.home import Home
from xce.model.errors import BadInput, XceError

if TYPE_CHECKING:
    from xce.sim.display import Line

_RECORDING = "a recording's folder, one of its .rec files, or an export; - is standard input"
_STDIN = Path("/dev/stdin")
_INTERACTIVE = "step through it at a prompt; `help` there lists the commands"
_VERIFY = "show where the replay decides otherwise than the recording; the status is then 1"
_CONFIG = "decide under these settings, not the recorded ones"


def sim(prog: str, argv: list[str]) -> int:
    from xce.cli import whatif

    parser = Parser(
        prog,
        "Run the scheduler off line: on a workload under other settings, or on its own recording.",
        f"{prog} run\n{prog} replay -i",
    )
    whatif.add_actions(parser, prog)
    replay = parser.add_action(
        "replay",
        "run the scheduler again on what it recorded",
        description="Run the scheduler again on what it recorded, and print each decision.",
        example=f"{prog} replay | grep 'job 12 '\nprintf 'goto 02:10\\nwhy 12\\n' | {prog} replay -i",
    )
    export = parser.add_action(
        "export",
        "print a recording as JSON Lines",
        description="Print a recording as JSON Lines, which `replay` reads too.",
        example=f"{prog} export > tonight.jsonl",
    )
    for action in (replay, export):
        action.add_argument(
            "recording", nargs="?", metavar="RECORDING", help=f"{_RECORDING}; by default this cluster's"
        )
    replay.add_argument("-i", "--interactive", action="store_true", help=_INTERACTIVE)
    replay.add_argument("--verify", action="store_true", help=_VERIFY)
    replay.add_argument("--config", metavar="FILE", help=_CONFIG)
    arguments = parser.parse_args(argv)
    if arguments.action in ("run", "compare"):
        return whatif.answer(arguments)
    path = _own_recording() if arguments.recording is None else _path(arguments.recording)
    if arguments.action == "export":
        return _export(path)
    return _replay(path, arguments, verify=arguments.verify, decisions=not arguments.verify)


def add_replay_options(parser: Parser) -> None:
    group = parser.add_argument_group("replay", "These do as `xce sim replay` does, and start no daemon.")
    group.add_argument("-s", "--recording", metavar="RECORDING", help=_RECORDING)
    group.add_argument("-i", "--interactive", action="store_true", help=_INTERACTIVE)
    group.add_argument("--sim", action="store_true", help="run it through and print each decision; the default")
    group.add_argument("--sim-verify", action="store_true", help=_VERIFY)
    group.add_argument("--config", metavar="FILE", help=_CONFIG)


def replay_if_asked(arguments: Namespace) -> int | None:
    """The exit status of the replay that those options ask for, or None if they ask for none."""
    if arguments.recording is None:
        if arguments.interactive or arguments.sim or arguments.sim_verify or arguments.config is not None:
            raise BadInput(f"That option is for a replay, so name a recording too: -s {Home.find().recording}")
        return None
    if arguments.interactive and arguments.sim:
        raise BadInput("-i steps through a recording and --sim runs it through. Choose one.")
    if arguments.controller:
        raise BadInput("A replay talks to no controller. Leave out --controller.")
    verify = arguments.sim_verify
    return _replay(_path(arguments.recording), arguments, verify=verify, decisions=arguments.sim or not verify)


def _path(recording: str) -> Path:
    return _STDIN if recording == "-" else Path(recording)


def _own_recording() -> Path:
    path = Path(Home.find().recording)
    if not any(path.glob("*.rec")):
        raise XceError(f"There is no recording in {path} that you can read. Name one, or set XCE_HOME.")
    return path


def _replay(path: Path, arguments: Namespace, *, verify: bool, decisions: bool) -> int:
    from xce.sim import batch
    from xce.sim.debugger import Debugger
    from xce.sim.player import Player
    from xce.sim.source import open_recording

    if arguments.interactive and (path == _STDIN or sys.stdin is None):
        raise BadInput("-i needs standard input for its commands. Leave that open, and give the recording as a file.")
    settings = None
    if arguments.config is not None:
        from xce.cli import config

        settings = config.load(arguments.config)
    with open_recording(path) as recording:
        player = Player(recording, settings)
        try:
            if arguments.interactive:
                sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace", newline=None)  # type: ignore[union-attr]
                debugger = Debugger(player, _print, _complain, verify=verify)
                debugger.run()
                if debugger.met_damage:
                    return BadInput.exit_status
                mismatched = debugger.mismatched
            else:
                mismatched = batch.run(player, _print, decisions=decisions, verify=verify).mismatches > 0
        finally:
            sys.stdout.flush()  # so that an error comes after the rounds that led up to it
    return int(verify and mismatched)


def _export(path: Path) -> int:
    from xce.sim.export import export_line
    from xce.sim.segments import Notice
    from xce.sim.source import open_recording

    with open_recording(path) as recording:
        for item in recording.read():
            if isinstance(item, Notice):
                say(item.text)
            else:
                print(export_line(item))
    return 0


def _print(lines: Iterable["Line"]) -> None:
    for line in lines:
        if isinstance(line, str):
            print_line(line)
        else:
            print_table(line[0], line[1:])


def _complain(problem: str) -> None:
    sys.stdout.flush()
    say(problem)
