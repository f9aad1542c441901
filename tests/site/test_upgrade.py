"""Replacing every daemon, one at a time, by a build that knows newer facts."""

import shutil
import typing
from pathlib import Path

import msgspec
import pytest

import xce
from tests.faults.site import await_log, end, outcome
from tests.harness import alive, until
from tests.site.load import Load
from xce.model import facts, version
from xce.protocol import daemons, keeper
from xce.state.snapshot import Snapshot

NEXT = version.FACTS + 1
# The newer build has a setting, a message field and a fact that this one lacks. It uses the fact once it may.
CHANGES = [
    ("model/version.py", f"FACTS = {version.FACTS}\n", f"FACTS = {NEXT}\n"),
    ("model/config.py", "    allow_root_jobs: ", "    novelty: int = 1\n    allow_root_jobs: "),
    ("protocol/daemons.py", "    round_follows: bool\n", "    round_follows: bool\n    novelty: int = 1\n"),
    ("model/facts.py", "\nFact = (\n", "\nclass Novel(_Fact, frozen=True):\n    pass\n\nFact = (\n    Novel |\n"),
    ("state/apply.py", "    facts.Purged: ", "    facts.Novel: lambda *_: None,\n    facts.Purged: "),
    (
        "controller/core.py",
        "        self.sessions.tick(elapsed)\n",
        "        self.sessions.tick(elapsed)\n"
        f"        if self.state.version == {NEXT}:\n"
        "            self.pipeline.propose(__import__('xce').model.facts.Novel())\n",
    ),
]


@pytest.fixture
def newer(tmp_path):
    """The environment in which a daemon is of the newer build."""
    package = shutil.copytree(Path(xce.__file__).parent, tmp_path / "newer" / "xce")
    for name, old, new in CHANGES:
        text = (package / name).read_text()
        assert text.count(old) == 1, f"{name} has changed, so this test's patch must follow"
        (package / name).write_text(text.replace(old, new))
    return {"PYTHONPATH": str(package.parent)}


def versions(cluster):
    return next(each for each in cluster.json("doctor", status=None) if each["check"] == "versions")["detail"]


@pytest.mark.slow
def test_every_daemon_is_upgraded_and_certificates_renew_while_jobs_run(cluster, newer):
    first, second = cluster.init("certificate_lifetime: 20s\ninactive_heartbeat_count: 2\n", controllers=2)
    controllers = [cluster.start_controller(first)]
    await_log(controllers[0], "primary for term")
    controllers.append(cluster.start_controller(second))
    there = cluster.machine("planner")
    scheduler = cluster.start("scheduler", "--join", cluster.invite("planner", "--role", "scheduler"), env=there)
    workers = {name: cluster.join_worker(name, "--resource", f"{name}=1") for name in ("w1", "w2")}
    latch = cluster.latch()
    long_jobs = [cluster.submit(f"echo >> long; {latch.wait}; exit 9", "--resource", f"{name}=1") for name in workers]
    cluster.await_lines("long", 2)

    def upgrade_worker(name):
        old = next(each["keeper_pid"] for each in cluster.json("status")["daemons"] if each["name"] == name)
        end(workers[name], 15)
        workers[name] = cluster.start_worker(name, "--resource", f"{name}=1", env=cluster.machine(name) | newer)
        until(lambda: not alive(old), "the older keeper to go")

    with Load(cluster) as load:
        load.await_progress()
        upgrade_worker("w1")  # a newer worker under an older primary
        load.await_progress()
        end(controllers[1], 15)
        controllers[1] = cluster.start_controller(second, env=newer)
        await_log(controllers[1], "standing by")
        end(controllers[0], 15)
        load.await_progress()
        controllers[0] = cluster.start_controller(first, env=newer)
        for daemon in scheduler, *workers.values():
            await_log(daemon, "renewed the certificate")
        load.await_progress()  # an older scheduler and worker under a newer primary
        assert "They differ" in versions(cluster)
        assert "knows the facts" not in controllers[1].log.read_text()

        end(scheduler, 15)
        scheduler = cluster.start("scheduler", env=there | newer)
        await_log(controllers[1], f"knows the facts of version {NEXT}")
        load.await_progress()  # an older worker among newer facts
        upgrade_worker("w2")
        load.await_progress()

    assert f"with the facts of version {NEXT}" in versions(cluster)
    latch.open()
    assert [outcome(cluster.ended(job)) for job in long_jobs] == [("EXIT", "failed", 9, 1)] * 2
    cluster.xce("wait", *load.codes, status=1)
    load.check(cluster.json("jobs", "--all"))
    assert "upgrade it" in cluster.xce("scheduler", status=1).stderr
    assert "Upgrade XCE" in cluster.xce("controller", "--listen", "127.0.0.1:0", status=1).stderr


def test_nothing_that_daemons_exchange_refuses_a_newer_builds_fields():
    seen = {}

    def walk(kind):
        if id(kind) in seen:
            return
        seen[id(kind)] = kind
        assert not getattr(kind, "forbid_unknown_fields", False), kind.cls
        for value in msgspec.structs.astuple(kind):
            for part in value if isinstance(value, tuple) else (value,):
                if isinstance(part, msgspec.inspect.Type | msgspec.inspect.Field):
                    walk(part)

    unions = facts.Fact, daemons.ToController, daemons.ToWorker, daemons.ToScheduler, keeper.ToKeeper, keeper.FromKeeper
    for kind in msgspec.inspect.multi_type_info(
        [Snapshot, *(each for union in unions for each in typing.get_args(union))]
    ):
        walk(kind)
    assert "Queue" in {kind.cls.__name__ for kind in seen.values() if hasattr(kind, "cls")}
