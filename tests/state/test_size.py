"""What a large state costs, in bytes and in counts of work."""

import tracemalloc
from random import Random

import pytest
from msgspec import msgpack

from xce.controller import feed
from xce.model import facts
from xce.model.facts import Answer, Entry, Result, decode_entry, encode_entry, without_blobs
from xce.model.spec import Command, JobSpec, digest
from xce.scheduler.core import Scheduler
from xce.state import answers, jobs, views
from xce.state.apply import apply_entry
from xce.state.cluster import State


@pytest.fixture(autouse=True)
def few_are_unpacked(monkeypatch):
    monkeypatch.setattr(jobs, "UNPACKED", 10)
    monkeypatch.setattr(answers, "_BUCKETS", 16)


def submission(number):
    name = f"align-sample-{number:07}"
    command = msgpack.encode(Command((b"python", b"align.py", b"reads/%s.fastq.gz" % name.encode())))
    paths = {"cwd": b"/home/ann/work/pipeline", "output": b"logs/%s.out" % name.encode()}
    spec = JobSpec(name, "ann", 1000, "normal", {"slots": 1}, digest(command), digest(b""), **paths)
    return facts.Submitted(f"1000 {number:024}", "ann", spec, blobs={digest(command): command})


def entries(first, count):
    """Of a hundred jobs each, as they are read from the log."""
    for position in range(first, first + count):
        entry = Entry(position, 1_900_000_000_000, tuple(submission(100 * position + n) for n in range(100)))
        yield decode_entry(encode_entry(entry), "the log")


@pytest.mark.parametrize("role", ["controller", "scheduler"])
def test_a_waiting_job_takes_under_a_kilobyte(role):
    state, scheduler = State(), Scheduler(State(is_mirror=True))

    def follow(entry):
        return apply_entry(state, entry) if role == "controller" else scheduler.round(entry.at, [without_blobs(entry)])

    follow(*entries(1, 1))
    tracemalloc.start()
    for entry in entries(2, 12):
        follow(entry)
    del entry
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 300 < held / 1200 < 1000


def test_a_job_that_somebody_holds_is_never_swapped_for_a_copy():
    state = State()
    apply_entry(state, *entries(1, 1))
    held = state.jobs[1]
    apply_entry(state, *entries(2, 1))
    apply_entry(state, Entry(3, 0, (facts.Controlled("key", "ann", facts.Action.CANCEL, (facts.Target(1),)),)))
    assert state.jobs[1] is held
    assert held.cancelled


def test_totals_and_a_search_by_name_unpack_no_other_job(monkeypatch):
    state, unpacked, decode = State(), [], jobs._decode
    for entry in entries(1, 3):
        apply_entry(state, entry)
    monkeypatch.setattr(jobs, "_decode", lambda record: unpacked.append(1) or decode(record))
    assert views.queues(state, 0)[0]["pending"] == 300
    assert 51 in [job.id for job in state.jobs.glance(mentioning=["align-sample-0000150"])]
    assert len(unpacked) == 1


def test_the_feed_reaches_further_back_for_a_while_after_a_mirror_needs_a_large_snapshot(monkeypatch):
    monkeypatch.setattr(feed, "TAIL_WEIGHT", 5)
    state = State()
    apply_entry(state, *entries(1, 1))
    mirrors = feed.Feed(state, feed.Tail(), [])

    def commit(after_ms):
        apply_entry(state, entry := Entry(state.position + 1, state.now + after_ms, (facts.Elapsed(),)))
        mirrors.publish(entry, lazily=False)

    assert mirrors.since(0, 0) is None
    for _ in range(20):
        commit(1)
    assert len(mirrors.since(1, 1)) == 20
    commit(feed.STRETCHED_FOR_MS)
    assert mirrors.since(1, 1) is None


def test_answers_are_kept_until_their_time_and_no_longer():
    kept, rng = answers.Answers(), Random(0)
    given = {f"key {at}": Answer(at, (Result(at, 1, ("h1",)),) * rng.randrange(3), queue="q") for at in range(200)}
    for key, answer in given.items():
        kept.add(key, answer)
    for before in 0, 50, 199, 200:
        kept.forget(before)
        assert [kept.get(key) for key in given] == [each if each.at >= before else None for each in given.values()]
        assert (kept.count, kept.oldest) == (200 - before, before if before < 200 else None)
    assert not kept.buckets
