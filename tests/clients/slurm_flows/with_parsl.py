import json
import os
import time

import parsl
from parsl.config import Config
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def where():
    import os

    return int(os.environ["SLURM_JOB_ID"]), os.environ["SLURM_STEP_ID"]


@parsl.bash_app
def fail():
    return "exit 3"


def states_once_ended(provider, jobs):
    """The first for each: Parsl then stops asking about the job, and its next poll takes that for COMPLETED."""
    ended = {}
    while len(ended) < len(jobs):
        statuses = zip(jobs, provider.status(jobs), strict=True)
        ended = {job: status.state.name for job, status in statuses if status.terminal} | ended
        time.sleep(0.2)
    return [ended[job] for job in jobs]


if __name__ == "__main__":
    provider = SlurmProvider("normal", launcher=SrunLauncher(), cmd_timeout=90)
    executor = HighThroughputExecutor(provider=provider, address="127.0.0.1", max_workers_per_node=1)
    with parsl.load(Config(executors=[executor], usage_tracking=0, strategy="none")):
        outcomes = {"ran_in": where().result(), "exit_code": fail().exception().exitcode}

    # The provider's own view of whole jobs.
    provider = SlurmProvider("normal", launcher=SrunLauncher(), exclusive=False, cmd_timeout=90)
    provider.script_dir = os.getcwd()
    jobs = [provider.submit(command, 1, f"job{n}") for n, command in enumerate(["true", "exit 3", "sleep 1000"])]
    outcomes["ended"] = states_once_ended(provider, jobs[:2])
    outcomes["cancel"] = provider.cancel(jobs[2:])
    print(json.dumps(outcomes | {"jobs": list(map(int, jobs))}))
