"""Patterns for the names of hosts: `*`, `?`, and numbers in ranges as in `node[01-16,20]`."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice, product

from xce.model.errors import BadInput

MOST_NAMES = 100_000  # that the ranges of one pattern may spell

_RANGES = re.compile(r"\[([0-9]{1,9}(?:-[0-9]{1,9})?(?:, ?[0-9]{1,9}(?:-[0-9]{1,9})?)*)\]")


class HostSet:
    def __init__(self, patterns: Iterable[str]) -> None:
        spelt = {name for pattern in patterns for name in expand(pattern)}
        self.names = {name for name in spelt if not {"*", "?"} & set(name)}
        self.globs = sorted(spelt - self.names)

    def __contains__(self, name: str) -> bool:
        return name in self.names or any(fnmatchcase(name, glob) for glob in self.globs)

    def shares_with(self, other: "HostSet") -> str | None:
        """A name or pattern that both hold, as far as that can be told with no list of hosts."""
        pairs = ((self, other), (other, self))
        return min((name for a, b in pairs for name in (*a.names, *a.globs) if name in b), default=None)


@lru_cache(maxsize=1024)
def host_set(patterns: tuple[str, ...]) -> HostSet:
    return HostSet(patterns)


def expand(pattern: str) -> Iterator[str]:
    parts = _RANGES.split(pattern)
    if not pattern or not re.fullmatch(r"[\w.*?-]*", "".join(parts[::2]), re.ASCII):
        raise BadInput(f"'{pattern}' is not a host or a pattern: write it like node7, gpu* or 'node[01-16,20]'.")
    choices, total = [], 1
    for place, part in enumerate(parts):
        choices.append(list(islice(_numbers(part, pattern), MOST_NAMES + 1)) if place % 2 else [part])
        if (total := total * len(choices[-1])) > MOST_NAMES:
            raise BadInput(f"'{pattern}' names more than {MOST_NAMES:,} hosts.")
    return map("".join, product(*choices))


def _numbers(ranges: str, pattern: str) -> Iterator[str]:
    for part in ranges.split(","):
        first, _, last = part.strip().partition("-")
        numbers = range(int(first), int(last or first) + 1)
        if not numbers:
            raise BadInput(f"in '{pattern}', the range {part} runs backwards.")
        yield from (str(number).zfill(len(first)) for number in numbers)
