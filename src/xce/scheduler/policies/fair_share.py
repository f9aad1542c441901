"""Fair share. At each level of the tree, the branch that has used least for its shares goes first."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any, TypeVar

from xce.model.accounts import Accounts
from xce.model.policies import Branch, FairShare
from xce.model.units import parse_duration

Step = tuple[str, str, int]  # user, project or group; its name; its shares
Path = tuple[Step, ...]

# What runs now counts as if it had run for this part of a half-life more. Without it, whoever has used least would be
# given the whole cluster in one round.
LOOK_AHEAD = 8

T = TypeVar("T")

_HEAD = itemgetter(0)


def path_of(tree: FairShare | None, user: str, project: str, groups: list[str]) -> Path:
    """Where several branches would take a job, its user's wins, then its project's, then the first group by name."""
    path: Path = ()
    branch: FairShare | Branch | None = tree
    while branch is not None:
        ways = [("user", user, branch.users), ("project", project, branch.projects)]
        ways += [("group", group, branch.groups) for group in groups]
        way = next(((kind, name, named[name]) for kind, name, named in ways if name in named), None)
        if way is None:
            return (*path, ("user", user, 1))
        kind, name, branch = way
        path += ((kind, name, branch.shares),)
        if kind == "user" and not (branch.users or branch.projects or branch.groups):
            break
    return path


def branches(path: Path) -> Iterator[Path]:
    return (path[:depth] for depth in range(1, len(path) + 1))


class Standings:
    def __init__(
        self, tree: FairShare, accounts: Accounts, rates: Mapping[Path, int], path: Callable[[str, str], Path]
    ) -> None:
        """`rates` has the cost of what each branch runs, with the dispatches that the accounts have yet to see."""
        self._half_life = parse_duration(tree.half_life)
        self._accounts, self._rates, self._path = accounts, rates, path
        self._filed: set[str] = set()
        self._below: dict[Path, list[str]] = {}
        self._used: dict[Path, int] = {}
        self._now = 0

    def as_of(self, now: int) -> None:
        self._now, self._used = now, {}
        if self._filed - self._accounts.keys():
            self._filed, self._below = set(), {}
        for key in self._accounts.keys() - self._filed:
            self._filed.add(key)
            for branch in branches(self._path(self._accounts[key].user, self._accounts[key].project)):
                self._below.setdefault(branch, []).append(key)

    def use(self, branch: Path) -> int:
        if (used := self._used.get(branch)) is None:
            used = 0
            for key in self._below.get(branch, ()):
                used += self._accounts[key].used_by(self._now, self._half_life)
            self._used[branch] = used
        return used + self._rates.get(branch, 0) * self._half_life // LOOK_AHEAD

    def of(self, branch: Path) -> int:
        return (self.use(branch) << 20) // branch[-1][2]

    def siblings(self, branch: Path, waiting: Iterable[Path]) -> set[Path]:
        """Those that have used anything or have jobs waiting, and the branch itself."""
        others = (*self._below, branch, *(path[: len(branch)] for path in waiting))
        return {other for other in others if len(other) == len(branch) and other[:-1] == branch[:-1]}


def interleave(
    lines: Mapping[Path, tuple[Any, Iterator[T]]], blocked: Container[T], standings: Standings, depth: int = 0
) -> Iterator[T]:
    """Takes turns among the lines, and ranks a branch afresh after each turn that was not blocked.

    Each line is the place of its first job, which breaks ties, and its turns.
    """
    if len(lines) == 1:
        return next(iter(lines.values()))[1]
    return _ranked_turns(lines, blocked, standings, depth)


def _ranked_turns(
    lines: Mapping[Path, tuple[Any, Iterator[T]]], blocked: Container[T], standings: Standings, depth: int
) -> Iterator[T]:
    below: defaultdict[Path, dict[Path, tuple[Any, Iterator[T]]]] = defaultdict(dict)
    heap = []
    for path, line in lines.items():
        if len(path) == depth + 1:  # no path goes on beyond the end of another
            heap.append((standings.of(path), line[0], path, line[1]))
        else:
            below[path[: depth + 1]][path] = line
    heap += [
        (standings.of(branch), min(map(_HEAD, its.values())), branch, interleave(its, blocked, standings, depth + 1))
        for branch, its in below.items()
    ]
    heapq.heapify(heap)
    while heap:
        _, oldest, branch, turns = heap[0]
        for turn in turns:
            yield turn
            if turn not in blocked:
                heapq.heapreplace(heap, (standings.of(branch), oldest, branch, turns))
                break
        else:
            heapq.heappop(heap)
