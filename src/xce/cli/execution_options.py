"""The options of `run`, `submit` and #XCE lines that say how a job is run and stopped. `modify` has none of them."""

import argparse
import os
from typing import Any

from xce.cli.parsing import Parser, checked
from xce.cli.values import parse_nonempty
from xce.model.option_values import parse_path, parse_time_span, parse_warning

_EXECUTION = ("input", "append", "pre", "post")
_HANDLING = ("warning", "cpu_limit")


def add_execution_options(parser: Parser) -> None:
    add = parser.add_argument_group("how it runs", argument_default=argparse.SUPPRESS).add_argument
    add("--input", type=checked(parse_path), metavar="PATH", help="its standard input; with `xce run`, - is yours")
    add("--append", action="store_const", const=(True, True), help="add to its output files, instead of replacing them")
    add("--pre", type=checked(_line), metavar="LINE", help="a shell command that must succeed before it starts")
    add("--post", type=checked(_line), metavar="LINE", help="a shell command to run however it has ended")
    add(
        "--warn",
        dest="warning",
        type=checked(parse_warning),
        metavar="SIGNAL@DURATION[,TO]",
        help="a signal so long before --time, such as USR1@5m; TO is all, command or tasks",
    )
    add("--cpu-time", dest="cpu_limit", type=checked(parse_time_span), metavar="DURATION", help="limit on its CPU time")


def _line(text: str) -> bytes:
    return os.fsencode(text if text else parse_nonempty(text))


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in _EXECUTION + _HANDLING}


def add_to_request(request: dict[str, Any], given: dict[str, Any]) -> None:
    if execution := {name: given[name] for name in _EXECUTION if name in given}:
        request["execution"] = execution
    if handling := {name: given[name] for name in _HANDLING if name in given}:
        request["options"]["handling"] = handling
