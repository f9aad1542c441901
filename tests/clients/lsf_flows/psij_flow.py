"""Jobs that succeed, fail and are cancelled. Once they run it says so, and waits for a line before it goes on."""

import json
import logging
import sys
from pathlib import Path

from psij import Job, JobExecutor, JobSpec, JobState, ResourceSpecV1
from psij.executors.batch.lsf import LsfExecutorConfig

logging.basicConfig(level=logging.WARNING)
config = LsfExecutorConfig(queue_polling_interval=0.2, initial_queue_polling_delay=0, queue_polling_error_threshold=0)
executor = JobExecutor.get_instance("lsf", config=config)


def submit(command):
    resources = ResourceSpecV1(process_count=1)
    spec = JobSpec("/bin/sh", ["-c", command], directory=Path.cwd(), environment={"CODE": "3"}, resources=resources)
    executor.submit(job := Job(spec))
    return job


wait = sys.argv[1]
jobs = {"good": submit(wait), "bad": submit(f"{wait}; exit $CODE"), "cancelled": submit("sleep 600")}
for job in jobs.values():
    job.wait(target_states=[JobState.ACTIVE])
print("running", flush=True)
sys.stdin.readline()
jobs["late"] = submit("true")
jobs["cancelled"].cancel()
print(json.dumps({name: [job.native_id, str(job.wait().state), job.status.exit_code] for name, job in jobs.items()}))
