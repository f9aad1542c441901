"""Two apps on a block that Parsl then cancels, and a block that fails."""

import json
import time

import parsl
from parsl.app.errors import BashExitFailure
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SimpleLauncher
from parsl.providers import LSFProvider


@parsl.python_app
def job_id():
    import os

    return os.environ["LSB_JOBID"]


@parsl.bash_app
def fail():
    return "exit 3"


provider = LSFProvider()
executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1, provider=provider)
with parsl.load(parsl.Config(executors=[executor], usage_tracking=0)):
    block, failure = job_id().result(), fail().exception()
    running = provider.status([block])[0].state.name

other = LSFProvider(launcher=SimpleLauncher(), request_by_nodes=False, cores_per_block=1, cores_per_node=1)
other.script_dir = "."
failing = other.submit("exit 3", 1)
while not (status := other.status([failing])[0]).terminal:
    time.sleep(0.5)

outcomes = {
    "app": failure.exitcode if isinstance(failure, BashExitFailure) else repr(failure),
    block: [running, provider.status([block])[0].state.name],
    failing: [status.state.name],
}
print(json.dumps(outcomes))
