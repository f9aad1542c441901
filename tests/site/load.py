"""A steady stream of jobs, each of which leaves a trace of every run and exits with a code of its own."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.harness import until

PAUSE = 0.2  # keeps several submitters from outrunning the hosts


class Load:
    """Each submitter runs a command as `Cluster.xce` does. Within the `with`, no submission may fail."""

    def __init__(self, cluster, *submitters):
        self.codes = {}  # of each acknowledged job
        self._cluster, self._submitters = cluster, submitters or [cluster.xce]
        self._stop, self._threads = threading.Event(), ThreadPoolExecutor()

    def __enter__(self):
        self._submitting = [self._threads.submit(self._submit, xce) for xce in self._submitters]
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._threads.shutdown()
        for each in self._submitting:
            each.result()

    def _submit(self, xce):
        while not self._stop.wait(PAUSE * (len(self._submitters) - 1)):
            code = len(self.codes) % 7
            command = f"echo $XCE_JOB_ID >> runs; sleep 0.{code}; exit {code}"
            self.codes[int(xce("submit", "--output", "/dev/null", "--", "sh", "-c", command).stdout)] = code

    def await_progress(self):
        """Until a job that is submitted from now on has run."""
        newest = max(list(self.codes), default=0) + len(self._submitters)  # those may be in flight

        def has_run():
            for each in self._submitting:
                assert not each.done(), each.exception()
            return any(int(job) > newest for job in self._cluster.lines("runs"))

        until(has_run, "a job to run")

    def check(self, rows):
        """Every acknowledged job ran once and has its true outcome, and nothing else ran."""
        assert Counter(map(int, self._cluster.lines("runs"))) == Counter(self.codes.keys())
        assert {row["id"]: row["exit_code"] for row in rows if row["id"] in self.codes} == self.codes
