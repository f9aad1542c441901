"""A steady stream of jobs, each of which leaves a trace of every run and exits with a code of its own."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.harness import until


class Load:
    """`xce` runs one command, as `Cluster.xce` does. Within the `with`, no submission may fail."""

    def __init__(self, cluster, xce=None):
        self.codes = {}  # of each acknowledged job
        self._cluster, self._xce = cluster, xce or cluster.xce
        self._stop, self._thread = threading.Event(), ThreadPoolExecutor(1)

    def __enter__(self):
        self._submitting = self._thread.submit(self._submit)
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.shutdown()
        self._submitting.result()

    def _submit(self):
        while not self._stop.is_set():
            code = len(self.codes) % 7
            command = f"echo $XCE_JOB_ID >> runs; sleep 0.{code}; exit {code}"
            self.codes[int(self._xce("submit", "--output", "/dev/null", "--", "sh", "-c", command).stdout)] = code

    def await_progress(self):
        """Until a job that is submitted from now on has run."""
        newest = max(list(self.codes), default=0) + 1  # that one may be in flight

        def has_run():
            assert not self._submitting.done(), self._submitting.exception()
            return any(int(job) > newest for job in self._cluster.lines("runs"))

        until(has_run, "a job to run")

    def check(self, rows):
        """Every acknowledged job ran once and has its true outcome, and nothing else ran."""
        assert Counter(map(int, self._cluster.lines("runs"))) == Counter(self.codes.keys())
        assert {row["id"]: row["exit_code"] for row in rows if row["id"] in self.codes} == self.codes
