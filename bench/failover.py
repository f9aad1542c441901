"""How long a failover takes, with three etcd members, default settings and a long queue of separate jobs.

Each turn sends the primary a signal, and at once runs `xce submit` on a third machine. It is timed from the signal
until a successor has acknowledged the job, and on until that job has run. The old primary is then started again, and
the next turn waits until it stands by. The signals take turns. SIGSTOP stands for a machine that has died, whose
port says nothing. All the machines are homes on this one.
"""

import argparse
import random
import signal
import statistics
import sys
import time

from etcd_site import site, submit_many

TARGETS = {signal.SIGKILL: 4, signal.SIGSTOP: 4, signal.SIGTERM: 1}  # seconds, for the slowest turn


def one_turn(machines, number):
    """Returns the seconds until the job was acknowledged, and until it had run."""
    node, old = machines.all[-1], machines.primary()
    successor = next(head for head in machines.all if head.controller and head is not old)
    terms = successor.times_said("primary for term")
    time.sleep(random.random())  # or the signal would always come at the same moment of the lease
    began = time.perf_counter()
    old.controller.send_signal(number)
    job = node.submit("true")
    while successor.times_said("primary for term") == terms:  # the old one answered before it saw the signal
        job = node.submit("true")
    acknowledged = time.perf_counter() - began
    node.xce("wait", job)
    ran = time.perf_counter() - began
    old.controller.kill()
    old.controller.wait()
    old.run_controller()
    old.await_standing_by()
    return acknowledged, ran


def spread(seconds):
    return f"{statistics.median(seconds):.2f} s (from {min(seconds):.2f} to {max(seconds):.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--turns", type=int, default=7, help="for each signal")
    arguments = parser.parse_args()
    times = {number: [] for number in TARGETS}
    with site("--resource", "scratch=1") as (_, machines):
        began = time.perf_counter()
        # One of them runs, and the rest wait for its resource.
        submit_many(machines.primary(), arguments.jobs + 1, [b"sleep", b"1d"], lambda: {"resources": {"scratch": 1}})
        node = machines.all[-1]
        node.ended(node.submit("true"))
        (queue,) = node.json("queues")
        print(f"{queue['pending']} jobs are pending, after {time.perf_counter() - began:.0f} s", flush=True)
        for number in list(TARGETS) * arguments.turns:
            acknowledged, ran = turn = one_turn(machines, number)
            times[number].append(turn)
            print(f"{number.name}  acknowledged {acknowledged:5.2f} s   ran {ran:5.2f} s", flush=True)
        if node.json("queues") != [queue] or node.job(1)["attempt"] != 1:
            sys.exit("The failovers disturbed the queue.")
    missed = False
    for number, target in TARGETS.items():
        acknowledged, ran = zip(*times[number], strict=True)
        print(f"{number.name}: acknowledged in {spread(acknowledged)}, the target is {target} s; ran in {spread(ran)}")
        missed |= max(acknowledged) > target
    return missed


if __name__ == "__main__":
    sys.exit(main())
