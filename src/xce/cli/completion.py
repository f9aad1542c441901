"""`xce completion`. The scripts are made from the commands' own parsers, so they cannot fall behind."""

import argparse
import io
from contextlib import redirect_stdout
from importlib import import_module

import shtab

from xce import __version__
from xce.cli import main
from xce.cli.parsing import HelpShown, Parser
from xce.client.jobs import ACTIVE, ENDED

_FILES = {"FILE", "PATH", "OUT", "RECORDING", "WORKLOAD", "CMD"}
# The first column of a listing, less any elements of an array. A cluster that is down must not hang the shell.
_FIRST_COLUMN = r"""
_xce_first_column() {
  XCE_CONNECT_TIMEOUT=0 command xce "$1" 2> /dev/null | awk 'NR > 1 { sub(/\[.*/, "", $1); if ($1 ~ /^[[:alnum:]_.-]+$/) print $1 }'
}"""  # noqa: E501


def completion(prog: str, argv: list[str]) -> None:
    parser = Parser(
        prog,
        "Print the script with which a shell completes commands, options, job ids, queues and hosts.",
        'eval "$(xce completion bash)"   # in ~/.bashrc\neval "$(xce completion zsh)"    # in ~/.zshrc, after compinit',
    )
    parser.add_argument("shell", choices=("bash", "zsh"))
    shell = parser.parse_args(argv).shell
    script = shtab.complete(_all_commands(), shell, preamble=_FIRST_COLUMN)
    print(script.replace('"(*)::', '"*:'))  # or zsh would complete only the first of several jobs


def _all_commands() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser("xce")
    root.add_argument("--version", action="version", version=__version__)
    commands = root.add_subparsers()
    for name, (module, summary) in (main.JOBS | main.CLUSTER | main.DAEMONS).items():
        parser = _parser_of(module, name)
        _say_how_to_complete(parser, name)
        commands.add_parser(name, help=summary, parents=[parser], add_help=False)
    return root


def _parser_of(module: str, name: str) -> Parser:
    try:
        with redirect_stdout(io.StringIO()):
            getattr(import_module(f"xce.cli.{module}"), name)(f"xce {name}", ["--help"])
    except HelpShown as shown:
        return shown.parser
    raise RuntimeError(f"`xce {name} --help` did not end with its help")


def _say_how_to_complete(parser: argparse.ArgumentParser, command: str) -> None:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subcommand in action.choices.values():
                _say_how_to_complete(subcommand, command)
            continue
        if action.nargs == argparse.REMAINDER:
            action.help, action.metavar = "a script or a command", "CMD"
        if source := _source(action, command):
            action.complete = source  # type: ignore[attr-defined]
        if action.dest == "state":
            action.choices = ACTIVE + ENDED
        if isinstance(action.metavar, str) and action.option_strings:
            action.metavar = action.metavar.replace(":", r"\:")  # a colon parts the fields of zsh's specification


def _source(action: argparse.Action, command: str) -> object:
    kind = str(action.metavar).partition(".")[0]
    if kind in _FILES:
        return shtab.FILE
    if kind == "FOLDER":
        return shtab.DIRECTORY
    if kind == "JOB":
        return _listed("jobs")
    if action.dest == "queue":
        return _listed("queues")
    if command in ("host", "queue") and action.dest == "name":
        return _listed(f"{command}s")
    return None


def _listed(listing: str) -> object:
    name, words = f"_xce_{listing}", f"$(_xce_first_column {listing})"
    functions = {"bash": f'{name}() {{ compgen -W "{words}" -- "$1"; }}', "zsh": f"{name}() {{ compadd -- {words} }}"}
    return {"bash": name, "zsh": name, "preamble": functions}
