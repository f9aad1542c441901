"""What bench/scale.py and bench/soak.py share: a cluster on loopback, and what the kernel says of its daemons."""

import os
import statistics
import sys
import tempfile
import urllib.request
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.etcd_cluster import HOW_TO_GET_IT, Etcd, find_etcd
from tests.harness import Cluster, free_port, until
from xce.cli import new_home
from xce.client import tokens
from xce.client.connection import Connection
from xce.home import Home
from xce.model.config import Config
from xce.model.limits import SUBMISSIONS_PER_REQUEST
from xce.store.settings import EtcdSettings

PATIENCE = 900
QUIET = {"cwd": b"/", "output": b"/dev/null"}


class Site(Cluster):
    def __init__(self, folder, config, etcd):
        super().__init__(folder)
        self.files, self.addresses = Home(str(self.home)), [f"127.0.0.1:{free_port()}" for _ in range(2)]
        with new_home.exclusively(self.files):
            new_home.create(self.files, self.addresses if etcd else [], config, etcd and EtcdSettings(etcd.endpoints))
        self.connection = Connection(self.files, PATIENCE)
        self.call, self.write = self.connection.call, self.connection.write
        self.daemons = {}

    def run(self, role, *options, saying, name=None):
        self.daemons[name or role] = daemon = self.start(role, *options)
        await_words(daemon, saying)
        return daemon

    def run_controller(self):
        return self.run("controller", "--listen", self.addresses[0], saying="primary for term")

    def run_standby(self):
        return self.run("controller", "--listen", self.addresses[1], saying="standing by", name="standby")

    def run_scheduler(self):
        return self.run("scheduler", saying="following")

    def run_all(self, slots):
        self.run_controller()
        self.run("worker", "--name", "host", "--slots", slots, saying="joined")
        self.run_scheduler()
        self.daemons["api"] = self.start("api", "--listen", f"127.0.0.1:{free_port()}")
        self._api = until(lambda: self.call("Status")["api"], "the API server", PATIENCE)
        self._token = tokens.create(self.connection, "bench", 86_400_000)

    def get(self, path):
        request = urllib.request.Request(self._api + path, headers={"Authorization": f"Bearer {self._token}"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE) as answer:
            return answer.read()

    def queue(self, *argv, **options):
        """Submits one job, and returns its id."""
        options = {"name": "bench", **QUIET, **options}
        return self.write("Submit", argv=argv or [b"/bin/true"], options=options)["results"][0]["job"]

    def queue_all(self, submissions):
        """Separate jobs, as the Python client sends them. Each is its argv and its options."""
        keyed = [{"op": "Submit", "key": str(n), "argv": a, "options": o} for n, (a, o) in enumerate(submissions)]
        ids = []
        for start in range(0, len(keyed), SUBMISSIONS_PER_REQUEST):
            replies = self.write(
                "SubmitMany", environment=[], submissions=keyed[start : start + SUBMISSIONS_PER_REQUEST]
            )
            require(all("result" in reply for reply in replies), f"A submission was refused: {replies[0]}")
            ids += (reply["result"]["results"][0]["job"] for reply in replies)
        return ids

    def finish(self, *jobs):
        """Waits until they have ended, and requires that all are DONE."""

        def counts():
            found = self.call("Wait", jobs=[[job] for job in jobs], seconds=10)
            return all(each.keys() <= {"DONE", "EXIT"} for each in found) and found

        require(all("EXIT" not in each for each in until(counts, "jobs to end", PATIENCE)), "A job has failed.")

    def total(self, column):
        return sum(queue[column] for queue in self.call("Queues"))


@contextmanager
def site(config=None, *, in_etcd=False):
    """With `in_etcd`, its log is in one member. Otherwise it is a personal cluster."""
    require(find_etcd() or not in_etcd, f"This {HOW_TO_GET_IT}.")
    with ExitStack() as stack:
        # Not /tmp, which is often in memory: every commit must really be synced.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        etcd = stack.enter_context(Etcd(folder / "etcd")) if in_etcd else None
        made = stack.enter_context(closing(Site(folder, config or Config(allow_root_jobs=True), etcd)))
        stack.callback(made.connection.close)
        try:
            yield made
            require("Traceback" not in made.logs(), "A daemon has logged a traceback.")
        except BaseException:
            print(*(f"--- {name}\n{said(each)[-2000:]}" for name, each in made.daemons.items()), file=sys.stderr)
            raise


def require(condition, problem):
    if not condition:
        sys.exit(f"{problem} So the figures would mean nothing.")


def said(daemon):
    return daemon.log.read_text(errors="replace")


def await_words(daemon, words, times=1):
    until(lambda: said(daemon).count(words) >= times or daemon.poll() is not None, f"'{words}'", PATIENCE)
    require(daemon.poll() is None, "A daemon has ended.")


def cpu_seconds(pid):
    """With that of the children that it has reaped, such as those that encode snapshots."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def resident_bytes(pid, field="VmRSS"):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024


def spread(values, digits=2):
    return f"{statistics.median(values):.{digits}f} (from {min(values):.{digits}f} to {max(values):.{digits}f})"


def note(text):
    print(f"         {text}", flush=True)
