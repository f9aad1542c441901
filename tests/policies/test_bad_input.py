import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from xce.model import config_file, windows
from xce.model.errors import BadInput
from xce.model.host_names import host_set
from xce.model.selection import check_selection, compile_selection

DAY = "start: 2030-01-01, end: 2030-01-02"
CONTRADICTIONS = {
    "queues:\n  a: {preempts: [b]}\n  b: {preempts: [c]}\n  c: {preempts: [a]}": "cycle: (. preempts ){3}",
    "queues:\n  a: {}\n  b: {preempts: [a]}": "3: queues.b.preempts: 'a' would take back",
    "groups: {chip: {}}\nlimits:\n  x: {groups: [chop], jobs: 1}": "3: limits.x.groups: there is no group 'chop'",
    "fair_share:\n  projects:\n    p:\n      groups:\n        lab: {}": "5: .*there is no group 'lab'",
    "limits:\n  x: {per: [users], jobs: 1}": "2: limits.x.per: 'users' is not one of",
    "limits:\n  x: {per: [user]}": "2: limits.x: limits nothing",
    f"reservations:\n  a: {{{DAY}, hosts: ['n[1-9]']}}\n  b: {{{DAY}, hosts: [n7*]}}": "3: .*overlaps 'a' on n7",
    f"shared_resources: {{v: 3}}\nreservations:\n  a: &a {{{DAY}, resources: {{v: 2}}}}\n  b: *a": "4 would be",
    "reservations:\n  a: {start: 2030-01-02, end: 2030-01-01, hosts: [a]}": "is not after its start",
    "reservations:\n  a: {start: 1/2/2030, end: 2030-01-01, hosts: [a]}": "'1/2/2030' is not a date",
    "queues:\n  a: {defaults: {time: 2h}, maximums: {time: 1h}}": "above the queue's maximum of 1h",
    "queues:\n  a: {run_window: [Mon-Fry]}": "'fry' is not a day",
    "queues:\n  a: {run_window: [7pm-7am]}": "is not a window",
    "host_groups: {big: [b*]}\nqueues:\n  a: {hosts: [big]}": "belongs under host_groups",
    "host_groups:\n  big: ['n[1-999999999]']": "more than 100,000 hosts",
    "hosts:\n  a: {variables: {mem: 1}}": "--select knows this name",
    "queues:\n  a: {hosts: [node[01-16]]}": "2: .* in quotes",
    "queues:\n  a: {hosts: [*]}": "2: .* in quotes",
    "time_zone: Europe/Olso": "Did you mean 'Europe/Oslo'",
    "releasable: [gpus]": "keeps its GPUs",
    "fair_share: " + "{users: {ann: " * 40 + "{}" + "}}" * 40: "nested more than",
}
HOST = {
    "name": ("gpu7",),
    "mem": (str(64 << 30),),
    "os": ("RHEL9",),
    "load": ("0.5",),
    "group": ("a", "b"),
    "ssd": ("no",),
}


@pytest.mark.parametrize("text", CONTRADICTIONS)
def test_a_contradictory_policy_is_refused_with_its_cause(text):
    with pytest.raises(BadInput, match=CONTRADICTIONS[text]):
        config_file.parse(text.encode(), "x.yaml")


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("mem >= 64G && os == rhel9", True),
        ("mem>64G||load<0.75", True),
        ("name == gpu* and not (group == b)", False),
        ("group != a", False),
        ("ssd or absent or absent > 0", False),
        ("os = 'RHEL9' && !ssd && absent != 1", True),
    ],
)
def test_what_an_expression_selects(text, matches):
    assert compile_selection(text)(HOST) is matches


@pytest.mark.parametrize(
    ("text", "problem", "place"),
    [
        ("mem > 4G & os == x", "expected && or ||", 9),
        ("(mem > 4G", "expected )", 9),
        ("mem > 4000", "with its unit", 6),
        ("load > high", "needs a number", 7),
        ("os == 'rhel", "not closed", 6),
        ("mem > 1G && lod < 2", "Did you mean 'load'?", 12),
        ("!" * 99 + "ssd", "nested", 33),
    ],
)
def test_a_bad_expression_is_marked_at_the_place(text, problem, place):
    with pytest.raises(BadInput) as caught:
        check_selection(text, HOST)
    said, shown, mark = str(caught.value).splitlines()
    assert problem in said
    assert (shown, mark) == (f"  {text}", f"  {' ' * place}^")


def test_host_patterns():
    hosts = host_set(("node[08-10,20]", "gpu?", "r[1-2]n*"))
    names = "node08", "node8", "node10", "node11", "node20", "gpu1", "gpu12", "r2n15", "r3n1"
    assert [name for name in names if name in hosts] == ["node08", "node10", "node20", "gpu1", "r2n15"]


@pytest.mark.parametrize(
    ("now", "is_open", "until"),
    [
        ("2030-03-27 12:00", False, "2030-03-27 18:00"),
        ("2030-03-28 05:59", True, "2030-03-28 06:00"),
        ("2030-03-29 20:00", True, "2030-03-31 22:00"),  # the clocks go forward on that Sunday
        ("2030-03-31 22:00", False, "2030-04-01 17:00"),
    ],
)
def test_a_window_follows_the_clock_of_its_zone(now, is_open, until):
    def utc(text):
        return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() * 1000)

    assert windows.status(("Mon-Fri 19:00-07:00", "sat - Sunday"), "Europe/Oslo", utc(now)) == (is_open, utc(until))


def test_the_recipes_in_the_manual_are_valid():
    recipes = re.findall("```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/policies.md").read_text(), re.DOTALL)
    assert len({config_file.build(config_file.parse(recipe.encode(), "a recipe")) for recipe in recipes}) >= 9
