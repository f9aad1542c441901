"""Reading a command's options, with Slurm's words for one that is wrong."""

import os
from collections.abc import Callable, Mapping
from typing import TypeVar

from xce.cli.values import parse_whole
from xce.compat.options import Given, Table, ignored, is_required, works
from xce.compat.slurm.dialect import CLUSTER, Rejected
from xce.compat.slurm.values import words
from xce.model.errors import BadInput

T = TypeVar("T")

MOST_TASKS = 1 << 20
CLUSTERS = works("-M --clusters", "NAME", f"there is one cluster, named `{CLUSTER}`")
VERBOSE = ignored("-v --verbose", "", "there is no more to say")


def value(given: Given, key: str, parse: Callable[[str], T], words: str = "", status: int = 255) -> T | None:
    try:
        return given.get(key, parse)
    except BadInput as error:
        raise Rejected(words or f"Invalid {key} specification", error, status) from None


def number(given: Given, key: str, least: int = 1, most: int = MOST_TASKS) -> int | None:
    wrong = f'Invalid numeric value "{given.text(key)}" for {key}.'
    return value(given, key, lambda text: parse_whole(text, least, most), wrong, 1)


def listed(given: Given, key: str) -> list[str]:
    """The words between the commas, in every use of the option."""
    return [word for use in given.every(key, words) for word in use]


def names_cluster(given: Given) -> bool:
    for name in listed(given, "--clusters"):
        if name not in (CLUSTER, "all", "-1"):
            raise Rejected(f"No cluster '{name}' known by database.", f"The only cluster is named {CLUSTER}.")
    return "--clusters" in given


def from_variables(table: Table, given: Given, variables: Mapping[str, str]) -> Given:
    """The options that `variables` stand for, but for those that the command line has."""
    found = Given([], [], given.warn)
    for variable, key in variables.items():
        if (text := os.environ.get(variable)) is None or key in given or key not in table.named:
            continue
        takes = table.named[key].value
        if is_required(takes):
            word = f"{key}={text}" if text else None
        else:  # an empty one turns a flag on
            word = None if text.lower() in ("0", "no") else key
        if word:
            found.uses += table.parse([word], given.warn, f"{variable}: ").uses
    return found
