"""A round's work does not grow with the shapes that cannot start, nor with the hosts that have not changed."""

from random import Random

from tests.replay.rig import GIB, dispatches, spec
from xce.controller import admission
from xce.model import facts
from xce.model.config import Queue
from xce.model.policies import Branch, FairShare, Limit
from xce.scheduler import open_hosts, round, sleep
from xce.scheduler.picker import Picker
from xce.scheduler.policies.placement import FreeSlots

PROJECTS = "abcde"
POLICIES = {
    "queues": {"normal": Queue(default=True), "long": Queue(), "night": Queue()},
    "fair_share": FairShare(projects={name: Branch() for name in (*PROJECTS, "bulk")}),
    "shared_resources": {"vcs": 1},
    "limits": {"one": Limit(queues=("long",), jobs=1), "some": Limit(queues=("long",), projects=("a", "b"), slots=3)},
}
CAUSES = [
    {"shared": {"vcs": 1}},
    {"mem": 5 * GIB},
    {"mem": 9 * GIB},
    {"slots": 4},
    {"queue": "long"},
    {"queue": "long", "slots": 2},
    {"queue": "night"},
    {"select": "model == rome"},
    {"hosts": 2},
]


def counting(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or real(*args))
    return calls


def test_shapes_that_cannot_start_take_no_turns(live, monkeypatch):
    monkeypatch.setattr(round, "TOO_WIDE_TURNS", 2)
    monkeypatch.setattr(round, "CROWD", 0)
    turns, real = [], Picker.turns
    monkeypatch.setattr(Picker, "turns", lambda *args: (turns.append(each) or each for each in real(*args)))

    def turns_in_a_round(shapes_of_each):
        cluster = live({"h1": 4}, **POLICIES | {"limits": {"one": POLICIES["limits"]["one"]}})
        cluster.request(facts.QueueControlled, "pause", "night")
        cluster.submit(queue="long", shared={"vcs": 1}, mem=4 * GIB, time_limit=10**9)
        cluster.confirm(cluster.round())
        for cause in CAUSES:
            for number in range(shapes_of_each):
                cluster.submit(project=PROJECTS[number % 5], time_limit=10**6 + number, **cause)
        cluster.submit(project="bulk", time_limit=1000, array=((1, 99, 1),))
        for _ in range(5):
            turns.clear()
            cluster.confirm(started := cluster.round())
            cluster.finish(*dispatches(started))
        assert len(dispatches(started)) == 3
        return len(turns)

    assert turns_in_a_round(20) == turns_in_a_round(1) < len(CAUSES)


def test_a_round_decides_the_same_whoever_is_asleep(live, monkeypatch):
    monkeypatch.setattr(round, "TOO_WIDE_TURNS", 2)
    monkeypatch.setattr(round, "CROWD", 0)

    def decisions(seed):
        cluster, rng, running, decided = live({"h1": 4}, **POLICIES), Random(seed), [], []
        for _ in range(60):
            cause = rng.choice([*CAUSES, {}])
            cluster.submit(project=rng.choice(PROJECTS), time_limit=rng.choice((5000, 90_000, None)), **cause)
            if rng.random() < 0.2:
                cluster.request(facts.QueueControlled, rng.choice(("pause", "resume")), "night")
            if rng.random() < 0.1:
                cluster.join("h2", rng.choice((0, 4)))
            if running and rng.random() < 0.6:
                cluster.finish(running.pop(rng.randrange(len(running))))
            decided.append(cluster.round())
            cluster.confirm(decided[-1])
            running += dispatches(decided[-1])
        return decided

    asleep = [decisions(seed) for seed in range(6)]
    monkeypatch.setattr(sleep.Watch, "passes", lambda *_: False)
    assert [decisions(seed) for seed in range(6)] == asleep


def test_a_host_that_joins_costs_no_look_at_the_others(live, monkeypatch):
    cluster = live({f"h{number}": 1 for number in range(100)})
    cluster.submit(select="slots > 1")
    cluster.round()
    filed, described = counting(monkeypatch, FreeSlots, "update"), counting(monkeypatch, open_hosts, "variables_of")
    cluster.join("large", 2)
    assert [each.allocation.host for each in dispatches(cluster.round())] == ["large"]
    assert {host for _, host in filed} == {host.name for _, host in described} == {"large"}


def test_hosts_are_searched_once_for_submissions_that_are_alike(live, monkeypatch):
    cluster, searches = live({"h1": 1}), counting(monkeypatch, admission, "suited_to")
    cluster.round()
    assert all(admission.misfit(cluster.scheduler.state, spec(slots=2, name=name)) for name in "abc")
    assert len(searches) == 1
    cluster.join("h1", 2)
    cluster.round()
    assert admission.misfit(cluster.scheduler.state, spec(slots=2)) is None
