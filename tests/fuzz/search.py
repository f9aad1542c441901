"""The search for inputs that a target neither reads nor refuses."""

import io
import random
import signal
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import chdir, contextmanager, redirect_stderr
from pathlib import Path
from typing import NamedTuple

from tests.fuzz import mutations
from xce.model.errors import BadInput

PATIENCE = 5  # seconds of CPU time for one input
_KEPT, _LONGEST_KEPT, _LONGEST = 500, 20_000, 1 << 17


class Target(NamedTuple):
    read: Callable[[bytes], object]  # it may write in the current folder
    samples: Callable[[], list[bytes]]  # each of which it accepts
    mutate: Callable = mutations.text
    refusal: type[Exception] = BadInput


class Finding(NamedTuple):
    place: str
    problem: str
    data: bytes


class Result(NamedTuple):
    tried: int
    accepted: int
    findings: list[Finding]  # one for each place


class TooSlow(BaseException):
    """No `except Exception` may take it for a refusal."""


def _give_up(*_):
    raise TooSlow(f"it took over {PATIENCE}s")


@contextmanager
def scratch():
    earlier = signal.signal(signal.SIGPROF, _give_up)
    try:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            yield
    finally:
        signal.signal(signal.SIGPROF, earlier)


def attempt(target, data):
    """Whether it was accepted, or else a finding."""
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    try:
        with redirect_stderr(io.StringIO()):
            target.read(data)
    except target.refusal:
        return False
    except (Exception, TooSlow) as error:  # noqa: BLE001
        frames = traceback.extract_tb(error.__traceback__)
        last = ([each for each in frames if "/src/xce/" in each.filename] or frames)[-1]
        where = "anywhere" if isinstance(error, RecursionError) else f"at {Path(last.filename).name}:{last.lineno}"
        return Finding(f"{type(error).__name__} {where}", ascii(str(error))[:300], data)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return True


def search(target, seed, seconds=float("inf"), most=float("inf")):
    """What was accepted is changed further, so the search goes deeper into what parses."""
    chance, findings, tried, accepted = random.Random(seed), {}, 0, 0
    with scratch():
        samples = target.samples()
        with redirect_stderr(io.StringIO()):
            for sample in samples:
                target.read(sample)
        kept, deadline = list(samples), time.process_time() + seconds
        while tried < most and time.process_time() < deadline:
            data = chance.choice(samples if chance.random() < 0.4 else kept)
            for _ in range(chance.choice((1, 1, 2, 3))):
                data = target.mutate(chance, data, samples)[:_LONGEST]
            outcome, tried = attempt(target, data), tried + 1
            if isinstance(outcome, Finding):
                findings.setdefault(outcome.place, outcome)
            elif outcome:
                accepted += 1
                if len(data) < _LONGEST_KEPT:
                    at = chance.randrange(_KEPT)
                    kept[at : at + 1] = [data]
        return Result(tried, accepted, [_shortened(target, finding) for finding in findings.values()])


def _shortened(target, finding):
    size, deadline = len(finding.data) // 2, time.process_time() + 0.5
    while size and time.process_time() < deadline:
        at = 0
        while at < len(finding.data) and time.process_time() < deadline:
            outcome = attempt(target, finding.data[:at] + finding.data[at + size :])
            if isinstance(outcome, Finding) and outcome.place == finding.place:
                finding = outcome
            else:
                at += size
        size //= 2
    return finding
