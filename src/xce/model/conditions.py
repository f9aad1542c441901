"""Dependencies: and/or/not expressions over the ends of other jobs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct

from xce.model.ranges import format_job

Want = Literal["done", "exit", "any"]


class _Condition(Struct, array_like=True, frozen=True, tag=True, gc=False):
    pass


class After(_Condition, frozen=True):
    job: int
    index: int | None  # None is the whole job
    want: Want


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


Condition = After | Known | AllOf | AnyOf | Not


def simplify(condition: Condition, judge: Callable[[After], After | Known]) -> Condition:
    """Replaces each leaf by what `judge` makes of it, and folds the verdicts in."""
    match condition:
        case Known():
            return condition
        case After():
            return judge(condition)
        case Not():
            part = simplify(condition.part, judge)
            return Known(not part.met, part.because) if isinstance(part, Known) else Not(part)
        case _:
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


def leaves(condition: Condition | None) -> Iterator[After]:
    match condition:
        case After():
            yield condition
        case Not():
            yield from leaves(condition.part)
        case AllOf() | AnyOf():
            for part in condition.parts:
                yield from leaves(part)


def describe(condition: Condition) -> str:
    match condition:
        case Known():
            return condition.because
        case After():
            verb = {"done": "to succeed", "exit": "to fail", "any": "to end"}[condition.want]
            return f"job {format_job(condition.job, condition.index)} {verb}"
        case Not():
            return f"not ({describe(condition.part)})"
        case _:
            words = [describe(part) for part in condition.parts[:3]]
            if len(condition.parts) > 3:
                words.append(f"{len(condition.parts) - 3} more")
            return (" and " if isinstance(condition, AllOf) else " or ").join(words)
