"""Two workers in turn, of which a task kills the first, and a third that never starts."""

import json
import os

import dask
from dask_jobqueue import LSFCluster
from distributed import Client, KilledWorker

dask.config.set({"distributed.scheduler.allowed-failures": 0})
settings = {
    "cores": 1,
    "memory": "1GB",
    "nanny": False,
    "scheduler_options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
    "worker_extra_args": ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"],
}
with LSFCluster(**settings) as cluster, Client(cluster) as client:
    cluster.scale(jobs=3)
    first = client.submit(lambda: os.environ["LSB_JOBID"], pure=False).result()
    failure = client.submit(os._exit, 3).exception()
    second = client.submit(lambda: os.environ["LSB_JOBID"], pure=False).result()
    ids = sorted(job.job_id for job in cluster.workers.values())
print(json.dumps({"first": first, "killed": isinstance(failure, KilledWorker), "second": second, "ids": ids}))
