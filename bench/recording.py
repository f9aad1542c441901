"""What do recording and replay cost? Each figure is a ratio within this run. Exits with 1 if one misses its target.

The job rate and the CPU times come from a real personal cluster that runs arrays of /bin/true on 16 slots, with
recording on and off by turns. The long recording is written by the production scheduler, fed with no cluster.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from xce.model.attempt import Finding, Status
from xce.model.facts import Dispatch, Entry, Fact, HostJoined, Reported, Submitted
from xce.model.host import HostInfo
from xce.model.resources import SLOTS
from xce.model.spec import JobSpec
from xce.scheduler import wording
from xce.scheduler.archive import Archive
from xce.scheduler.core import Scheduler
from xce.scheduler.recorder import Recorder
from xce.scheduler.recording import list_segments, segment_path
from xce.sim import batch, display
from xce.sim.debugger import Debugger
from xce.sim.player import Player
from xce.sim.source import open_recording
from xce.state.cluster import State

XCE = str(Path(sys.executable).parent / "xce")
SLOT_COUNT = 16
START = 1_800_000_000_000
ROUND_MS = 10


def xce(*arguments: object) -> str:
    return subprocess.check_output([XCE, *map(str, arguments)], text=True, stdin=subprocess.DEVNULL)


def replay_cost(recording: Path) -> tuple[float, int]:
    """The CPU seconds and peak KiB of a whole `xce sim replay` process."""
    # The peak is read inside it, because the kernel's ru_maxrss starts from the parent's.
    script = (
        "import atexit, sys, time; from xce.cli.main import main; "
        "atexit.register(lambda: print(time.process_time(), open('/proc/self/status').read(), file=sys.stderr)); main()"
    )
    command = [sys.executable, "-c", script, "sim", "replay", str(recording)]
    said = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True).stderr
    return float(said.split()[0]), int(said.partition("VmHWM:")[2].split()[0])


def scheduler_cpu() -> float:
    (pid,) = (each["pid"] for each in json.loads(xce("status", "--json"))["daemons"] if each["role"] == "scheduler")
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def run_array(folder: Path, jobs: int, limit: str) -> tuple[float, float]:
    """Jobs a second, and the scheduler's CPU seconds."""
    (folder / "xce.yaml").write_text(f"recording_limit: {limit}\n")
    xce("config", "apply", folder / "xce.yaml")
    cpu, began = scheduler_cpu(), time.perf_counter()
    xce("wait", xce("submit", "--array", f"1-{jobs}", "--output", "/dev/null", "--", "/bin/true").strip())
    rate = jobs / (time.perf_counter() - began)
    if faults := json.loads(xce("status", "--json"))["faults"]:
        raise SystemExit(f"The run does not count: {faults[0]}")
    return rate, scheduler_cpu() - cpu


def on_a_real_cluster(folder: Path, jobs: int, pairs: int) -> list[bool]:
    os.environ["XCE_HOME"] = str(folder / "home")
    runs: dict[str, list[tuple[float, float]]] = {"1G": [], "0": []}
    xce("up", "--slots", SLOT_COUNT)
    try:
        run_array(folder, 10 * SLOT_COUNT, "0")  # so that the launchers exist
        for pair in range(pairs):
            for limit in sorted(runs, reverse=pair % 2 == 1):
                runs[limit].append(run_array(folder, jobs, limit))
    finally:
        xce("down")
    rates = {limit: [rate for rate, _ in each] for limit, each in runs.items()}
    for limit, word in (("1G", "on"), ("0", "off")):
        spread = f"{min(rates[limit]):.0f} to {max(rates[limit]):.0f}"
        cpu = sum(cpu for _, cpu in runs[limit]) / (pairs * jobs) * 1e6
        print(
            f"recording {word}: {statistics.median(rates[limit]):.0f} jobs/s ({spread}), scheduler {cpu:.0f} µs a job"
        )
    loss = 1 - statistics.median(on / off for on, off in zip(rates["1G"], rates["0"], strict=True))
    live, (replay, _) = sum(cpu for _, cpu in runs["1G"]), replay_cost(folder / "home" / "recording")
    print(f"CPU: {replay:.2f} s to replay, {live:.2f} s live")
    return [judge("job rate lost to recording", loss, 0.1), judge("replay CPU / live CPU", replay / live, 2)]


def write_recording(folder: Path, rounds: int) -> None:
    """One large array. In turn a round sees a job end and dispatches the next, and sees that one confirmed."""
    scheduler, recorder, archive = Scheduler(State()), Recorder(), Archive(folder)
    recorder.resynced(scheduler)
    recorder.resume(archive.claim())
    spec = JobSpec("sweep", "ann", 1000, "normal", {SLOTS: 1}, "command", "environment", array=((1, rounds, 1),))
    joined = HostJoined("host", (1, 1), HostInfo({SLOTS: SLOT_COUNT}, "boot", "spool"), has_news=False)
    facts: list[Fact] = [joined, Submitted("key", "ann", spec)]
    running: deque[Dispatch] = deque()
    for number in range(1, rounds + 1):
        now = START + number * ROUND_MS
        decisions = recorder.round(scheduler, now, [Entry(number, now, tuple(facts))])
        archive.write(recorder.drain())
        dispatches = [decision for decision in decisions if isinstance(decision, Dispatch)]
        running += dispatches
        facts = [*dispatches] or [
            Reported("host", (Finding(running.popleft().attempt, Status.FINISHED_OK, now, now, 0),))
        ]
    archive.release()


def discard(lines: Iterable[display.Line]) -> None:
    deque(lines, maxlen=0)


def goto(recording: Path, where: object) -> None:
    def fail(problem: str) -> None:
        raise SystemExit(problem)

    with open_recording(recording) as source:
        Debugger(Player(source), discard, fail).onecmd(f"goto {where}")


def replay_segment(path: Path) -> None:
    with open_recording(path) as source:
        batch.run(Player(source), discard)


def least_cpu(actions: list[Callable[[], None]]) -> list[float]:
    def timed(action: Callable[[], None]) -> float:
        began = time.process_time()
        action()
        return time.process_time() - began

    return [min(times) for times in zip(*([timed(action) for action in actions] for _ in range(5)), strict=True)]


def peak_memory(recording: Path, segments: list[int]) -> int:
    with tempfile.TemporaryDirectory() as part:
        for first in segments:
            segment_path(Path(part), first).symlink_to(segment_path(recording, first))
        return replay_cost(Path(part))[1]


def on_a_long_recording(folder: Path, rounds: int) -> list[bool]:
    long = folder / "long"
    write_recording(long, rounds)
    segments = list_segments(long)
    if len(segments) < 3:
        raise SystemExit("That is too few rounds to fill two segments.")
    few, many = segments[:2], segments[: max(len(segments) // 3, 3)]
    small, large = peak_memory(long, few), peak_memory(long, many)
    size = sum(path.stat().st_size for path in long.iterdir())
    print(f"{rounds:,} rounds: {size / 2**20:.0f} MiB in {len(segments)} segments")
    print(f"peak memory: {large / 1024:.1f} MiB for {len(many)} segments, {small / 1024:.1f} MiB for {len(few)}")

    worst = segments[-1] - 1  # the last round of a full segment
    by_round, by_time, segment = least_cpu(
        [
            partial(goto, long, worst),
            partial(goto, long, wording.clock(START + worst * ROUND_MS)),
            partial(replay_segment, segment_path(long, segments[-2])),
        ]
    )
    print(f"goto: {by_round:.3f} s by round and {by_time:.3f} s by time; that segment replays in {segment:.3f} s")
    return [
        judge("peak memory, long / short", large / small, 1.1),
        judge("goto / replaying one segment", max(by_round, by_time) / segment, 1),
    ]


def judge(what: str, figure: float, most: float) -> bool:
    print(f"  {what}: {figure:.3f} (at most {most}) {'ok' if figure <= most else 'MISSED'}", flush=True)
    return figure <= most


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=3000, help="in each array")
    parser.add_argument("--pairs", type=int, default=7, help="of runs with recording on and off; 0 skips them")
    parser.add_argument("--rounds", type=int, default=1_000_000, help="in the long recording; 0 skips it")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        met = on_a_real_cluster(Path(name), arguments.jobs, arguments.pairs) if arguments.pairs else []
        met += on_a_long_recording(Path(name), arguments.rounds) if arguments.rounds else []
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
