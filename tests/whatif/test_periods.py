"""The edges of periods and of pages."""

import asyncio
import time
from datetime import datetime

import msgspec
import pytest

from xce.model.attempt import Attempt
from xce.model.config import Config, Queue
from xce.model.host import Contact, Host, HostInfo
from xce.model.past import Site, Stint, Submission
from xce.model.resources import Allocation, Share
from xce.model.spec import JobSpec
from xce.model.units import parse_past
from xce.sim import usage
from xce.sim.whatif.recorded import assemble
from xce.sim.whatif.scenario import scenario
from xce.sim.whatif.simulation import simulate
from xce.state.cluster import State
from xce.state.effects import StintEnded
from xce.store import history

HOUR = 3_600_000


def stint(job, ready, began, ended, outcome="done", number=1, cpu_ms=None):
    held = Allocation((Share("h", {"slots": 2}),))
    return Stint(Attempt(job, 0, 1, number), "ada", "", "normal", held, 0, ready, began, ended, 0, outcome, cpu_ms)


def at(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


@pytest.fixture
def oslo():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        usage._period.cache_clear()
        yield
    time.tzset()


def test_use_is_split_between_days_as_the_clock_has_them(oslo):
    began, ended = at("2030-10-26 22:00"), at("2030-10-28 01:00")  # the 27th has 25 hours
    long = stint(1, began - HOUR, began, ended, "failed", cpu_ms=ended - began)
    days = {day: sums.fields() for (day,), sums in usage.tally([long], ["day"], 0, ended + HOUR).items()}
    seen = {day: (its["slot_seconds"] / 7200, its["max_wait_seconds"], its["failed"]) for day, its in days.items()}
    assert seen == {"2030-10-26": (2, 3600, 0), "2030-10-27": (25, None, 0), "2030-10-28": (1, None, 1)}
    assert {its["cpu_efficiency"] for its in days.values()} == {0.5}
    assert list(usage.tally([long], ["week"], 0, ended)) == [("2030-W43",), ("2030-W44",)]
    (part,) = usage.tally([long], ["user"], began + HOUR, began + 2 * HOUR).values()
    assert (part.jobs, part.fields()["slot_seconds"]) == (0, 7200)


def test_times_in_the_past(oslo):
    now = at("2030-01-31 12:00")
    meant = {
        "2d": "2030-01-29 12:00",
        "08:00": "2030-01-31 08:00",
        "22:30": "2030-01-30 22:30",
        "now": "2030-01-31 12:00",
        "yesterday": "2030-01-30",
        "10pm": "2030-01-30 22:00",
        "2w": "2030-01-17 12:00",
        "now-1h": "2030-01-31 11:00",
    }
    meant |= {"3 hours ago": "2030-01-31 09:00", "2030-01-02": "2030-01-02", "2030-01-02T10:00Z": "2030-01-02 11:00"}
    assert {text: parse_past(text, now) for text in meant} == {text: at(moment) for text, moment in meant.items()}


def test_pages_give_each_attempt_once_though_many_end_together(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "STINTS_PAGE", 4)
    stints = [stint(job, job, job, 100 + job // 7) for job in range(50)]

    async def pages():
        kept, since = history.History(str(tmp_path / "history.db")), 101
        kept.add(State(position=1), [*map(StintEnded, [stint(20, 0, 0, 200, "lost"), *stints])])
        found = []
        while since is not None:
            page, since = await kept.stints(since, 40)
            found.append(msgspec.json.decode(page, type=list[Stint]))
        await kept.close()
        return found

    found = asyncio.run(pages())
    assert len(found) > 4
    assert sorted((each for page in found for each in page), key=lambda each: each.attempt) == stints[7:40]


def test_what_ran_at_the_start_of_a_period_takes_room_but_is_not_counted():
    site = Site(Config(), [Host("h", HostInfo({"slots": 2}, "", ""), (0, 0), Contact.DISCONNECTED, 0)], {})
    spec = JobSpec("", "ada", 1, "normal", {"slots": 2}, "", "")
    jobs = [Submission(job, spec, submitted, 1, 0) for job, submitted in ((1, 0), (2, 0), (3, 5000))]
    past = [stint(1, 0, 1500, 1600, "preempted"), stint(1, 1600, 1700, 2000, number=2), stint(2, 0, 0, 1500)]
    workload = assemble("", site, jobs, [*past, stint(3, 5000, 5000, 6000)], 1000, 5000)
    (course,) = simulate(workload, scenario(workload, "")).finished
    assert (course.task.id, course.first_ready, course.start, course.ran) == (1, 1000, 1499, 300)
    closed_to_ada = Config(queues={"normal": Queue(users=("bob",))})
    assert simulate(workload, scenario(workload, "", closed_to_ada)).refused.total() == 1


def test_a_login_host_is_no_part_of_the_capacity_and_gets_no_slots():
    hosts = [
        Host(name, HostInfo({"slots": slots, "mem": 100}, "", ""), (0, 0), Contact.READY, 0)
        for name, slots in (("h", 2), ("login", 0))
    ]
    job = Submission(1, JobSpec("", "ada", 1, "normal", {"slots": 2}, "", ""), 0, 1, 0)
    workload = assemble("", Site(Config(), hosts, {}), [job], [stint(1, 0, 0, 1000)], 0, 5000)
    assert scenario(workload, "", slots=8).capacity == {"slots": 8, "mem": 100}
