"""The clients of peers.py, which hold the clock. Each is a process of the ordinary user, in its system's environment.

It reads a method's name and arguments from each line of its input, and writes what that returns. Times are in seconds.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from time import perf_counter

TRUE = "/bin/true"
CLOCK = ["/bin/date", "+%s.%N"]
IDLE = 0.6  # HyperQueue's scheduler rests for half a second after a round


def require(condition, problem):
    if not condition:
        raise RuntimeError(problem)


class Client:
    def array(self, jobs, files):
        """From the submission until the client knows that all have ended well."""
        folder = tempfile.mkdtemp(dir=".") if files else None  # kept: ext4 is slow to reuse what was just deleted
        elapsed = self._array(jobs, folder and os.path.abspath(folder))
        require(not files or len(os.listdir(folder)) == jobs, "there is not one output file for each job")
        return elapsed

    def latency(self, samples):
        """From the submission until the job reads the clock. Meanwhile the client sleeps, so that it takes no core."""
        delays = []
        for _ in range(samples):
            path = os.path.abspath(tempfile.mkdtemp(dir=".") + "/time")
            submit = self._prepare(CLOCK, path)
            began = time.time()
            submit()
            time.sleep(IDLE)
            while not (os.path.exists(path) and os.path.getsize(path)):
                require(time.time() < began + 60, "the job did not start")
                time.sleep(IDLE)
            with open(path) as file:
                delays.append(float(file.read()) - began)
        return statistics.median(delays)

    def command(self, argv, runs=1):
        """The median time of a whole process, and the lines that it printed."""
        times = []
        for _ in range(runs):
            with tempfile.TemporaryFile() as output:
                began = perf_counter()
                pid = os.posix_spawnp(
                    argv[0], argv, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, output.fileno(), 1)]
                )
                status = os.waitpid(pid, 0)[1]
                times.append(perf_counter() - began)
                require(status == 0, f"{argv} failed")
                output.seek(0)
                lines = sum(1 for _ in output)
        return statistics.median(times), lines


class Bare(Client):
    def spawn(self, jobs, slots):
        environment = {"PATH": "/usr/bin:/bin"}
        for started in range(jobs + slots):
            if started >= slots and os.wait()[1]:
                raise RuntimeError(f"{TRUE} failed")
            if started < jobs:
                os.posix_spawn(TRUE, [TRUE], environment)


class Xce(Client):
    def __init__(self):
        import xce
        from xce.client.connection import Connection
        from xce.home import Home

        self._client, self._connection = xce.Client(), Connection(Home.find())

    def _await(self, ids, jobs):
        """As `xce wait` does. `Client.wait` would go on to fetch every job's record, which no peer is asked for."""
        from xce.client.jobs import progress

        *_, counts = progress(self._connection, [(job, None) for job in ids], 600, 5)
        require(counts == {"DONE": jobs}, f"the jobs are {counts}")

    def _array(self, jobs, folder):
        output, began = f"{folder}/%a" if folder else os.devnull, perf_counter()
        self._await([self._client.submit([TRUE], array=range(jobs), output=output)], jobs)
        return perf_counter() - began

    def _submit_many(self, jobs, **options):
        futures = [self._client.submit_nowait([TRUE], output=os.devnull, **options) for _ in range(jobs)]
        return [future.result() for future in futures]

    def separate(self, jobs):
        began = perf_counter()
        self._await(self._submit_many(jobs), jobs)
        return perf_counter() - began

    def one_by_one(self, jobs):
        began = perf_counter()
        self._await([self._client.submit([TRUE], output=os.devnull) for _ in range(jobs)], jobs)
        return perf_counter() - began

    def _prepare(self, argv, output):
        return lambda: self._client.submit(argv, output=output)

    def hold(self, jobs):
        self._submit_many(jobs, hold=True)

    def output_of(self, argv):
        job = self._client.submit(argv)
        self._await([job], 1)
        return b"".join(self._client.logs(job)).decode()


class Counts(Exception):
    """Carries HyperQueue's counts out of its wait, which would look at them again only a second later."""

    @classmethod
    def throw(cls, jobs):
        raise cls(*jobs.values())


class HyperQueue(Client):
    # A process apart from the client, because the worker forks for each task, and a large process forks slowly.
    SERVER = """
import sys
from hyperqueue.cluster import LocalCluster, WorkerConfig
with LocalCluster(sys.argv[1], WorkerConfig(int(sys.argv[2]))):
    print("ready", flush=True)
    sys.stdin.read()
"""

    def __init__(self, slots):
        import hyperqueue

        command = [sys.executable, "-c", self.SERVER, os.getcwd(), slots]
        self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        require("ready\n" in self._server.stdout, "HyperQueue's server did not start")
        self._client, self._new_job = hyperqueue.Client(os.getcwd()), hyperqueue.Job

    def _job(self, argv, outputs):
        """Its Python describes each task of an array, as `hq submit --array` need not, so that is not timed."""
        job = self._new_job(default_workdir=".")
        for output in outputs:
            job.program(argv, stdout=output, stderr=None)
        description = job._build(self._client)
        return lambda: self._client.connection.submit_job(description)

    def _await(self, ids):
        for job in reversed(ids):
            while True:
                try:
                    self._client.connection.wait_for_jobs([job], Counts.throw)
                except Counts as thrown:
                    (counts,) = thrown.args
                if counts["completed"]:
                    require(counts["finished"] == counts["total"], f"the tasks are {counts}")
                    break
                time.sleep(0.01)

    def _array(self, jobs, folder):
        submit = self._job([TRUE], [folder and f"{folder}/{index}" for index in range(jobs)])
        began = perf_counter()
        self._await([submit()])
        return perf_counter() - began

    def _prepare(self, argv, output):
        return self._job(argv, [output])


class Slurm(Client):
    """It has no client that stays connected, so its times include the start of `sbatch`."""

    def __init__(self):
        with open("true.sh", "w") as script:
            script.write(f"#!{TRUE}\n")  # so that no shell runs first

    def _run(self, *argv):
        return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout

    def _completed(self):
        return int(self._run("sdiag").partition("Jobs completed:")[2].split()[0])

    def _array(self, jobs, folder):
        before, began = self._completed(), perf_counter()
        self._run("sbatch", f"--array=1-{jobs}", f"--output={folder + '/%a' if folder else os.devnull}", "true.sh")
        while self._run("squeue", "--noheader", "--format=%i"):
            time.sleep(0.1)
        elapsed = perf_counter() - began
        require(self._completed() - before == jobs, "not all the jobs completed")
        return elapsed

    def _prepare(self, argv, output):
        with open("clock.sh", "w") as script:
            script.write(f"#!/bin/sh\nexec {' '.join(argv)}\n")
        return lambda: self._run("sbatch", f"--output={output}", "clock.sh")

    def hold(self, jobs):
        """An `sbatch` for each would take many minutes. Changing an array's elements gives each a record of its own."""
        job = self._run("sbatch", "--parsable", "--hold", f"--array=0-{jobs}", "true.sh").strip()
        for first in range(1, jobs + 1, 1000):
            self._run("scontrol", "update", f"JobId={job}_[{first}-{min(first + 999, jobs)}]", "Comment=apart")
        self._run("scancel", f"{job}_0")
        require(len(set(self._run("squeue", "--noheader", "--array", "--format=%A").split())) == jobs, "not apart")


def main():
    kind, *settings = sys.argv[1:]
    client = globals()[kind](*settings)
    print("null", flush=True)
    for method, *arguments in map(json.loads, sys.stdin):
        print(json.dumps(getattr(client, method)(*arguments)), flush=True)


if __name__ == "__main__":
    main()
