import json
import os
import time

import parsl
from parsl.config import Config
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SimpleLauncher, SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def where():
    import os

    return int(os.environ["SLURM_JOB_ID"]), os.environ["SLURM_STEP_ID"]


@parsl.bash_app
def fail():
    return "exit 3"


def states_once_ended(provider, jobs):
    while not all(status.terminal for status in provider.status(jobs)):
        time.sleep(0.2)
    return [status.state.name for status in provider.status(jobs)]


if __name__ == "__main__":
    provider = SlurmProvider("normal", launcher=SrunLauncher(), cmd_timeout=90)
    executor = HighThroughputExecutor(provider=provider, address="127.0.0.1", max_workers_per_node=1)
    with parsl.load(Config(executors=[executor], usage_tracking=0, strategy="none")):
        outcomes = {"ran_in": where().result(), "exit_code": fail().exception().exitcode}

    # The provider's own view of whole jobs. The script of SrunLauncher would hide their status.
    provider = SlurmProvider("normal", launcher=SimpleLauncher(), exclusive=False, cmd_timeout=90)
    provider.script_dir = os.getcwd()
    jobs = [provider.submit(command, 1, f"job{n}") for n, command in enumerate(["true", "exit 3", "sleep 1000"])]
    outcomes["ended"] = states_once_ended(provider, jobs[:2])
    outcomes["cancel"] = provider.cancel(jobs[2:])
    print(json.dumps(outcomes | {"jobs": list(map(int, jobs))}))
