"""Progress of work that is usually quick, and sometimes is not."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from xce.cli.terminal import say
from xce.model.text import printable

QUIET_FOR = 1.0
LINE_EVERY = 10.0  # where there is no terminal


@contextmanager
def progress(what: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the number done. It shows nothing at first."""
    due = time.monotonic() + (QUIET_FOR if sys.stderr.isatty() else 2 * QUIET_FOR)
    bar: Callable[[int], None] | None = None
    with ExitStack() as stack:

        def tell(done: int) -> None:
            nonlocal due, bar
            if time.monotonic() < due:
                return
            if sys.stderr.isatty():
                bar = bar or stack.enter_context(_bar(what, total))
                bar(done)
                due = time.monotonic() + 0.1
            else:
                say(f"{what}: {done:,}" + (f" of {max(total, done):,}" if total else ""))
                due = time.monotonic() + LINE_EVERY

        yield tell


@contextmanager
def _bar(what: str, total: int | None) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as shown:
        task = shown.add_task(printable(what), total=total)
        yield lambda done: shown.update(task, completed=done)
