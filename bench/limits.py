"""Does ten times the input cost about ten times as much? Exits with 1 if CPU time or memory grows far faster.

Each row runs on a fresh personal cluster at a tenth of its size and at its size, which is mostly close to the limit. A
cost is that of the command, the controller and the scheduler together, less that of the same work at size 1. A cost
too small to measure counts as 0.1 s or 10 MB, so a ratio may be far below 10.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from xce.client.connection import Connection
from xce.compat.dialect import commands_folder
from xce.home import Home
from xce.model import limits

TOLERANCE = 20  # caches and the garbage collector account for some; quadratic growth would give 100
LEAST_SECONDS, LEAST_BYTES = 0.1, 10_000_000
XCE = str(Path(sys.executable).with_name("xce"))
BSUB, SBATCH = os.path.join(commands_folder("lsf"), "bsub"), os.path.join(commands_folder("slurm"), "sbatch")


class Cost(NamedTuple):
    seconds: float
    memory: int


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder, self.home = folder, Home(str(folder / "home"))
        self._variables = {"PATH": f"{Path(XCE).parent}:/usr/bin:/bin", "XCE_HOME": self.home.path}
        self._command = Cost(0, 0)
        self.run(XCE, "up", "--slots", "1")
        self.connection = Connection(self.home)
        self._pids = [each.pid for each in self.home.daemons() if each.role in ("controller", "scheduler")]

    def file(self, text: str) -> str:
        (path := self.folder / "input").write_text(text)
        return str(path)

    def run(self, *words: str, stdin: str = os.devnull, **variables: str) -> None:
        """Through a small process, since a child of ours would count our memory as its own peak."""
        measure = "import os, sys; _, code, use = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)\n"
        measure += "print(use.ru_utime + use.ru_stime, use.ru_maxrss); sys.exit(code != 0)"
        with open(stdin) as source:
            done = subprocess.run(
                [sys.executable, "-S", "-c", measure, *words],
                stdin=source,
                stdout=subprocess.PIPE,
                env=self._variables | variables,
                cwd=self.folder,
                check=True,
            )
        seconds, kibibytes = done.stdout.split()[-2:]
        self._command = Cost(float(seconds), int(kibibytes) * 1024)

    def hold(self, options: list[dict[str, Any]]) -> list[int]:
        """Submits a held job with each."""
        jobs, common = [], {"hold": True, "cwd": b"/"}
        for start in range(0, len(options), limits.SUBMISSIONS_PER_REQUEST):
            some = enumerate(options[start : start + limits.SUBMISSIONS_PER_REQUEST])
            batch = [{"op": "Submit", "key": str(n), "argv": [b"true"], "options": common | each} for n, each in some]
            replies = self.connection.write("SubmitMany", environment=[], submissions=batch)
            jobs += [reply["result"]["results"][0]["job"] for reply in replies]
        return jobs

    def cost_of(self, work: Callable[[], object]) -> Cost:
        self._command, began = Cost(0, 0), self._settled_seconds()
        for pid in self._pids:
            Path(f"/proc/{pid}/clear_refs").write_text("5")
        before = self._peak()
        work()
        seconds = self._settled_seconds() - began
        return Cost(seconds + self._command.seconds, self._peak() - before + self._command.memory)

    def _settled_seconds(self) -> float:
        earlier = -1.0
        while (now := self._seconds()) - earlier > 0.02:
            earlier = now
            time.sleep(0.3)
        return now

    def _seconds(self) -> float:
        fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in self._pids)
        return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")

    def _peak(self) -> int:
        statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in self._pids)
        return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) * 1024


@contextmanager
def fresh_bench() -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        try:
            yield bench
        finally:
            bench.connection.close()
            bench.run(XCE, "down")


Work = Callable[[], object]  # what is measured. A row makes whatever that needs, and returns it.


def script(command: tuple[str, ...], line: str, bench: Bench, size: int) -> Work:
    path = bench.file("#!/bin/sh\n" + "".join(line.format(n) for n in range(size)) + "\ntrue\n")
    return lambda: bench.run(*command, stdin=path)


def long_directive(bench: Bench, size: int) -> Work:
    path = bench.file("#XCE" + "".join(f" --env V{n}=x" for n in range(size)) + "\ntrue\n")
    return lambda: bench.run(XCE, "submit", "--hold", path)


def environment(bench: Bench, size: int) -> Work:
    variables = {f"VARIABLE_{n}": "x" * 150 for n in range(size)}
    return lambda: bench.run(XCE, "submit", "--hold", "--", "true", **variables)


def stepped_array(bench: Bench, size: int) -> Work:
    return lambda: bench.run(XCE, "submit", "--hold", "--array", f"1-{2 * size}:2", "--", "true")


def listed_array(bench: Bench, size: int) -> Work:
    indices = ",".join(map(str, range(2 * size, 0, -2)))
    return lambda: bench.run(XCE, "submit", "--hold", "--array", indices, "--", "true")


def each_line(bench: Bench, size: int) -> Work:
    path = bench.file("".join(f"samples/{n}.dat\n" for n in range(size)))
    return lambda: bench.run(XCE, "submit", "--hold", "--each-line", path, "--", "true")


def after(bench: Bench, size: int) -> Work:
    jobs = ",".join(map(str, bench.hold([{}] * size)))
    return lambda: bench.run(XCE, "submit", "--after", jobs, "--", "true")


def expression(bench: Bench, size: int) -> Work:
    mark = "abcde"[len(str(size)) - 1]  # so that no name is one of an earlier size
    bench.hold([{"name": f"{mark}{n}x"} for n in range(size)])
    words = "&&".join(f"'{mark}{n}x*'" for n in range(size))
    return lambda: bench.run(BSUB, "-w", words, "true")


def fan_in(bench: Bench, size: int) -> Work:
    jobs = bench.hold([{}] * size)
    bench.hold([{"after": [("any", (job, None)) for job in jobs]}])
    return lambda: [bench.connection.write("Control", action="cancel", jobs=[(job, None)]) for job in jobs]


def chain_by_name(bench: Bench, size: int) -> Work:
    bench.hold([{"name": "step0"}])
    steps = [
        {"name": f"step{n + 1}", "depends": {"is": "job", "want": "done", "name": f"step{n}"}} for n in range(size)
    ]
    return lambda: [bench.hold([step]) for step in steps]


def singletons(bench: Bench, size: int) -> Work:
    return lambda: bench.hold([{"name": f"only{n}", "depends": {"is": "singleton"}} for n in range(size)])


def to_the_top(bench: Bench, size: int) -> Work:
    jobs = bench.hold([{}] * size)
    return lambda: [bench.connection.write("Modify", jobs=[(job, None)], options={"move": "top"}) for job in jobs]


def configuration(bench: Bench, size: int) -> Work:
    path = bench.file("hosts:\n" + "".join(f"  node{n:05}: {{type: big}}\n" for n in range(size)))
    return lambda: bench.run(XCE, "config", "apply", path)


def connections(bench: Bench, size: int) -> Work:
    def work() -> None:
        with ExitStack() as stack:
            for _ in range(size):
                stack.enter_context(closing(Connection(bench.home))).call("Resources")

    return work


SUBMIT = XCE, "submit", "--hold", "-"
ROWS: dict[str, tuple[int, str, Callable[[Bench, int], Work]]] = {
    "script": (300_000, "lines", partial(script, SUBMIT, "echo {}\n")),
    "bsub-script": (300_000, "lines", partial(script, (BSUB, "-H"), "echo {}\n")),
    "sbatch-script": (300_000, "lines", partial(script, (SBATCH, "-H"), "echo {}\n")),
    "directives": (20_000, "#XCE lines", partial(script, SUBMIT, "#XCE --env V{}=x\n")),
    "sbatch-directives": (20_000, "#SBATCH lines", partial(script, (SBATCH, "-H"), "#SBATCH -J n{}\n")),
    "long-directive": (limits.DIRECTIVE_WORDS // 2, "options in one line", long_directive),
    "environment": (10_000, "variables", environment),
    "stepped-array": (limits.ARRAY_RANGES, "elements", stepped_array),
    "listed-array": (20_000, "elements", listed_array),
    "each-line": (3_000_000, "lines", each_line),
    "after": (limits.DEPENDENCIES, "jobs", after),
    "expression": (limits.DEPENDENCIES, "prefixes in bsub -w", expression),
    "fan-in": (limits.DEPENDENCIES, "ends that one job waits for", fan_in),
    "chain-by-name": (10_000, "jobs", chain_by_name),
    "singletons": (20_000, "jobs", singletons),
    "to-the-top": (10_000, "jobs, each moved", to_the_top),
    "configuration": (10_000, "hosts", configuration),
    "connections": (2000, "open at once", connections),
}


def measure(prepare: Callable[[Bench, int], Work], size: int) -> tuple[Cost, Cost]:
    with fresh_bench() as bench:
        base, *costs = (bench.cost_of(prepare(bench, each)) for each in (1, size // 10, size))
    small, large = (
        Cost(max(cost.seconds - base.seconds, LEAST_SECONDS), max(cost.memory - base.memory, LEAST_BYTES))
        for cost in costs
    )
    return small, large


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    chosen, missed = parser.parse_args().rows or list(ROWS), False
    if unknown := set(chosen) - ROWS.keys():
        parser.error(f"there is no row {min(unknown)}")
    for name in chosen:
        size, unit, prepare = ROWS[name]
        small, large = measure(prepare, size)
        time_ratio, memory_ratio = large.seconds / small.seconds, large.memory / small.memory
        missed |= (misses := max(time_ratio, memory_ratio) > TOLERANCE)
        print(
            f"{name:18}{size:>10,} {unit:28}{large.seconds:6.2f} s, {time_ratio:5.1f} times"
            f"{large.memory / 1e6:6.0f} MB, {memory_ratio:5.1f} times{'  MISSED' * misses}",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
