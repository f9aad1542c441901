import re

from tests.compat.tools import run
from tests.harness import until


class Lsf:
    """`lsf.bjobs("-a")` runs a command and checks its status, as `Cluster.xce` does."""

    def __init__(self, cluster):
        self.cluster = cluster

    def __getattr__(self, command):
        return lambda *arguments, **settings: run(self.cluster, command, *arguments, **settings)

    def submit(self, *arguments, **settings):
        printed = self.bsub(*arguments, **settings).stdout
        return int(re.fullmatch(r"Job <(\d+)> is submitted to (default )?queue <\w+>\.\n", printed)[1])

    def fields(self, names, *jobs):
        return self.bjobs("-noheader", "-o", f"{names} delimiter='|'", *jobs).stdout.splitlines()

    def await_stat(self, job, *states):
        until(lambda: self.fields("stat", job) == list(states), f"job {job} to be {states}")

    def read(self, name):
        return (self.cluster.work / name).read_text()

    def write(self, name, text, mode=0o644):
        (path := self.cluster.work / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        path.chmod(mode)
        return path
