import json
from pathlib import Path

import jsonschema
import msgspec
import pytest
from ruamel.yaml import YAML

from xce.model import config_file
from xce.model.config import Config, Queue
from xce.model.errors import BadInput

GOLDEN = Path(__file__).parents[1] / "golden"
FULL_RESPELT = """\ufeff---\r
queues:
    urgent: {preempts: [idle, normal, idle], priority: +90, default: no, groups: [chip], users: [ada],
             defaults: {rerun: no, mem: 1024M, time: 600s},
             maximums: {resources: {vcs: 1}, hosts: 2, gpus: 1, mem: 64GiB, cpus: 8, time: 60m}}
    "idle": {priority: '-5', starter: "/usr/bin/nice", starter_timeout: 60s, when_preempted: Requeue,
             run_window: [Sat-Sun, Mon-Fri 19:00-07:00], preempt_signal: SIGUSR2, preempt_grace: 120s,
             host_groups: [big], hosts: ["node[01-16]"]}
    normal: {description: "Everyday work", default: True, priority: 040}   # a comment
shared_resources: {matlab: 2, vcs: 10}
host_groups: {big: ["big*"]}
hosts: {"gpu*": {gpus: {0: a100}, resources: {scratch: 2}, variables: {os: rhel9}, type: x86_64, busy_load: 07.50}}
reservations: {upgrade: {hosts: ["*"], end: 2030-02-01 06:00, start: 2030-01-31 22:00}}
limits: {everybody: {resources: {vcs: 4}, mem: 1024G, jobs: 100, per: [queue, user]}}
fair_share: {groups: {chip: {projects: {tapeout: {shares: 4}}, shares: 3}}, weights: {gpus: 8}, half_life: 24h}
projects: {tapeout: {groups: [chip], users: []}}
groups: {chip: {unix_groups: [eda], users: [ada]}}
releasable: [vcs]
resource_probe: /etc/xce/lmstat-probe vcs=VCSRuntime_Net
resource_probe_timeout: 20000ms
resource_probe_interval: 60s
probed_resources: [vcs, vcs]
checkout_within: 300s
time_zone: Europe/Oslo
placement: Spread
policy: FCFS
recording_limit: 0.5 GiB
operators: ["ada"]
certificate_lifetime: 720h
host_probe_interval: 300s
host_probe_timeout: 10 s
host_probe: '/etc/xce/probe'
epilog_timeout: 120s
epilog: >-
  /bin/sh -c
  'rm -rf /scratch/$XCE_JOB_ID'
prolog_timeout: 0:01:00
prolog: /etc/xce/prolog   # on every host
submit_filter_timeout: 2000ms
submit_filter: "/bin/true --strict"
allow_root_jobs: yes\r
kill_grace: 0:00:10
lost_after: 120 minutes
worker_resync_timeout: 45000ms
worker_resync_window: 1:30:00
inactive_heartbeat_count: 4
heartbeat_interval: 1.5s
"""
# What the schema refuses too.
MALFORMED = {
    "kill_grace: 0\nheartbeat_intervall: 2s": "2: heartbeat_intervall: unknown key. Did you mean 'heartbeat_interval'?",
    "queues:\n  a:\n\n    priorty: 1": "4: queues.a.priorty: unknown key. Did you mean 'priority'?",
    "# why\nlost_after: 30": "2: lost_after: '30' needs a unit",
    "lost_after:": "1: lost_after: has no value",
    "recording_limit: lots": "1: recording_limit: 'lots' is not a size",
    "inactive_heartbeat_count: 1": "1: inactive_heartbeat_count: must be at least 2",
    "allow_root_jobs: maybe": "1: allow_root_jobs: 'maybe' is neither true nor false",
    "shared_resources:\n  a: 1\n  b: 1.5": "3: shared_resources.b: '1.5' is not a whole number",
    "shared_resources:\n  a b: 1": "2: shared_resources.a b: 'a b' is not a valid name",
    "queues: [a]": "1: queues: expected lines like 'key: value'",
    "queues:\n  a: {preempts: b}": "2: queues.a.preempts: expected a list",
}
UNUSABLE = {
    "heartbeat_interval: 0": "1: heartbeat_interval: must be at least 10ms",
    "shared_resources: {slots: 1}": "1: shared_resources.slots: every host has a resource of this name",
    "prolog: setup.sh": "1: prolog: must begin with the absolute path of a program",
    "epilog: /bin/rm -r /scratch/$XCE_JOB_ID": "1: epilog: no shell reads this line, so '$' would do nothing",
    "queues:\n  a:\n    starter: /bin/env 'a": "3: queues.a.starter: has a quote that is not closed",
    "prolog_timeout: 0": "1: prolog_timeout: must be at least 10ms",
    "queues: {}": "1: queues: name at least one queue",
    "queues:\n  a: {default: true}\n  b: {default: true}": "3: queues.b.default: 'a' is the default already",
    "queues:\n  normal:\n  b:\n    preempts: [norml]": "4: queues.b.preempts: there is no other queue 'norml'. Did you",
    "lost_after: 1m\nlost_after: 2m": '2: found duplicate key "lost_after"',
    "lost_after:1m\nkill_grace: 1s": "2: unexpected colon. Check the indentation, and that a plain space follows",
    "queues:\n  null: {}": "1: queues: a key is empty or null",
    "# a\n# caf\udce9\n": "2: this is not text in UTF-8",
    "queues:\n\ta:": "2: found a tab",
    "lost_after: 1m\n---\nkill_grace: 1s": "2: expected a single document",
}


def parse(text):
    return config_file.parse(text.encode(errors="surrogateescape"), "x.yaml")


def schema_accepts(text):
    return jsonschema.Draft202012Validator(config_file.schema()).is_valid(YAML(typ="safe").load(text))


@pytest.mark.parametrize("name", ["minimal", "full"])
def test_the_golden_files_fit_the_schema_and_build_to_the_golden_bytes(name):
    text, built = (GOLDEN / f"{name}.yaml").read_text(), (GOLDEN / f"{name}.bin").read_bytes()
    jsonschema.Draft202012Validator.check_schema(config_file.schema())
    assert schema_accepts(text)
    assert config_file.build(parse(text)) == built
    assert config_file.parse(built, "x.bin") == parse(text)


def test_the_minimal_file_has_the_defaults_and_the_full_one_sets_every_key():
    assert parse((GOLDEN / "minimal.yaml").read_text()) == parse("") == Config()
    full = parse((GOLDEN / "full.yaml").read_text())
    for default, values in (Config(), [full]), (Queue(), full.queues.values()):
        for key in default.__struct_fields__:
            assert any(getattr(value, key) != getattr(default, key) for value in values), key


def test_other_spellings_in_another_order_build_to_the_same_bytes():
    assert config_file.build(parse(FULL_RESPELT)) == (GOLDEN / "full.bin").read_bytes()


def test_a_bare_zero_is_a_size_and_a_duration_for_the_schema_too():
    assert schema_accepts(text := "recording_limit: 0\nkill_grace: 0")
    assert parse(text) == parse("recording_limit: 0G\nkill_grace: 0s")


def test_names_that_look_like_numbers_stay_as_written_and_survive_being_shown():
    config = parse(
        "queues: {007: {description: 1.10}, 2030_01: {preempts: [007], priority: 40}, true: {}, 2030-01-02: {}}"
    )
    assert list(config.queues) == ["007", "2030_01", "true", "2030-01-02"]
    assert config.queues["007"].description == "1.10"
    assert parse(config_file.to_yaml(msgspec.json.decode(msgspec.json.encode(config)))) == config


def test_settings_that_were_shown_as_json_can_be_read_again():
    config = parse("queues: {a: {description: 🚀 é}}")
    assert config_file.build(parse(json.dumps(msgspec.to_builtins(config)))) == config_file.build(config)


@pytest.mark.parametrize("text", ["%YAML 1.3\n---", "queues: !!omap [a: 1, a: 2]", "- " * 600])
def test_what_the_yaml_library_chokes_on_is_bad_input(text):
    with pytest.raises(BadInput, match=r"x\.yaml cannot be read as YAML: \w"):
        parse(text)


def test_build_never_writes_over_its_source_and_a_dash_is_standard_output(cluster):
    (cluster.work / "x.yaml").write_text(text := (GOLDEN / "full.yaml").read_text())
    assert "write over x.yaml" in cluster.xce("config", "build", "x.yaml", "-o", "./x.yaml", status=2).stderr
    assert (cluster.work / "x.yaml").read_text() == text
    assert cluster.xce("config", "build", "x.yaml", "-o", "-", text=False).stdout == (GOLDEN / "full.bin").read_bytes()


def test_queues_may_share_settings_through_an_anchor():
    queues = parse("queues:\n  a: &base {priority: &p 7, default: &no false}\n  b: {<<: *base, description: x}").queues
    assert queues == {"a": Queue(7), "b": Queue(7, description="x")}


@pytest.mark.parametrize(("text", "message"), (MALFORMED | UNUSABLE).items())
def test_an_error_names_the_file_the_line_and_the_key(text, message):
    with pytest.raises(BadInput) as error:
        parse(text)
    assert str(error.value).startswith(f"x.yaml:{message}")


@pytest.mark.parametrize("text", MALFORMED)
def test_the_schema_refuses_what_is_malformed(text):
    assert not schema_accepts(text)


def test_a_built_file_with_any_byte_changed_or_cut_off_is_refused():
    built = (GOLDEN / "full.bin").read_bytes()
    for place in range(len(config_file.BUILT.magic), len(built)):
        for damaged in built[:place], built[:place] + bytes([built[place] ^ 0x40]) + built[place + 1 :]:
            with pytest.raises(BadInput, match=r"x\.bin"):
                config_file.parse(damaged, "x.bin")
