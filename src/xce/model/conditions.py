"""Dependencies: and/or/not expressions over what becomes of other jobs. A verdict, once in, is final."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct, field

from xce.model.indices import IndexSet
from xce.model.ranges import format_job
from xce.model.units import format_duration, format_time

Want = Literal["done", "exit", "any", "started"]
Counted = Literal["done", "exit", "ended", "started", "running", "pending", "held"]
Comparison = Literal["<", "<=", "==", "!=", ">=", ">"]

COMPARE: dict[Comparison, Callable[[int, int], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_VERBS = {"done": "to succeed", "exit": "to fail", "any": "to end", "started": "to start"}

# What may decide a leaf: the start or end of the element with that index, or one of these. None is the job's end.
Cue = int | None
ANY_CHANGE, ANY_END, LAST_START = -1, -2, -3


class _Condition(Struct, array_like=True, frozen=True, tag=True, gc=False):
    pass


class After(_Condition, frozen=True):
    job: int
    index: int | None  # None is the whole job
    want: Want
    code: tuple[Comparison, int] | None = None  # of a failure
    delay: int = 0  # after a start
    post_failed: bool | None = None  # what must be so of its post command, if anything

    @property
    def cue(self) -> Cue:
        return LAST_START if self.index is None and self.want == "started" else self.index


class Count(_Condition, frozen=True):
    """Of an array's elements."""

    job: int
    of: Counted
    comparison: Comparison
    number: int | None  # None is all of them

    @property
    def cue(self) -> Cue:
        return ANY_END if self.of in ("done", "exit", "ended") else ANY_CHANGE


class Paired(_Condition, frozen=True):
    """Each element waits for its partner, or if it has none for the whole job. It is never under `AnyOf` or `Not`."""

    job: int
    want: Want
    shift: int  # from an element's index to its partner's
    awaiting: IndexSet
    failed: IndexSet = field(default_factory=IndexSet)

    @property
    def cue(self) -> Cue:
        return ANY_END


class Singleton(_Condition, frozen=True):
    """Its owner's earlier jobs of the same name have ended. It watches one of them at a time."""

    job: int = 0

    @property
    def cue(self) -> Cue:
        return None


class Timer(_Condition, frozen=True):
    """What a start with a delay becomes once the start has come."""

    at: int
    because: str


class Known(_Condition, frozen=True):
    """A verdict that is in. It replaces what it settles, so that forgetting the other job cannot change it."""

    met: bool
    because: str = ""


class AllOf(_Condition, frozen=True):
    parts: tuple[Condition, ...]


class AnyOf(_Condition, frozen=True):
    parts: tuple[Condition, ...]


class Not(_Condition, frozen=True):
    part: Condition


OnJob = After | Count | Paired | Singleton
Leaf = OnJob | Timer
Condition = Leaf | Known | AllOf | AnyOf | Not


def simplify(condition: Condition, judge: Callable[[Leaf], Leaf | Known]) -> Condition:
    """Replaces each leaf by what `judge` makes of it, and folds the verdicts in."""
    match condition:
        case Known():
            return condition
        case Not():
            part = simplify(condition.part, judge)
            return Known(not part.met, part.because) if isinstance(part, Known) else Not(part)
        case AllOf() | AnyOf():
            decisive = isinstance(condition, AnyOf)
            last = Known(not decisive)
            undecided = []
            for each in condition.parts:
                part = simplify(each, judge)
                if not isinstance(part, Known):
                    undecided.append(part)
                elif part.met == decisive:
                    return part
                else:
                    last = part
            return type(condition)(tuple(undecided)) if undecided else last
        case _:
            return judge(condition)


def walk(condition: Condition | None) -> Iterator[Leaf]:
    match condition:
        case None | Known():
            pass
        case Not():
            yield from walk(condition.part)
        case AllOf() | AnyOf():
            for part in condition.parts:
                yield from walk(part)
        case _:
            yield condition


def leaves(condition: Condition | None) -> Iterator[OnJob]:
    """Those that wait for news of a job."""
    for leaf in walk(condition):
        if not isinstance(leaf, Timer) and leaf != _UNRESOLVED and not (isinstance(leaf, Paired) and not leaf.awaiting):
            yield leaf


_UNRESOLVED = Singleton()


def conjuncts(condition: Condition | None) -> tuple[Condition, ...]:
    return () if condition is None else condition.parts if isinstance(condition, AllOf) else (condition,)


def pairs(condition: Condition | None) -> list[Paired]:
    return [part for part in conjuncts(condition) if isinstance(part, Paired)]


def describe(condition: Condition) -> str:
    match condition:
        case Known():
            return condition.because
        case After(job, index, want, code, delay):
            how = " with an exit code {} {}".format(*code) if code else ""
            later = f", and then {format_duration(delay)}" if delay else ""
            post = {None: "", True: ", and its post command to fail", False: ", and its post command not to fail"}
            return f"job {format_job(job, index)} {_VERBS[want]}{how}{later}{post[condition.post_failed]}"
        case Count(job, of, comparison, number):
            amount = "all" if number is None else number
            return f"the number of {of} elements of job {job} to be {comparison} {amount}"
        case Paired():
            return f"its own element of job {condition.job} {_VERBS[condition.want]}"
        case Singleton(job):
            return f"job {job}, which has the same name, to end" if job else "earlier jobs of the same name to end"
        case Timer():
            return f"the time {format_time(condition.at)}"
        case Not():
            return f"not ({describe(condition.part)})"
        case _:
            words = [f"({describe(part)})" if _is_list(part) else describe(part) for part in condition.parts[:3]]
            if len(condition.parts) > 3:
                words.append(f"{len(condition.parts) - 3} more")
            return (" and " if isinstance(condition, AllOf) else " or ").join(words)


def _is_list(condition: Condition) -> bool:
    return isinstance(condition, AllOf | AnyOf) and len(condition.parts) > 1
