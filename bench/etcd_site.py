"""What the benchmarks with etcd share: a site on loopback, and a quick way to submit. It measures nothing itself."""

import itertools
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.etcd.machines import Machines
from tests.etcd_cluster import HOW_TO_GET_IT, Etcd, find_etcd
from xce.client.connection import Connection
from xce.home import Home

SUBMITTERS = 64


@contextmanager
def site(*worker_options):
    """Three etcd members, two controllers, and a node with a worker and a scheduler. Yields etcd and the machines."""
    if not find_etcd():
        sys.exit(f"This {HOW_TO_GET_IT}.")
    # Not /tmp, which is often in memory: every commit must really be synced.
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        Etcd(Path(folder, "etcd"), ["127.0.0.1"] * 3) as etcd,
        closing(Machines(Path(folder))) as machines,
    ):
        machines.first_head(etcd.url)
        machines.another_head()
        machines.node("w1", *worker_options)
        yield etcd, machines


def submit_many(machine, count, argv, options):
    """Separate jobs, each by a request of its own, as `xce submit` sends it. `options()` gives each one's options."""
    numbers = itertools.count()

    def submit(_):
        with closing(Connection(Home(str(machine.home)), 120)) as connection:
            while next(numbers) < count:
                given = {"name": "bench", "cwd": b"/", "output": b"/dev/null"} | options()
                connection.write("Submit", argv=argv, options=given)

    with ThreadPoolExecutor(SUBMITTERS) as pool:
        list(pool.map(submit, range(SUBMITTERS)))
