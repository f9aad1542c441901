"""Turning a dependency as a command writes it into one on certain jobs. Names are resolved here, once."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from xce.model import limits
from xce.model.conditions import After, AllOf, AnyOf, Condition, Count, Not, Paired, Singleton, conjuncts
from xce.model.errors import BadInput
from xce.model.indices import IndexSet
from xce.model.job import Job, all_elements
from xce.model.spec import JobSpec
from xce.protocol import requests
from xce.protocol.requests import Expression, IsAll, IsAny, IsCount, IsJob, IsNot, IsSingleton, JobRef, OnJobs
from xce.state.jobs import Key, by_name

NAMES_REACH_BACK_MS = 3_600_000


def of_request(request: requests.Request) -> Expression | None:
    if isinstance(request, requests.Submit | requests.Modify):
        return of_options(request.options)
    return request.depends if isinstance(request, requests.Await) else None


def of_options(options: requests.Options) -> Expression | None:
    if not options.after:
        return options.depends
    parts = [IsJob(each.want, each.on.spans, id=each.on.job) for each in options.after]
    return IsAll((*parts, *filter(None, [options.depends])))


def mentions(expression: Expression | None, depth: int = 0) -> Iterator[OnJobs]:
    if depth > limits.DEPENDENCY_DEPTH:
        raise _bad(f"A dependency may be nested {limits.DEPENDENCY_DEPTH} deep.")
    match expression:
        case OnJobs():
            yield expression
        case IsNot():
            yield from mentions(expression.of, depth + 1)
        case IsAll() | IsAny():
            for part in expression.of:
                yield from mentions(part, depth + 1)


def names(expression: Expression | None) -> list[tuple[str, bool]]:
    """Each comes with whether it is a prefix."""
    found = {(each.name, each.prefix) for each in mentions(expression) if each.name is not None}
    if len(found) > limits.DEPENDENCIES:
        raise _too_many()
    return sorted(found)


def name_range(name: str, prefix: bool) -> tuple[Key, Key]:
    """The least of the keys `by_name` that match, and one beyond them."""
    return (name,), (name + ("\U0010ffff" if prefix else "\0"),)


def has_singleton(expression: Expression | None) -> bool:
    if isinstance(expression, IsAll | IsAny):
        return any(map(has_singleton, expression.of))
    return has_singleton(expression.of) if isinstance(expression, IsNot) else isinstance(expression, IsSingleton)


def _too_many() -> BadInput:
    return _bad(f"A job may depend on {limits.DEPENDENCIES:,} others. Depend on a whole array instead.")


def _bad(message: str) -> BadInput:
    return BadInput(message, "bad_dependency")


class Resolver:
    def __init__(
        self, find: Callable[[JobRef], tuple[Job, IndexSet | None]], recent: Iterable[Job], own: JobSpec | None
    ) -> None:
        """`recent` are the jobs that a name may mean. `own` is the job that will wait, if there is one."""
        self._find, self._recent, self._own = find, recent, own
        self._leaves = 0

    def resolve(self, expression: Expression) -> Condition | None:
        list(mentions(expression))  # for its check of the depth
        condition = self._resolve(expression, needed=True)
        return None if condition == AllOf(()) else condition

    def _resolve(self, expression: Expression, *, needed: bool) -> Condition:
        """It is `needed` if nothing but "all" stands above it."""
        match expression:
            case IsAll():
                return _all(part for each in expression.of for part in conjuncts(self._resolve(each, needed=needed)))
            case IsAny(parts) if len(parts) == 1:
                return self._resolve(parts[0], needed=needed)
            case IsAny():
                return AnyOf(tuple(self._resolve(part, needed=False) for part in expression.of))
            case IsNot():
                return Not(self._resolve(expression.of, needed=False))
            case IsSingleton():
                if self._own is None:
                    raise _bad("Only a job can wait for the others of its name.")
                self._count(1)
                return Singleton()
            case IsCount():
                self._count(len(jobs := self._jobs(expression)))
                ids = (self._find(JobRef(job))[0].id for job in jobs)
                return _all(Count(job, expression.of, expression.op, expression.number) for job in ids)
            case IsJob():
                return _all(part for job in self._jobs(expression) for part in self._on(job, expression, needed))

    def _on(self, number: int, asked: IsJob, needed: bool) -> list[Condition]:
        if (asked.code and asked.want != "exit") or (asked.delay and asked.want != "started"):
            raise _bad("An exit code goes only with a failure, and a delay only with a start.")
        job, indices = self._find(JobRef(number, asked.spans))
        self._count(1 if indices is None else len(indices))
        if asked.each and (paired := self._paired(job, asked, needed)):
            return [paired]
        return [
            After(job.id, index, asked.want, asked.code, asked.delay, asked.post_failed) for index in indices or [None]
        ]

    def _paired(self, job: Job, asked: IsJob, needed: bool) -> Paired | None:
        """None if by index and either is no array: then the one waits for the whole of the other."""
        own = self._own
        if own is None or own.array is None or job.spec.array is None:
            if asked.each == "index":
                return None
            raise _bad("Only two arrays can be paired element by element.")
        if not needed or asked.spans or asked.code or asked.want == "started" or asked.post_failed is not None:
            raise _bad(
                "Element by element, an array can wait only for the ends of another, and not under 'or' or 'not'."
            )
        ours, shift = all_elements(own), 0
        if asked.each == "position":
            theirs = job.elements()
            shift = theirs.bounds[0] - ours.bounds[0]
            if ours.shifted(shift) != theirs:
                raise _bad(f"The elements {ours} cannot be paired with those of job {job.id}, which are {theirs}.")
        return Paired(job.id, asked.want, shift, ours)

    def _jobs(self, asked: OnJobs) -> list[int]:
        name = asked.name
        if asked.id is not None and name is None:
            return [asked.id]
        if asked.id is not None or name is None:
            raise _bad("A dependency takes an id or a name.")
        start, stop = (bisect_left(self._by_name, edge) for edge in name_range(name, asked.prefix))
        found = sorted(job for _, job in self._by_name[start:stop])
        if not found:
            shown = name + "*" * asked.prefix
            raise BadInput(
                f"You have no job called '{shown}' that is active or ended in the last hour.", "no_such_job", shown
            )
        return found[-1:] if asked.last else found

    @cached_property
    def _by_name(self) -> list[Key]:
        return sorted(set(map(by_name, self._recent)))

    def _count(self, leaves: int) -> None:
        self._leaves += leaves
        if self._leaves > limits.DEPENDENCIES:
            raise _too_many()


def _all(conditions: Iterable[Condition]) -> Condition:
    parts = tuple(conditions)
    return parts[0] if len(parts) == 1 else AllOf(parts)
