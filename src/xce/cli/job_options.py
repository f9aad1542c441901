"""A job's options, for `run`, `submit`, `modify` and #XCE lines."""

import argparse
import os
import re
from typing import Any

from xce.cli.job_files import read_items
from xce.cli.parsing import Parser, checked, whole
from xce.cli.terminal import say
from xce.cli.values import parse_named, parse_nonempty, parse_resource, parse_text
from xce.client.folder import parse_folder
from xce.model import limits
from xce.model.errors import BadInput
from xce.model.option_values import check_paths_of_items, parse_factor, parse_gpus, parse_output_path
from xce.model.ranges import Ref, parse_array, parse_jobs
from xce.model.units import format_time, now_ms, parse_duration, parse_size, parse_time

Given = dict[str, Any]

_AS_GIVEN = (
    "name",
    "queue",
    "priority",
    "hold",
    "begin",
    "deadline",
    "time_limit",
    "max_failures",
    "retries",
    "rerun",
    "cwd",
    "output",
    "error",
    "project",
    "hosts",
    "select",
    "exclusive",
    "retry_mem",
    "requeue_on",
)
_REPEATABLE = ("resource", "env", "after", "after_each", "labels", "resource_for")
_NAMES = (*_AS_GIVEN, *_REPEATABLE, "cpus", "total_cpus", "any_resource", "mem", "gpus", "array", "each_line")
_ELSEWHERE = {  # other schedulers' names
    "--job-name": "--name",
    "--partition": "--queue",
    "--account": "--project",
    "--cores": "--cpus",
    "--threads": "--cpus",
    "--nodes": "--hosts",
    "--walltime": "--time",
    "--dependency": "--after",
    "--chdir": "--cwd",
    "--retry": "--retries",
}


def add_job_options(parser: Parser) -> None:
    add = parser.add_argument_group("job options", argument_default=argparse.SUPPRESS).add_argument
    add("--name", type=checked(parse_nonempty), help="by default the name of the command or script")
    add("--queue", type=checked(parse_nonempty), help="one of `xce queues`; by default the one marked so")
    add("--project", type=checked(parse_nonempty), help="for fair share, limits and `xce usage`")
    add(
        "--priority",
        type=whole(-limits.PRIORITY, limits.PRIORITY),
        metavar="N",
        help="higher goes first in its queue (0)",
    )
    add("--hold", action="store_true", help="wait for `xce release`")
    add(
        "--begin",
        type=checked(lambda text: parse_time(text, now_ms())),
        metavar="TIME",
        help="not before +10m, 22:30 or 2030-01-31T22:30",
    )
    add(
        "--deadline",
        type=checked(lambda text: parse_time(text, now_ms())),
        metavar="TIME",
        help="it ends then as a timeout, whether it runs or waits",
    )
    add(
        "--label",
        dest="labels",
        type=checked(parse_named),
        action="append",
        metavar="NAME=TEXT",
        help="a note to select it by; repeatable",
    )
    add("--total-cpus", type=whole(1, limits.TASKS), metavar="N", help="slots in all, on whichever hosts have them")
    add("--cpus", type=whole(1, 1 << 20), metavar="N", help="slots to take (1)")
    add("--mem", type=checked(parse_size), metavar="SIZE", help="memory to reserve, and the job's limit, such as 4G")
    add("--gpus", type=checked(parse_gpus), metavar="[TYPE:]N", help="GPUs to take, such as 2 or a100:2")
    add("--hosts", type=whole(1, limits.HOSTS_PER_JOB), metavar="N", help="--cpus, --mem and --gpus are on each (1)")
    add("--select", type=checked(parse_text), metavar="EXPR", help="which hosts, such as 'mem >= 64G && os == rhel9'")
    add("--exclusive", action=argparse.BooleanOptionalAction, help="take every slot of its hosts")
    add(
        "--resource",
        type=checked(parse_resource),
        action="append",
        metavar="NAME=N",
        help="a host's or a shared resource; repeatable",
    )
    add("--any-resource", type=checked(_alternatives), metavar="NAME=N,...", help="the first of these that is free")
    add(
        "--resource-for",
        type=checked(_duration_of),
        action="append",
        metavar="NAME=DURATION",
        help="reserve it only for this long; repeatable",
    )
    add(
        "--time",
        dest="time_limit",
        type=checked(lambda text: parse_duration(text) or None),
        metavar="DURATION",
        help="run limit, such as 90s or 1h30m; 0 is none",
    )
    add(
        "--array",
        type=checked(parse_array),
        metavar="RANGES",
        help="such as 1-1000:2%%50: a range, a step, a cap on running elements",
    )
    add("--each-line", metavar="FILE", help="one element a line, given to it as XCE_ITEM and for {} in CMD")
    for flag, want, meaning in (
        ("--after", "done", "is DONE"),
        ("--after-any", "any", "has ended"),
        ("--after-fail", "exit", "is EXIT"),
        ("--after-start", "started", "has started"),
    ):
        convert = checked(lambda text, want=want: _dependency(want, text))  # type: ignore[misc]
        add(
            flag,
            dest="after",
            type=convert,
            action="extend",
            metavar="JOB",
            help=f"start once JOB {meaning}; repeatable",
        )
    add(
        "--after-each",
        type=whole(1),
        action="append",
        metavar="JOB",
        help="start each element once JOB's with the same index is DONE; repeatable",
    )
    add("--max-failures", type=whole(1), metavar="N", help="start no more elements once N have failed")
    add("--retries", type=whole(0, 1_000_000), metavar="N", help="run again after a failure, up to N times")
    add(
        "--retry-mem",
        type=checked(parse_factor),
        metavar="FACTOR",
        help="a retry after a memory kill gets this much, such as 2",
    )
    add("--requeue-on", type=checked(_codes), metavar="CODE,...", help="exit codes that run it again and use no retry")
    add("--no-rerun", dest="rerun", action="store_false", help="never start a second time")
    add("--cwd", type=checked(parse_folder), metavar="FOLDER", help="where it runs (here)")
    add("--env", type=checked(_assignment), action="append", metavar="NAME=VALUE", help="set a variable; repeatable")
    add(
        "--output",
        type=checked(parse_output_path),
        metavar="PATH",
        help="%%j is the id and %%a the index (xce-%%j.out or xce-%%j_%%a.out)",
    )
    add("--error", type=checked(parse_output_path), metavar="PATH", help="without it, stderr joins the output")
    parser.hints |= {theirs: f"Did you mean '{ours}'?" for theirs, ours in _ELSEWHERE.items()}


def _dependency(want: str, text: str) -> list[tuple[str, Ref]]:
    return [(want, ref) for ref in parse_jobs(text)]


def _alternatives(text: str) -> list[dict[str, int]]:
    if len(words := text.split(",")) > limits.ALTERNATIVES:
        raise BadInput(f"a job may have {limits.ALTERNATIVES} alternatives.")
    return [dict([parse_resource(word)]) for word in words]


def _duration_of(text: str) -> tuple[str, tuple[int, bool]]:
    name, duration = parse_named(text)
    return name, (parse_duration(duration), False)


def _codes(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not all(re.fullmatch("[0-9]{1,3}", word) and 0 < int(word) < 256 for word in words):
        raise BadInput(f"'{text}' is not a list of exit codes from 1 to 255: write it like 75,99.")
    return sorted(set(map(int, words)))


def _assignment(text: str) -> bytes:
    if text.find("=") < 1:
        raise BadInput(f"'{text}' is not NAME=VALUE.")
    return os.fsencode(text)


def given_options(arguments: argparse.Namespace) -> Given:
    return {name: value for name, value in vars(arguments).items() if name in _NAMES}


def overlay(below: Given, above: Given) -> Given:
    both = {name: below[name] + above[name] for name in _REPEATABLE if name in below and name in above}
    return below | above | both


def to_request(given: Given) -> dict[str, Any]:
    """The `options` of a request."""
    options = {name: given[name] for name in _AS_GIVEN if name in given}
    built_in = {name: given[option] for name, option in (("slots", "cpus"), ("mem", "mem")) if option in given}
    options["resources"] = dict(given.get("resource", ())) | built_in | given.get("gpus", {})
    options["after"] = given.get("after", [])
    options["environment"] = given.get("env", [])
    if each := given.get("after_each"):
        options["depends"] = {
            "is": "all",
            "of": [{"is": "job", "id": job, "want": "done", "each": "index"} for job in each],
        }
    if "total_cpus" in given:
        options["tasks"] = {"count": given["total_cpus"]}
    if "any_resource" in given:
        options["alternatives"] = given["any_resource"]
    options |= {
        key: dict(given[name]) for key, name in (("labels", "labels"), ("durations", "resource_for")) if name in given
    }
    spans, cap = given.get("array", (None, None))
    options |= {name: value for name, value in (("array", spans), ("max_running", cap)) if value is not None}
    if "begin" in given and given["begin"] < now_ms() - 60_000:
        say(f"--begin is in the past ({format_time(given['begin'])}), so it does not keep the job back.")
    if "each_line" in given:
        check_paths_of_items(given, prefix="--")
        if any(b"{}" in assignment for assignment in options["environment"]):
            say("{} in --env is taken as it stands. An element finds its line in XCE_ITEM.")
        options["items"] = b"\0".join(read_items(given["each_line"]))
    return options
