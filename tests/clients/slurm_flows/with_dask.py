import json
import os
import time

from dask_jobqueue import SLURMCluster
from distributed import Client


def fail():
    raise ValueError("on purpose")


if __name__ == "__main__":
    scheduler = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
    worker = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    settings = {
        "cores": 1,
        "memory": "1GB",
        "nanny": False,
        "scheduler_options": scheduler,
        "worker_extra_args": worker,
    }
    with SLURMCluster(**settings) as cluster, Client(cluster) as client:
        cluster.scale(1)
        ran_in = client.submit(lambda: os.environ["SLURM_JOB_ID"]).result()
        failed, sleeping = client.submit(fail), client.submit(time.sleep, 1)
        sleeping.cancel()
        outcomes = {"ran_in": int(ran_in), "failed": str(failed.exception()), "cancelled": sleeping.cancelled()}
    with SLURMCluster(**settings, n_workers=1, job_extra_directives=["--hold"]) as cluster:
        outcomes["given_up"] = [int(job.job_id) for job in cluster.workers.values()]
    print(json.dumps(outcomes))
