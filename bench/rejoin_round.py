"""Does a rejoin round grow in step with its jobs? Exits with 1 if its time or memory grows far faster.

A round here is all the work of the controller's, worker's and keeper's cores from the join to the last
acknowledgement, with every message, log entry and spool record encoded. There is no socket and no disk.
"""

import argparse
import gc
import random
import sys
import time
import tracemalloc
from collections.abc import Callable

from msgspec import msgpack, structs

from xce.controller.core import Controller
from xce.controller.feed import Tail
from xce.controller.outbox import Peer, Send
from xce.model.conditions import After
from xce.model.facts import Dispatch, Fact, HostJoined, Restored, Submitted, encode_entry
from xce.model.host import HostInfo
from xce.model.resources import SLOTS, Allocation, Share
from xce.model.spec import JobSpec
from xce.protocol import daemons
from xce.protocol import keeper as keeper_protocol
from xce.state.apply import apply
from xce.state.cluster import State
from xce.worker import core as worker
from xce.worker.keeper import core as keeper
from xce.worker.keeper.records import Ledger

SCENARIOS = ("one array", "separate jobs", "an array with dependants", "adopted after a restore")
TOLERANCE = 2.0  # of the cost of one job. Caches alone account for some; quadratic growth would give 10.
NOW = keeper.Now(1_800_000_000_000, 0.0)
PEER = Peer(1, "worker", "host")

to_controller = msgpack.Decoder(daemons.ToController).decode
to_worker = msgpack.Decoder(daemons.ToWorker).decode
to_keeper = msgpack.Decoder(keeper_protocol.ToKeeper).decode
from_keeper = msgpack.Decoder(keeper_protocol.FromKeeper).decode


class Outage:
    """A host about to return to a new primary. A third of its jobs still run, a third succeeded, a third failed."""

    def __init__(self, scenario: str, jobs: int) -> None:
        info = HostInfo({SLOTS: jobs}, "boot", "spool")
        joined = HostJoined(PEER.name, (0, 1), info, has_news=False)
        state = _state_after(joined, *_submissions(scenario, jobs))
        self.keeper = keeper.Keeper(info.boot_id, info.spool_id, Ledger(generation=1), tuple)
        allocation, rng = Allocation((Share(PEER.name, {SLOTS: 1}),)), random.Random(0)
        for job in (job for job in state.jobs.values() if job.waiting_on is None):
            for index in list(job.pending):
                attempt = job.next_attempt(index, state.generation)
                apply(state, Dispatch(attempt, job.revision, state.position, allocation))
                self.keeper.receive(daemons.Launch(attempt, job.spec, allocation, b"", b""), NOW)
                if (code := rng.choice((None, 0, 7))) is not None:
                    self.keeper.ended(attempt, keeper.Exit(1.0, code))
                self.keeper.drain()
        if scenario == "adopted after a restore":
            state = _state_after(joined, Restored(2, jobs + 1))
        self.controller = Controller(state, 1, Tail())
        self._commit()
        self.worker = worker.Worker(PEER.name, info)
        self.worker.from_keeper(self.keeper.hello())

    def rejoin(self) -> None:
        self.worker.connected(0)
        while self._relay() | self._commit():
            pass

    def check(self) -> None:
        state, ledger = self.controller.state, self.keeper.ledger
        current = {attempt for job in state.jobs.values() for attempt in job.running.values()}
        if ledger.unacknowledged or current != ledger.running.keys() or not state.hosts[PEER.name].takes_jobs:
            sys.exit("The round did not repair the outage, so its figures mean nothing.")

    def _commit(self) -> bool:
        if entry := self.controller.next_entry(NOW.wall):
            encode_entry(entry)
            self.controller.committed()
        return entry is not None

    def _relay(self) -> bool:
        actions = [*self.controller.drain(), *self.worker.drain(), *self.keeper.drain()]
        for action in actions:
            match action:
                case Send(_, message):
                    self.worker.from_primary(to_worker(msgpack.encode(message)), 0)
                case worker.ToPrimary(message):
                    self.controller.receive(PEER, to_controller(msgpack.encode(message)))
                case worker.ToKeeper(message):
                    self.keeper.receive(to_keeper(msgpack.encode(message)), NOW)
                case keeper.ToWorker(message):
                    self.worker.from_keeper(from_keeper(msgpack.encode(message)))
                case keeper.Write(record):
                    msgpack.encode(record)
        return bool(actions)


def _submissions(scenario: str, jobs: int) -> list[Submitted]:
    array = None if scenario == "separate jobs" else ((1, jobs, 1),)
    spec = JobSpec("bench", "alice", 1000, "normal", {SLOTS: 1}, "command", "environment", array=array)
    facts = [Submitted(str(key), "alice", spec) for key in range(1 if array else jobs)]
    if scenario == "an array with dependants":
        for index in range(1, jobs + 1, 10):
            after = After(1, index, "done")
            facts.append(Submitted(f"after {index}", "alice", structs.replace(spec, array=None), waiting_on=after))
    return facts


def _state_after(*facts: Fact) -> State:
    state = State()
    for fact in facts:
        apply(state, fact)
    return state


def cpu_seconds(outage: Outage) -> float:
    began = time.process_time()
    outage.rejoin()
    return time.process_time() - began


def peak_mib(outage: Outage) -> float:
    tracemalloc.start()
    outage.rejoin()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 2**20


def measure(meter: Callable[[Outage], float], scenario: str, jobs: int) -> float:
    outage = Outage(scenario, jobs)
    gc.collect()
    figure = meter(outage)
    outage.check()
    return figure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000, help="the smaller size; the larger is ten times that")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest of this many counts")
    options = parser.parse_args()
    sizes = options.jobs, 10 * options.jobs
    print(f"{'':<42}{sizes[0]:>10,}{sizes[1]:>10,}{'ratio':>8}")
    worst = 0.0
    for scenario in SCENARIOS:
        for label, meter, repeats in (("CPU seconds", cpu_seconds, options.repeats), ("peak MiB", peak_mib, 1)):
            small, large = (min(measure(meter, scenario, jobs) for _ in range(repeats)) for jobs in sizes)
            print(f"{scenario:<28}{label:<14}{small:>10.3f}{large:>10.3f}{large / small:>8.1f}", flush=True)
            worst = max(worst, large / small)
    linear = worst <= 10 * TOLERANCE
    print(f"Ten times the jobs cost at most {worst:.1f} times as much: {'in step' if linear else 'NOT in step'}.")
    return 0 if linear else 1


if __name__ == "__main__":
    sys.exit(main())
