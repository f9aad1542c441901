"""Shedding what a process takes over from its parent: descriptors, and signals that are ignored or blocked."""

import gc
import os
import signal
from collections.abc import Iterable
from itertools import pairwise


def close_all_but(*descriptors: int) -> None:
    """For a forked child. The standard streams stay open too."""
    gc.freeze()  # the parent's garbage must not be finalised here: a library that misses its descriptors aborts
    # Not up to the limit on open files, which may be a billion: many a Python closes each number in turn.
    highest = max(map(int, os.listdir("/proc/self/fd")))
    for kept, following in pairwise([2, *sorted(descriptors), highest + 1]):
        os.closerange(kept + 1, following)


def restore_signals(numbers: Iterable[int] = ()) -> None:
    """Unblocks all, and stops ignoring these and SIGCHLD. While that is ignored, children's exit codes are lost."""
    for number in {signal.SIGCHLD, *numbers}:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
