"""Lists of hosts, such as `node[01-04,7],gpu1`."""

import re
from collections.abc import Iterable
from itertools import groupby, islice

from xce.cli.job_files import read_text
from xce.model import limits
from xce.model.errors import BadInput


def expand(text: str) -> list[str]:
    from xce.model import host_names  # a job that names no host does not pay for the import

    names: list[str] = []
    for pattern in re.findall(r"(?:\[[^\[\]]*\]|[^\s,])+", text):
        if {"*", "?"} & set(pattern):
            raise BadInput(f"'{pattern}' is not a list of hosts: write it like node7 or node[01-16,20].")
        names += islice(host_names.expand(pattern), host_names.MOST_NAMES + 1)
        if len(names) > host_names.MOST_NAMES:
            raise BadInput(f"the list names more than {host_names.MOST_NAMES:,} hosts.")
    if max(map(len, names), default=0) > limits.NAME_LENGTH:
        raise BadInput(f"a host's name is longer than the limit of {limits.NAME_LENGTH} characters.")
    return names


def read(text: str) -> list[str]:
    """With a slash it is the path of a file that holds the list. Each host is given once."""
    return from_file(text) if "/" in text else list(dict.fromkeys(expand(text)))


def read_some(text: str) -> list[str]:
    """For hosts that choose what a command acts on, where an empty file must not stand for all."""
    if not (names := read(text)):
        raise BadInput(f"'{text}' names no host.")
    return names


def from_file(path: str) -> list[str]:
    content = read_text(path, limits.COMMAND_BYTES).decode(errors="replace")
    return list(dict.fromkeys(expand(re.sub(r"#[^\r\n]*", "", content))))


def compress(names: Iterable[str]) -> str:
    """The order is kept, since other lists are parallel to it."""
    pieces = []
    for (stem, numbered), alike in groupby(map(_split, names), lambda parts: (parts[0], bool(parts[1]))):
        numbers = [number for _, number in alike]
        if numbered and len(numbers) > 1:
            pieces.append(f"{stem}[{','.join(_ranges(numbers))}]")
        else:
            pieces += (stem + number for number in numbers)
    return ",".join(pieces)


def natural(name: str) -> list[tuple[int, str]]:
    """A key that sorts node9 before node10."""
    return [(int(digits or -1), text) for digits, text in re.findall("([0-9]{1,30})|([^0-9]+)", name)]


def _split(name: str) -> tuple[str, str]:
    stem = name.rstrip("0123456789")
    return (stem, name[len(stem) :]) if len(name) - len(stem) <= 9 else (name, "")


def _ranges(numbers: list[str]) -> list[str]:
    runs = [[numbers[0], numbers[0]]]
    for number in numbers[1:]:
        first, last = runs[-1]
        if number == str(int(last) + 1).zfill(len(first)):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return [first if first == last else f"{first}-{last}" for first, last in runs]
