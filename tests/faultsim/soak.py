"""Many seeds, in several processes, and a count of what happened in them."""

import gc
import multiprocessing
import signal
import time
from collections import Counter

from tests.faultsim import coverage
from tests.faultsim.cluster import simulate

STORIES = 3
PROGRESS_EVERY = 100
# A seed's cycles are all garbage at its end, and none before. So the collector need seldom look.
ALLOCATIONS_PER_COLLECTION = 50_000


def _prepare():
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches them all, and the parent ends the others
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION, 1, 1)


def _summary(seed):
    began = time.process_time()
    run = simulate(seed)
    return run.counts, run.problem, run.problem and run.tell(short=True), time.process_time() - began


class Soak:
    def __init__(self, seeds):
        self._seeds, self._done, self._failed = seeds, 0, []
        self._counts, self._cpu, self._began = Counter(), 0.0, time.monotonic()

    def run(self, processes):
        """Returns whether every seed ran and passed, and all that is expected was seen."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with multiprocessing.Pool(processes, _prepare) as pool:
                for summary in pool.imap(_summary, self._seeds):
                    self._add(*summary)
        except KeyboardInterrupt:
            print(f"Interrupted. Go on with --first {self._seeds.start + self._done} --seeds {self._left}")
        return self._report()

    @property
    def _left(self):
        return len(self._seeds) - self._done

    def _add(self, counts, problem, story, cpu):
        seed = self._seeds[self._done]
        if story:
            self._failed.append(seed)
            print(story if len(self._failed) <= STORIES else f"Seed {seed} failed: {problem}", flush=True)
        self._counts.update(counts)
        self._cpu += cpu
        self._done += 1
        if self._done % PROGRESS_EVERY == 0:
            spent = time.monotonic() - self._began
            print(
                f"Seeds {self._seeds.start} to {seed}: {len(self._failed)} of {self._done} failed, in {spent:.0f}s; "
                f"{spent / self._done * self._left:.0f}s to go",
                flush=True,
            )

    def _report(self):
        for name in sorted({*self._counts, *coverage.EXPECTED}):
            print(f"{self._counts[name]:>10,}  {name}")
        if missing := coverage.missing(self._counts):
            print(f"Never seen: {', '.join(missing)}")
        if self._failed:
            print(f"Failed seeds: {' '.join(map(str, self._failed))}")
        print(
            f"{self._done - len(self._failed):,} of {self._done:,} seeds passed, "
            f"in {time.monotonic() - self._began:.0f}s and {self._cpu:.0f}s of CPU time."
        )
        return not (self._failed or missing or self._left)
