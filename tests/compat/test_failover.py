import os
import signal

import pytest

from tests.compat.tools import path_of, run, turn_on
from tests.harness import PATIENCE, kill


@pytest.mark.slow
def test_commands_of_both_dialects_wait_through_a_killed_primary(cluster):
    controllers = {process.pid for process in map(cluster.start_controller, cluster.init(controllers=2))}
    cluster.start("scheduler")
    cluster.start_worker()
    turn_on(cluster)

    def start(command, *arguments):
        return cluster.popen(*arguments, program=path_of(command), env={"XCE_CONNECT_TIMEOUT": "2m"})

    run(cluster, "bsub", "-H", "-J", "held", "true")
    line = f"echo >> started; {(gate := cluster.gate()).wait}; exit 3"
    waiting = [start("bsub", "-K", line), start("bsub", "-I", line), start("sbatch", "-W", "--wrap", line)]
    waiting.append(start("srun", "sh", "-c", line))
    cluster.await_lines("started", len(waiting))

    (standby,) = controllers - {primary := cluster.daemon("controller")["pid"]}
    os.kill(standby, signal.SIGSTOP)
    kill(primary)
    listings = start("bjobs", "-noheader", "-o", "name", "-J", "held"), start("squeue", "-h", "-n", "held", "-o", "%j")
    late = start("sbatch", "--parsable", "-H", "--wrap", "true")
    gate.open()
    os.kill(standby, signal.SIGCONT)

    assert [process.wait(PATIENCE) for process in waiting] == [3] * len(waiting)
    assert [process.communicate(timeout=PATIENCE) for process in listings] == [("held\n", "")] * 2
    assert late.communicate(timeout=PATIENCE) == ("6\n", "")
    assert (len(cluster.json("jobs", "--all")), len(cluster.lines("started"))) == (6, len(waiting))
