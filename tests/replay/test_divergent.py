"""A replay that chooses otherwise than the recording says so, and stays on the recorded track."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.replay import rig
from tests.replay.rig import GIB, Prompt, dispatches, mismatches, output, play, replayed_totals, shown
from xce.model import facts
from xce.model.conditions import After
from xce.model.config import Config, Queue
from xce.scheduler import recorder


def two_jobs_for_one_slot(live):
    cluster = live({"h1": 1}, shared_resources={"vcs": 1})
    cluster.submit(count=2, shared={"vcs": 1})
    return cluster, dispatches(cluster.round())


@pytest.mark.parametrize("distance", [1, 100])
def test_44_jobs_never_run_at_once_on_22_slots_when_the_replay_picks_others(live, reverse_picker, distance):
    cluster = live({"h1": 22}, shared_resources={"vcs": 44})
    cluster.submit(count=44, shared={"vcs": 1})
    cluster.drain(distance)
    reverse_picker()
    prompt, most = Prompt(cluster.folder), 0
    while "ends here" not in prompt("step"):
        most = max(most, len(prompt.running()))
    assert most == 22
    assert max(shared.get("vcs", 0) for _, shared in replayed_totals(cluster.folder).values()) == 22
    assert mismatches(cluster.folder)


def test_a_fresh_dispatch_that_differs_is_shown_and_withdrawn_and_the_recorded_one_is_kept_aside(live, reverse_picker):
    cluster, _ = two_jobs_for_one_slot(live)
    reverse_picker()
    prompt = Prompt(cluster.folder)
    assert [line for line in prompt("step").splitlines() if "differs" in line] == [
        "[sim] DISPATCH round 1 2030-03-17T17:46:41.000 job 2 attempt 1 on h1 slots=1, shared vcs=1"
        "  [differs: withdrawn; recorded: pend, needs shared vcs=1 with 0 of 1 free]",
        "[sim] PEND round 1 2030-03-17T17:46:41.000 job 1 needs shared vcs=1 with 0 of 1 free"
        "  [differs: recorded: dispatch, attempt 1 on h1 slots=1, shared vcs=1; kept aside until confirmed]",
    ]
    assert prompt.running() == []
    assert "its recorded dispatch is kept aside" in prompt("why 1")
    assert prompt("info resources").splitlines()[1].split() == ["vcs", "1", "0", "0", "1"]


@pytest.mark.parametrize("distance", [1, 100])
@pytest.mark.parametrize("segment_bytes", [recorder.SEGMENT_BYTES, 1])
def test_what_is_kept_aside_is_held_back_until_its_confirmation_and_charged_from_then(
    live, reverse_picker, monkeypatch, distance, segment_bytes
):
    monkeypatch.setattr(recorder, "SEGMENT_BYTES", segment_bytes)
    monkeypatch.setattr(recorder, "ROUND_BYTES_PER_OPENING_BYTE", 0)
    cluster, recorded = two_jobs_for_one_slot(live)
    cluster.idle(distance - 1)
    cluster.confirm(recorded)
    cluster.round()
    reverse_picker()
    assert mismatches(cluster.folder) == [(1, 2), (1, 1)]
    running = ({"h1": {"slots": 1}}, {"vcs": 1})
    assert list(replayed_totals(cluster.folder).values()) == [({}, {})] * distance + [running]
    assert output(cluster.folder)[-2].endswith("job 1 runs as recorded: captured attempt 1 on h1 slots=1, shared vcs=1")


def test_what_is_kept_aside_is_let_go_when_it_is_refused(live, reverse_picker):
    cluster, recorded = two_jobs_for_one_slot(live)
    cluster.control("cancel", 1)
    cluster.confirm(recorded)
    assert [each.attempt.job for each in cluster.round()] == [2]
    reverse_picker()
    *_, (played, replay) = play(cluster.folder)
    assert not replay.aside
    assert [pair.differs for pair in played.pairs] == [False]


def test_a_recorded_dispatch_with_no_fresh_decision_is_shown_too(live, reverse_picker):
    cluster, first = two_jobs_for_one_slot(live)
    cluster.submit(shared={"vcs": 1})
    cluster.confirm(first)
    cluster.round()
    cluster.finish(*first)
    cluster.round()
    reverse_picker()
    assert [line.split(" ", 5)[5] for line in shown(output(cluster.folder), "DISPATCH round 3")] == [
        "job 3 attempt 1 on h1 slots=1, shared vcs=1  [differs: withdrawn; recorded: nothing]",
        "job 2 attempt 1 on h1 slots=1, shared vcs=1  [differs: recorded only; kept aside until confirmed]",
    ]


def test_other_settings_change_the_decisions_but_not_what_happened(live):
    cluster = live({"h1": 4}, shared_resources={"vcs": 2}, queues={"normal": Queue(), "old": Queue()})
    cluster.submit(count=2, shared={"vcs": 1})
    cluster.submit(queue="old")
    cluster.confirm(cluster.round())
    cluster.round()
    fewer = Config(shared_resources={"vcs": 1})
    assert mismatches(cluster.folder, fewer) == [(1, 2)]
    assert replayed_totals(cluster.folder, fewer)[2] == cluster.totals[2]


def test_stepping_and_batch_replay_give_the_same_decisions(live, reverse_picker):
    cluster = live({"h1": 3})
    cluster.submit(count=9)
    cluster.drain(2)
    reverse_picker()
    in_batch = output(cluster.folder)[:-1]
    assert len(in_batch) > 9
    for commands in (["step"] * cluster.last_round, ["step 3", "continue"]):
        prompt = Prompt(cluster.folder)
        assert [line for each in commands for line in prompt(each).splitlines() if line[:5] == "[sim]"] == in_batch


def test_a_mismatch_shows_the_round_the_job_and_both_decisions_side_by_side(live):
    cluster = live({"h1": 1, "h2": 1})
    cluster.submit()
    cluster.round()

    def other_host(rounds):
        (decision,) = rounds[1].decisions
        moved = rig.deepcopy(decision.allocation)
        moved.shares[0].amounts["slots"] = 2
        rounds[1].decisions = [facts.Dispatch(decision.attempt, 0, decision.seen, moved, decision.at)]

    rig.rewrite(cluster.folder, other_host)
    assert output(cluster.folder, decisions=False, verify=True) == [
        "[sim] MISMATCH round 1 2030-03-17T17:46:41.000 job 1",
        "                  recorded                 replayed",
        "    decision      DISPATCH                 DISPATCH",
        "    attempt       1 of generation 1        1 of generation 1",
        "  * allocation    h1 slots=2               h1 slots=1",
        "    revision      0                        0",
        "    log position  3                        3",
        "    at            2030-03-17T17:46:41.000  2030-03-17T17:46:41.000",
        "[sim] Rounds 1 to 1: 1 decision, and 1 of them differs from the recording.",
    ]


def edits(decisions, place):
    """Ways to change one decision of an exported round."""
    decision = decisions[place]
    yield decisions[:place] + decisions[place + 1 :]
    yield [*decisions, decision]
    for path, value in (
        (("allocation", "shares", 0, "host"), "elsewhere"),
        (("allocation", "shares", 0, "amounts", "slots"), 2),
        (("allocation", "shares"), []),
        (("attempt", "number"), 5),
        (("seen",), 0),
        (("obstacle",), {"type": "QueuePaused", "queue": "normal"}),
    ):
        if path[0] in decision:
            changed = rig.deepcopy(decisions)
            parent = changed[place]
            for key in path[:-1]:
                parent = parent[key]
            parent[path[-1]] = value
            yield changed


def test_any_edit_of_one_exported_decision_is_reported_at_that_round_and_job_alone(live, tmp_path):
    cluster = live({"h1": 2})
    cluster.submit(count=5)
    cluster.drain(3)
    path = rig.export(cluster.folder, tmp_path / "export.jsonl")
    lines, tried = [json.loads(line) for line in path.read_text().splitlines()], 0
    for line in lines:
        for place, decision in enumerate(line.get("decisions", [])):
            job = decision.get("job") or decision["attempt"]["job"]
            for changed in edits(line["decisions"], place):
                edited = (each | {"decisions": changed} if each is line else each for each in lines)
                path.write_text("\n".join(map(json.dumps, edited)))
                assert mismatches(path) == [(line["round"], job)], changed
                assert len(shown(output(path, verify=True), "MISMATCH")) == 1
                tried += 1
    assert tried > 40


MOVES = st.lists(
    st.tuples(
        st.sampled_from(
            [
                "submit",
                "array",
                "after",
                "later",
                "confirm",
                "confirm",
                "finish",
                "finish",
                "measure",
                "hold",
                "release",
                "cancel",
                "pause",
                "resume",
                "close",
                "open",
                "clock",
                "rotate",
                "restart",
                "round",
                "round",
            ]
        ),
        st.integers(0, 5),
    ),
    min_size=25,
    max_size=80,
)


def act(cluster, moves):
    unanswered, jobs = [], cluster.submit()
    for move, n in moves:
        runs = list(cluster.scheduler.state.runs.values())
        match move:
            case "submit":
                jobs = cluster.submit(slots=1 + n % 2, mem=n * GIB, shared={"vcs": 1} if n > 2 else {})
            case "array":
                jobs = cluster.submit(array=((1, 4, 1),), max_running=n or None)
            case "after":
                jobs = cluster.submit(after=After(1 + n % jobs, None, "any"))
            case "later":
                jobs = cluster.submit(begin=cluster.now + n * 1000)
            case "confirm":
                cluster.confirm(unanswered[: n + 1])
                del unanswered[: n + 1]
            case "finish" if runs:
                cluster.finish(runs[n % len(runs)])
            case "measure" if runs:
                cluster.measure(runs[n % len(runs)].attempt, mem=n * GIB)
            case "hold" | "release" | "cancel":
                cluster.control(move, 1 + n % jobs)
            case "pause" | "resume":
                cluster.request(facts.QueueControlled, move, "normal")
            case "close" | "open":
                cluster.request(facts.HostControlled, move, f"h{1 + n % 2}")
            case "clock":
                cluster.now -= n * 1000
            case "rotate":
                cluster.recorder.pause()
                cluster.recorder.resume()
        if n % 3 or move in ("round", "restart"):
            unanswered += dispatches(cluster.round())
        if move == "restart":
            cluster.restart()
    cluster.round()


@pytest.mark.slow
@settings(max_examples=60, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(MOVES)
def test_any_history_replays_exactly_and_a_difference_never_outlasts_its_round(tmp_path_factory, moves):
    cluster = rig.Live(tmp_path_factory.mktemp("recording"), {"h1": 2, "h2": 1}, shared_resources={"vcs": 2})
    act(cluster, moves)
    cluster.archive.release()
    assert mismatches(cluster.folder) == []
    assert replayed_totals(cluster.folder) == cluster.totals

    # Each round in turn is decided under other settings. No other round may notice.
    for odd in range(1, cluster.last_round + 1, 3):
        for played, replay in play(cluster.folder):
            assert played.round == odd + 1 or not any(pair.differs for pair in played.pairs)
            assert rig.totals(replay.scheduler.books) == cluster.totals[played.round]
            replay._config = Config(shared_resources={"vcs": odd % 2 * 9}) if played.round == odd else None
