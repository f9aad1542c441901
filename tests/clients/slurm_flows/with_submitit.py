import json
import os
import time

import submitit


def invert(number):
    return 1 / number


class Resumable:
    """It sleeps until it is warned of its limit, and finishes when it is started again."""

    warned = False

    def __call__(self):
        while not self.warned:
            time.sleep(1)
        return os.environ["SLURM_RESTART_COUNT"]

    def checkpoint(self):
        self.warned = True
        return submitit.helpers.DelayedSubmission(self)


def state_once_ended(job):
    while (state := job.watcher.get_state(job.job_id, mode="force")) in ("PENDING", "RUNNING"):
        time.sleep(0.5)
    return state


executor = submitit.AutoExecutor("submitit", cluster="slurm", slurm_max_num_timeout=1)
executor.update_parameters(timeout_min=30, mem_gb=0.5)
good, bad = executor.map_array(invert, [4, 0])
executor.update_parameters(slurm_additional_parameters={"begin": "now+1hour"})
waiting = executor.submit(time.sleep, 1000)
waiting.cancel()
executor.update_parameters(timeout_min=2, slurm_additional_parameters={})  # it is warned 90 s before that
resumed = executor.submit(Resumable())
states = [state_once_ended(job) for job in (good, bad, waiting, resumed)]
results = [good.result(), "ZeroDivisionError" in str(bad.exception()), resumed.result()]
print(json.dumps({"states": states, "results": results, "resumed": int(resumed.job_id)}))
