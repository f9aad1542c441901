"""The commands of the replay's prompt."""

import pytest

from tests.replay import rig
from tests.replay.rig import GIB, Prompt, dispatches
from xce.model.conditions import After
from xce.model.config import Config
from xce.model.facts import Elected
from xce.sim.debugger import COMMANDS


@pytest.fixture
def recorded(live):
    """Job 3 is submitted in round 2, waits for a licence and memory, and starts in round 13."""
    cluster = live({"h1": 4, "h2": 1}, shared_resources={"vcs": 2}, placement="spread")
    cluster.submit(count=2, name="regress", mem=3 * GIB, shared={"vcs": 1})
    cluster.confirm(first := cluster.round())
    cluster.submit(count=2, name="synth", slots=2, mem=4 * GIB, shared={"vcs": 1})
    cluster.submit(array=((1, 50, 1),), after=After(3, None, "done"))
    cluster.idle(11)
    cluster.finish(first[0])
    assert [each.attempt.job for each in dispatches(cluster.round())] == [3]
    cluster.idle(7)
    return cluster


@pytest.fixture
def prompt(recorded):
    return Prompt(recorded.folder)


def test_why_gives_every_obstacle_in_numbers_and_who_holds_what(prompt):
    prompt("goto 10")
    assert prompt("why 4").splitlines() == [
        "Job 4 (synth) of ann, in queue normal, was submitted 9s before this round.",
        "4 is PEND",
        "  needs shared vcs=1 with 0 of 2 free",
        "    job 1 (regress) of ann holds vcs=1",
        "    job 2 (regress) of ann holds vcs=1",
        "  needs mem=4G with 2G of 8G free on h1, the nearest of 2 open hosts",
        "    job 1 (regress) of ann holds mem=3G",
        "    job 2 (regress) of ann holds mem=3G",
        "  is number 2 of 2 jobs waiting",
    ]
    assert prompt("why 5[7]").splitlines()[1:] == ["5[7] is PEND", "  waits for job 3 to succeed"]


def test_why_names_the_hosts_that_take_no_jobs(live):
    cluster = live({f"h{number}": 1 for number in range(1, 8)})
    cluster.commit(Elected(1))
    cluster.submit(slots=2)
    cluster.round()
    cluster.join("h1", 1)
    cluster.round()
    prompt = Prompt(cluster.folder)
    for first, rest in (("h1", "nor do 2 other hosts"), ("h2", "nor does 1 other host")):
        prompt("step")
        lines = prompt("why 1").splitlines()
        assert (lines[3], lines[8]) == (f"    {first} takes no jobs: it is DISCONNECTED", f"    {rest}")


def test_why_of_a_job_that_does_not_wait(prompt):
    prompt("goto 13")
    assert prompt("why 1").endswith("1 has ended DONE")
    assert prompt("why 3").endswith("3 is RUN on h1 slots=2 mem=4G, shared vcs=1 (unconfirmed)")


def test_why_answers_under_the_settings_of_the_replay(recorded):
    prompt = Prompt(recorded.folder, Config(shared_resources={"vcs": 3}, placement="spread"))
    prompt("goto 10")
    assert "needs shared" not in prompt("why 3")
    assert "needs mem=4G" in prompt("why 3")


def test_settings_that_leave_out_a_shared_resource_are_remarked_on_once(recorded):
    (note,) = (line for line in rig.output(recorded.folder, Config(shared_resources={"vsc": 3})) if "--config" in line)
    assert "no shared resource 'vcs'" in note
    assert not any("--config" in line for line in rig.output(recorded.folder, Config(shared_resources={"vcs": 0})))


def test_continue_stops_at_each_round_that_concerns_the_job(prompt):
    prompt("break job 3")
    stops = []
    while "Stopped at job 3." in prompt("continue"):
        stops.append(prompt.round)
    assert (stops, prompt.round) == ([2, 13], 20)
    prompt("goto start")
    prompt("delete job 3")
    assert "ends here" in prompt("continue")


def test_a_breakpoint_that_cannot_be_reached_gets_a_hint(prompt):
    prompt("goto 14")
    assert "It has ended by this round" in prompt("break job 1")
    assert [prompt(f"break job {job}") for job in (2, "5[7]", 99)] == [
        f"`continue` will stop at job {job}." for job in (2, "5[7]", 99)
    ]
    assert prompt("continue").splitlines()[-2:] == [
        "The recording ends here.",
        "Job 99 has a breakpoint, but is not in the recording.",
    ]


def test_continue_stops_at_a_mismatch_when_verifying(recorded):
    prompt = Prompt(recorded.folder, Config(shared_resources={"vcs": 3}, placement="spread"), verify=True)
    assert "[sim] MISMATCH round 2 " in prompt("continue")
    assert prompt.round == 2 and prompt.debugger.mismatched


@pytest.mark.parametrize(
    "where",
    ["7", "round 7", "17:46:47", "17:46:47.999", "2030-03-17T17:46:47.5", "2030-03-17 18:46:47+01:00", "17:46:47Z"],
)
def test_goto_takes_a_round_or_a_time(prompt, where):
    prompt("goto 15")
    assert prompt(f"goto {where}") == "Round 7 at 2030-03-17T17:46:47.000"


def test_a_time_of_day_is_the_last_such_time_in_the_recording(live):
    cluster = live()
    for _ in range(3):
        cluster.round()
        cluster.now += 86_400_000
    prompt = Prompt(cluster.folder)
    assert prompt("goto 2:10").startswith("Round 2 at 2030-03-18")


def test_back_gives_what_stepping_gave(prompt):
    views = ("info round", "info jobs", "info worker h1", "info resources")
    forwards = [[prompt(command) for command in ("step", *views)] for _ in range(20)]
    backwards = [[prompt(command) for command in ("back", *views)] for _ in range(19)]
    assert backwards == forwards[-2::-1]
    assert prompt("back") == "This is the start of the recording."
    assert prompt("step") == forwards[0][0]


def test_an_empty_line_repeats_only_a_step(prompt):
    prompt("step 2")
    prompt("")
    assert prompt.round == 4
    assert prompt("") == ""


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("stpe", "Did you mean 'step'?"),
        ("step two", "like `step` or `step 10`"),
        ("step -1", "not a number of rounds"),
        ("back 0", "not a number of rounds"),
        ("continue 9", "use `goto 9`"),
        ("goto", "`goto 120`"),
        ("goto soon", "neither a round nor a time"),
        ("goto 25:00", "neither a round nor a time"),
        ("goto 99", "it ends at round 20"),
        ("goto 0", "it begins at round 1"),
        ("goto 17:40", "before the recording, which begins at 2030-03-17T17:46:41.000"),
        ("why", "like `why 12`"),
        ("why twelve", "is not a job"),
        ("why 99", "There is no job 99 yet"),
        ("why 5[99]", "has the elements 1-50"),
        ("why 3[1]", "is not an array"),
        ("why 0", "ids begin at 1"),
        ("break job 5[99]", "has the elements 1-50"),
        ("break job", "like `break job 12`"),
        ("delete job 3", "no breakpoint"),
        ("info", "Choose from: breaks, jobs"),
        ("info resorces", "Did you mean 'resources'?"),
        ("info worker h11", "Did you mean 'h1'?"),
        ("info jobs 3", "use `why ID`"),
        ("help wyh", "Did you mean 'why'?"),
    ],
)
def test_a_mistake_gets_a_hint_and_the_replay_keeps_its_place(prompt, command, hint):
    prompt("goto 5")
    assert hint in prompt(command)
    assert prompt("step").startswith("Round 6 ")


def test_nothing_can_be_shown_before_the_first_round(prompt):
    assert "Use `step`" in prompt("info jobs")


@pytest.mark.parametrize(
    ("line", "completions"),
    [
        ("b", ["back ", "break "]),
        ("info r", ["resources ", "round "]),
        ("i worker ", ["h1 ", "h2 "]),
        ("why ", ["2 ", "3 ", "4 ", "5 "]),
        ("break job 4", ["4 "]),
    ],
)
def test_completion(prompt, line, completions):
    prompt("goto 13")
    assert prompt.debugger.completions(line) == completions


def test_help_covers_every_command(prompt):
    assert [line.split()[0] for line in prompt("help").splitlines()] == list(COMMANDS)
    assert "02:10" in prompt("help goto")


def test_a_breakpoint_on_an_element_passes_over_the_others(live):
    cluster = live({"h1": 1})
    cluster.submit(array=((1, 4, 1),))
    cluster.drain()
    prompt = Prompt(cluster.folder)
    prompt("goto 2")
    prompt("break job 1_3")
    assert rig.shown(prompt("continue").splitlines(), "DISPATCH")[-1].endswith("job 1[3] attempt 1 on h1 slots=1")
