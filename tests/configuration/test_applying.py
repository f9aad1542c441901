import json
import signal
from pathlib import Path

import jsonschema
from ruamel.yaml import YAML

from tests.commands.tools import await_text
from tests.rejoin.harness import Cluster
from xce.model import config_file
from xce.model.attempt import Status
from xce.protocol import daemons, keeper, requests
from xce.worker.core import HangUp

GOLDEN = Path(__file__).parents[1] / "golden"


def test_what_is_applied_is_shown_and_an_error_leaves_it_running(personal):
    assert "is valid" in personal.xce("config", "check", GOLDEN / "full.yaml").stdout
    assert "is empty" in personal.xce("config", "check", "/dev/null").stderr
    assert "is empty" in personal.xce("config", "apply", "/dev/null", status=2).stderr
    personal.xce("config", "apply", GOLDEN / "full.bin")
    shown = personal.xce("config", "show").stdout
    personal.xce("config", "build", "-", "-o", "shown.bin", input=shown)
    assert (personal.work / "shown.bin").read_bytes() == (GOLDEN / "full.bin").read_bytes()
    assert personal.json("config", "show")["shared_resources"] == {"vcs": 10, "matlab": 2}

    (personal.work / "bad.yaml").write_text("kill_grace: 1s\nlost_afer: 1m\n")
    for action in ["check"], ["apply"], ["build", "-o", "bad.bin"]:
        said = personal.xce("config", *action, "bad.yaml", status=2).stderr
        assert said == "xce: bad.yaml:2: lost_afer: unknown key. Did you mean 'lost_after'?\n"
    assert not (personal.work / "bad.bin").exists()
    personal.submit("true", "--hold", "--queue", "idle")
    said = personal.xce("config", "apply", GOLDEN / "minimal.yaml", status=1).stderr
    assert "Queue 'idle' cannot be removed while it holds jobs" in said
    assert personal.xce("config", "show").stdout == shown


def test_a_change_reaches_a_running_worker_and_the_job_that_it_runs(personal):
    personal.configure("kill_grace: 1h")
    worker = personal.daemon("worker")
    job = personal.submit("trap 'echo no' TERM; echo up; while :; do sleep 0.05; done", "--output", "out")
    await_text(personal.work / "out", "up")
    personal.xce("cancel", job)
    await_text(personal.work / "out", "no")
    assert personal.job(job)["state"] == "RUN"
    personal.configure("kill_grace: 10ms")
    personal.xce("wait", job, "--timeout", "60s", status=1)
    assert personal.job(job)["signal"] == signal.SIGKILL
    assert personal.daemon("worker") == worker


def test_the_rejoin_settings_go_from_yaml_through_the_schema_and_the_binary_to_the_cores(cluster):
    text = (
        "heartbeat_interval: 500ms\ninactive_heartbeat_count: 7\nworker_resync_window: 13s\nworker_resync_timeout: 2s"
    )
    schema, settings = json.loads(cluster.xce("config", "schema").stdout), YAML(typ="safe").load(text)
    jsonschema.validate(settings, schema)
    cluster.xce("config", "build", "-", "-o", "xce.bin", input=text, program="xceadmin")

    cores = Cluster()
    host = cores.add_host()
    cores.ask(requests.ApplyConfig, config_file.parse((cluster.work / "xce.bin").read_bytes(), "xce.bin"))
    for core in host.worker, host.keeper:
        assert {key: getattr(core.config, key) for key in settings} == settings

    # The interval: a heartbeat every half second.
    before = len(host.up.of(daemons.Heartbeat))
    cores.wait(3)
    assert len(host.up.of(daemons.Heartbeat)) - before == 6

    # The window: the keeper answers for an acknowledged outcome for 13 s.
    def status():
        host.keeper.receive(keeper.Ask("token", (attempt,), False), host.now)
        (action,) = host.keeper.drain()
        return action.message.findings[0].status

    host.finish(attempt := cores.start(host))
    cores.wait(12.5)
    assert status() is Status.FINISHED_OK
    cores.wait(1)
    assert status() is Status.UNRECOGNIZED

    # The timeout: the controller gives a round 2 s.
    cores.start(host)
    host.disconnect()
    host.connect_with_a_slow_keeper()
    cores.wait(1.5)
    assert cores.flags(host) == ["RECONCILING"]
    cores.wait(1)
    assert cores.flags(host) != ["RECONCILING"]

    # The count: the worker bears 7 intervals of silence.
    host.release(host.from_keeper)
    host.disconnect()
    host.connect()
    host.worker.tick(cores.now + 3.25)
    assert not [action for action in host.worker.drain() if isinstance(action, HangUp)]
    host.worker.tick(cores.now + 3.75)
    assert [type(action) for action in host.worker.drain()] == [HangUp]
