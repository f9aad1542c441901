"""`xce.Executor`."""

import concurrent.futures
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import islice
from types import TracebackType
from typing import Any, ParamSpec, TypeVar, Unpack, cast

from xce.client import call
from xce.client.client import find_home
from xce.client.pool import Pool
from xce.client.results import settle
from xce.client.submission import CallOptions, Options, Path, Submission, convert, prepare
from xce.client.submitter import Submitter
from xce.client.watcher import JobFuture, Watcher
from xce.model import limits
from xce.model.errors import BadInput
from xce.model.units import format_size

P = ParamSpec("P")
T = TypeVar("T")

_LARGEST_ITEM = limits.STRING_BYTES - len("XCE_ITEM=")
_LARGEST_SCRIPT = limits.COMMAND_BYTES - 1024  # the command holds a little more than its script


class Executor(concurrent.futures.Executor):
    """Runs functions as jobs with these options. `python` is the interpreter on the hosts; by default, this one."""

    def __init__(self, *, home: Path | None = None, python: Path | None = None, **options: Unpack[CallOptions]) -> None:
        for name in options.keys() & (Options.__optional_keys__ - CallOptions.__optional_keys__):
            raise TypeError(f"An executor makes its own arrays, so it has no option '{name}'.")
        self._options = cast(Options, options)
        for name, value in options.items():
            if isinstance(value, Iterator):  # every job reads it
                self._options[name] = list(value)  # type: ignore[literal-required]
        convert(self._options)  # a wrong one is refused now
        self._python, self._pool = str(python or sys.executable), Pool(find_home(home))
        self._submitter, self._watcher = Submitter(self._pool), Watcher(self._pool)
        self._lock, self._is_shut_down = threading.Lock(), False
        self._undone: set[JobFuture[Any]] = set()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Cancelling the future ends the job, even if it runs."""
        (future,) = self._start(self._prepare(fn, partial(fn, *args, **kwargs), {}), [None])
        return future

    def map(
        self, fn: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None, chunksize: int = 1
    ) -> Iterator[T]:
        """One array, in which each element makes `chunksize` calls. Closing the iterator cancels what is left."""
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1")

        def call_each(chunk: list[tuple[Any, ...]]) -> list[T]:
            return [fn(*arguments) for arguments in chunk]

        deadline = None if timeout is None else time.monotonic() + timeout
        calls = zip(*iterables, strict=False)
        chunks = list(iter(lambda: list(islice(calls, chunksize)), []))
        items = list(map(call.item, chunks))
        sizes = [len(item) + 1 for item in items]
        if items and max(sizes) <= _LARGEST_ITEM and sum(sizes) <= limits.ITEM_LIST_BYTES:
            futures = self._start(self._prepare(fn, call_each, {"items": items}), range(1, len(items) + 1))
        else:
            submissions = [self._prepare(fn, partial(call_each, chunk), {}) for chunk in chunks]
            futures = [future for submission in submissions for future in self._start(submission, [None])]
        return _results(deque(futures), deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut_down, undone = True, list(self._undone)
        for future in undone:
            if cancel_futures and not future.running():
                future.cancel()
        if wait:
            concurrent.futures.wait(undone)
            self._submitter.drain()
            self._watcher.drain()
            self._pool.close()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        """Ctrl-C cancels the jobs, as it would stop a pool's processes."""
        if isinstance(error, KeyboardInterrupt):
            self._cancel_all()
        try:
            self.shutdown()
        except KeyboardInterrupt:
            self._cancel_all()
            raise

    def _cancel_all(self) -> None:
        with self._lock:
            undone = list(self._undone)
        for future in undone:
            future.cancel()

    def _prepare(self, named_after: object, function: Callable[..., object], options: Options) -> Submission:
        while isinstance(named_after, partial):
            named_after = named_after.func
        name = getattr(named_after, "__name__", type(named_after).__name__)
        script = call.script(self._python, function)
        if len(script) > _LARGEST_SCRIPT:
            raise BadInput(
                f"{name} and its arguments take {format_size(len(script))} when pickled, over the limit of "
                f"{format_size(limits.COMMAND_BYTES)}. Pass large data by its path."
            )
        submission = prepare([], {"name": name, **self._options, **options}, script=script)
        submission.request["has_result"] = True
        return submission

    def _start(self, submission: Submission, indices: Iterable[int | None]) -> list[JobFuture[Any]]:
        futures = {index: JobFuture[Any]() for index in indices}
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._undone.update(futures.values())
        for future in futures.values():
            future.add_done_callback(self._note_done)

        def submitted(answer: Future[int]) -> None:
            if error := answer.exception():
                for future in futures.values():
                    settle(future, error=error)
            else:
                self._watcher.watch(answer.result(), futures)

        self._submitter.add(submission).add_done_callback(submitted)
        return list(futures.values())

    def _note_done(self, future: Future[Any]) -> None:
        with self._lock:
            self._undone.discard(future)
        if future.cancelled():
            future.set_running_or_notify_cancel()  # only this wakes `wait` and `as_completed`


def _results(futures: deque[JobFuture[list[T]]], deadline: float | None) -> Iterator[T]:
    try:
        while futures:
            results = futures[0].result(None if deadline is None else deadline - time.monotonic())
            futures.popleft()
            yield from results
    finally:
        for future in futures:
            future.cancel()
