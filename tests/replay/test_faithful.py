"""A replay that reproduces the recording shows what the live scheduler saw, however late the confirmations are."""

import pytest
from msgspec import structs

from tests.faultsim.cluster import simulate
from tests.replay import rig
from tests.replay.rig import GIB, Prompt, dispatches, mismatches, output, replayed_totals, rewrite, shown
from xce.model import facts
from xce.model.attempt import Attempt
from xce.model.facts import Preempt, QueueControlled
from xce.model.resources import Allocation, Share
from xce.scheduler import allocator, recorder
from xce.scheduler.core import REFUSALS_BEFORE_REPLANNING, Scheduler
from xce.state import snapshot

ONE_JOB = ({"h1": {"slots": 1}}, {"vcs": 1})
NOTHING = ({}, {})


def one_licensed_job(live):
    cluster = live({"h1": 2}, shared_resources={"vcs": 2})
    cluster.submit(shared={"vcs": 1})
    (decision,) = cluster.round()
    return cluster, decision


def confirmed_before_its_dispatch(live, distance, *, by):
    """The job is seen running in round 2, and its recorded dispatch comes `distance` rounds later."""
    cluster = live({"h1": 2}, shared_resources={"vcs": 2})
    cluster.round()
    cluster.submit(shared={"vcs": 1})
    decision = facts.Dispatch(Attempt(1, 0, 1, 1), 0, 1, Allocation((Share("h1", {"slots": 1}),), {"vcs": 1}))
    if by == "commit":
        cluster.confirm([decision])
    else:
        cluster.adopt(decision.attempt)
    cluster.idle(distance + 2)
    rewrite(cluster.folder, lambda rounds: rounds[2 + distance].decisions.append(decision))
    return cluster, decision


def test_a_job_runs_and_is_charged_from_the_round_that_dispatches_it(live):
    cluster, _ = one_licensed_job(live)
    assert replayed_totals(cluster.folder) == {1: ONE_JOB}
    prompt = Prompt(cluster.folder)
    prompt("step")
    assert prompt.running() == ["1"]
    assert "slots=1/2" in prompt("info worker")
    assert prompt("info resources").splitlines()[1].split() == ["vcs", "2", "1", "1"]


def test_the_replay_asks_the_production_allocator(live, monkeypatch):
    cluster, _ = one_licensed_job(live)
    monkeypatch.setattr(allocator, "fits", lambda need, capacity, used: False)
    assert mismatches(cluster.folder) == [(1, 1)]


@pytest.mark.parametrize("distance", [1, 100])
def test_a_later_confirmation_changes_no_total(live, distance):
    cluster, decision = one_licensed_job(live)
    cluster.idle(distance - 1)
    cluster.confirm([decision])
    cluster.round()
    cluster.finish(decision)
    cluster.round()
    assert list(replayed_totals(cluster.folder).values()) == [ONE_JOB] * (distance + 1) + [NOTHING]
    assert len(shown(output(cluster.folder), "DISPATCH")) == 1


@pytest.mark.parametrize("distance", [0, 1, 100])
def test_a_confirmation_in_the_same_round_or_an_earlier_one_is_charged_once(live, distance):
    cluster, _ = confirmed_before_its_dispatch(live, distance, by="commit")
    assert replayed_totals(cluster.folder) == cluster.totals
    assert cluster.totals[2 + distance] == ONE_JOB
    (line,) = shown(output(cluster.folder), "DISPATCH")
    assert f"round {2 + distance} " in line
    assert mismatches(cluster.folder) == []


@pytest.mark.parametrize("distance", [1, 2, 100])
@pytest.mark.parametrize("segment_bytes", [recorder.SEGMENT_BYTES, 1])
def test_totals_are_the_live_ones_at_every_round(live, monkeypatch, distance, segment_bytes):
    monkeypatch.setattr(recorder, "SEGMENT_BYTES", segment_bytes)
    monkeypatch.setattr(recorder, "ROUND_BYTES_PER_OPENING_BYTE", 0)
    cluster = live({"h1": 3, "h2": 2}, shared_resources={"vcs": 3})
    cluster.submit(count=6, shared={"vcs": 1})
    cluster.submit(array=((1, 8, 1),), mem=3 * GIB)
    cluster.drain(distance)
    assert replayed_totals(cluster.folder) == cluster.totals
    assert mismatches(cluster.folder) == []
    assert len(shown(output(cluster.folder), "DISPATCH")) == 14


@pytest.mark.parametrize("distance", [0, 1, 100])
def test_a_running_job_with_no_allocation_captures_its_dispatch_when_that_comes(live, distance):
    cluster, _ = confirmed_before_its_dispatch(live, distance, by="adoption")
    assert list(replayed_totals(cluster.folder).values()) == [NOTHING] * (distance + 1) + [ONE_JOB] * 2
    assert mismatches(cluster.folder) == []


@pytest.mark.parametrize("distance", [1, 100])
def test_a_job_that_is_later_seen_running_with_no_allocation_keeps_that_of_its_dispatch(live, distance):
    cluster, decision = one_licensed_job(live)
    cluster.idle(distance - 1)
    cluster.adopt(decision.attempt)
    cluster.round()
    cluster.confirm([decision])  # refused, since the job runs already
    cluster.round()
    cluster.finish(decision)
    cluster.round()
    assert list(replayed_totals(cluster.folder).values()) == [ONE_JOB] * (distance + 2) + [NOTHING]


def test_a_captured_allocation_lasts_into_later_segments(live):
    cluster, _ = confirmed_before_its_dispatch(live, 1, by="adoption")
    cluster.restart()
    cluster.round()
    assert replayed_totals(cluster.folder)[cluster.last_round] == ONE_JOB


def test_going_back_within_a_segment_keeps_what_was_captured_before_it(live):
    cluster, _ = confirmed_before_its_dispatch(live, 1, by="adoption")
    cluster.restart()
    cluster.idle(2)
    prompt = Prompt(cluster.folder)
    prompt("continue")
    prompt("back")
    assert "h1 slots=1, shared vcs=1" in prompt("info jobs")


def test_nothing_is_captured_from_a_preemption(live):
    cluster = live()
    cluster.adopt(Attempt(7, 0, 1, 1))
    cluster.round()
    preemption = Preempt(Attempt(7, 0, 1, 1), Allocation((Share("h1", {"slots": 2}),)), "requeue", 1000)
    rewrite(cluster.folder, lambda rounds: rounds[1].decisions.append(preemption))
    assert replayed_totals(cluster.folder) == {1: NOTHING}
    assert len(shown(output(cluster.folder), "PREEMPT")) == 1


def test_a_dispatch_from_before_a_restore_is_captured_from_an_earlier_segment(live):
    cluster, decision = one_licensed_job(live)
    backup = snapshot.decode(snapshot.encode(cluster.scheduler.state), "the backup")
    backup.generation = 2
    cluster.confirm([decision])
    cluster.round()
    for state in (backup, None):
        cluster.restart(state)
        cluster.request(facts.QueueControlled, "pause", "normal")
        cluster.round()
    cluster.adopt(decision.attempt)
    cluster.round()
    assert list(replayed_totals(cluster.folder).values()) == [ONE_JOB, ONE_JOB, NOTHING, NOTHING, ONE_JOB]


def test_a_capture_causes_no_mismatch_when_the_live_scheduler_used_the_room(live):
    cluster, decision = one_licensed_job(live)
    cluster.adopt(decision.attempt)
    cluster.round()
    cluster.submit(slots=2)
    assert dispatches(cluster.round())
    assert replayed_totals(cluster.folder)[3] == ({"h1": {"slots": 3}}, {"vcs": 1})
    assert mismatches(cluster.folder) == []


@pytest.mark.parametrize("first_by", ["commit", "adoption"])
def test_a_second_recorded_dispatch_neither_replaces_nor_doubles_an_allocation(live, first_by):
    cluster, decision = confirmed_before_its_dispatch(live, 0, by=first_by)
    other = structs.replace(decision, allocation=Allocation((Share("h1", {"slots": 2}),), {"vcs": 2}))
    rewrite(cluster.folder, lambda rounds: rounds[3].decisions.append(other))
    assert replayed_totals(cluster.folder)[3] == ONE_JOB
    assert mismatches(cluster.folder) == [(3, 1)]


def test_a_second_recorded_dispatch_does_not_replace_one_that_is_unconfirmed(live):
    cluster, decision = one_licensed_job(live)
    cluster.round()
    other = structs.replace(decision, allocation=Allocation((Share("h1", {"slots": 2}),)))
    rewrite(cluster.folder, lambda rounds: rounds[2].decisions.append(other))
    assert replayed_totals(cluster.folder) == {1: ONE_JOB, 2: ONE_JOB}


def test_an_adoption_that_carries_an_allocation_is_not_overruled_by_a_dispatch(live):
    cluster, decision = one_licensed_job(live)
    cluster.adopt(decision.attempt, allocation=Allocation((Share("h1", {"slots": 2}),)))
    cluster.round()
    assert replayed_totals(cluster.folder)[2] == ({"h1": {"slots": 2}}, {})


def test_the_next_attempt_of_a_requeued_job_has_its_own_allocation(live):
    cluster, first = confirmed_before_its_dispatch(live, 0, by="adoption")
    cluster.restart()
    cluster.join("a0", 2)
    cluster.control("requeue", 1)
    cluster.finish(first)
    (second,) = cluster.round()
    assert second.attempt.number == 2
    assert replayed_totals(cluster.folder)[cluster.last_round] == ({"a0": {"slots": 1}}, {"vcs": 1})


def test_a_segment_replays_alone_with_the_allocations_and_usage_of_its_snapshot(live):
    cluster, confirmed = one_licensed_job(live)
    cluster.confirm([confirmed])
    cluster.measure(confirmed.attempt, mem=7 * GIB)
    cluster.submit(shared={"vcs": 1})
    cluster.submit(mem=2 * GIB)
    cluster.round()
    cluster.recorder.pause()
    cluster.recorder.resume()
    cluster.round()
    alone = cluster.folder / "000000000003.rec"
    assert replayed_totals(alone) == {3: ({"h1": {"slots": 2, "mem": 7 * GIB}}, {"vcs": 2})}
    assert mismatches(alone) == []


@pytest.mark.parametrize("refusals_before", range(2 * REFUSALS_BEFORE_REPLANNING))
def test_a_segment_that_opens_amid_repeated_refusals_replays_alone(live, refusals_before):
    """It has not counted the earlier ones, so it plans afresh in other rounds than the live scheduler did."""
    cluster = live({"h1": 2})
    cluster.submit(count=4)
    refused, _ = dispatches(cluster.round())
    planners = {cluster.scheduler.planner}
    for count in range(2 * REFUSALS_BEFORE_REPLANNING):
        if count == refusals_before:
            cluster.recorder.pause()
            cluster.recorder.resume()
        cluster.request(QueueControlled, "pause", "normal")
        cluster.confirm([refused])
        cluster.request(QueueControlled, "resume", "normal")
        cluster.submit(slots=1 + count % 3)
        (refused,) = dispatches(cluster.round())
        planners.add(cluster.scheduler.planner)
    assert len(planners) == 3
    alone = max(cluster.folder.glob("*.rec"))
    assert replayed_totals(alone) == dict(list(cluster.totals.items())[int(alone.stem) - 1 :])
    assert mismatches(alone) == mismatches(cluster.folder) == []


@pytest.mark.parametrize("seed", range(20))
def test_planning_afresh_in_any_round_changes_no_decision(monkeypatch, seed):
    """With the fault simulation's policies. Its replay does not come through `round`, so that seldom plans afresh."""

    def afresh(self, now, events, round=Scheduler.round):
        self._outdated = True
        return round(self, now, events)

    monkeypatch.setattr(Scheduler, "round", afresh)
    run = simulate(seed)
    assert run.problem is None, run.tell(short=True)
    assert run.counts["seen: round replayed"]


def test_a_clock_that_is_set_back_replays_from_any_segment(live):
    cluster = live({"h1": 1})
    cluster.submit()
    cluster.submit(begin=rig.START + 500)
    cluster.round()
    cluster.recorder.pause()
    cluster.recorder.resume()
    cluster.now -= 60_000
    assert cluster.round()
    assert mismatches(cluster.folder) == []


def test_a_decision_is_shown_in_its_own_round_with_its_whole_allocation(live):
    cluster = live({"h1": 2}, shared_resources={"vcs": 2})
    cluster.idle(2)
    cluster.submit(array=((3, 4, 1),), slots=2, mem=GIB, shared={"vcs": 1})
    first = cluster.round()
    cluster.idle(100)
    cluster.confirm(first)
    cluster.round()
    assert output(cluster.folder)[1:-1] == [
        "[sim] DISPATCH round 3 2030-03-17T17:46:43.000 job 1[3] attempt 1 on h1 slots=2 mem=1G, shared vcs=1",
        "[sim] PEND round 3 2030-03-17T17:46:43.000 job 1 needs slots=2 with 0 of 2 free on h1, the only open host",
    ]


def test_a_running_job_with_no_allocation_anywhere_is_unavailable_and_the_replay_goes_on(live):
    cluster = live()
    cluster.adopt(Attempt(7, 0, 1, 1))
    cluster.round()
    cluster.submit()
    cluster.round()
    prompt = Prompt(cluster.folder)
    prompt("step")
    assert prompt("info jobs").splitlines()[1].split() == ["7", "RUN", "ann", "normal", "work", "h1", "unavailable"]
    assert "job 7: h1 unavailable" in prompt("info worker h1")
    assert "[sim] DISPATCH round 2" in prompt("step")


def test_a_job_that_is_pending_again_is_shown_with_the_reason(live):
    cluster = live({"h1": 3})
    cluster.submit(count=3)
    refused, undelivered, _ = cluster.round()
    cluster.confirm([undelivered])
    cluster.request(facts.HostControlled, "close", "h1")
    cluster.commit(refused, facts.Undelivered(undelivered.attempt))
    cluster.round()
    cluster.restart()
    cluster.round()
    notes = [line.split(" ", 5)[5] for line in shown(output(cluster.folder), "note")]
    assert notes[1:] == [
        "job 1 is pending again: the controller refused attempt 1 on h1 slots=1, as host h1 takes no jobs",
        "job 2 is pending again: the dispatch was not sent to h1",
        "the scheduler started",
        "job 3 is pending again: attempt 1 on h1 slots=1 was still unanswered",
    ]


def test_a_preemption_is_recorded_exported_shown_and_verified(live, monkeypatch, tmp_path):
    cluster, victim = one_licensed_job(live)
    preemption, decide = Preempt(victim.attempt, victim.allocation, "suspend", 9), Scheduler.decide
    cluster.confirm([victim])
    with monkeypatch.context() as patch:
        patch.setattr(Scheduler, "decide", lambda self, now: decide(self, now) + [preemption] * len(self.state.runs))
        cluster.round()
        exported = rig.export(cluster.folder, tmp_path / "export.jsonl")
        (line,) = shown(output(exported), "PREEMPT")
        assert line.endswith("job 1 attempt 1 on h1 slots=1, shared vcs=1: suspend, for job 9")
    assert mismatches(cluster.folder) == [(2, 1)]
    assert replayed_totals(cluster.folder)[2] == ONE_JOB


def test_capture_leaves_other_decisions_and_transitions_alone(live):
    cluster = live({"h1": 2})
    cluster.submit()
    (running,) = cluster.round()
    cluster.adopt(running.attempt)
    cluster.submit(slots=3)
    cluster.submit(held=True)
    cluster.control("suspend", 1)
    (pend,) = cluster.round()
    preemption = Preempt(running.attempt, Allocation((Share("h1", {"slots": 2}),)), "requeue", 1000)
    rewrite(cluster.folder, lambda rounds: rounds[2].decisions.append(preemption))
    *_, (played, replay) = rig.play(cluster.folder)
    assert replay.captured == {running.attempt: running.allocation}
    assert [(pair.fresh, pair.recorded) for pair in played.pairs] == [(pend, pend), (None, preemption)]
    assert replay.state == cluster.scheduler.state
