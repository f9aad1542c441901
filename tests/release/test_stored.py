"""What each release stored opens whole in this one."""

import base64
import io
import json
import typing
import zipfile
import zlib

import msgspec
import pytest
from msgspec import msgpack

from tests.release import fixtures, leaks, machine, stored
from tests.release.stored import differences
from xce import __version__
from xce.model import config_file, facts
from xce.model.attempt import Ending
from xce.model.config import Config
from xce.model.job import Job
from xce.model.past import Stint
from xce.model.spec import Command
from xce.net import enrolment
from xce.protocol import daemons, keeper
from xce.scheduler import recording
from xce.state import snapshot
from xce.state.apply import apply_entry
from xce.state.effects import JobEvent
from xce.worker.keeper import notes, spool, strays
from xce.worker.keeper.records import Record


def read_whole(data, kind, codec=msgpack):
    """Decoding passes over what it does not know, so the record is encoded again and compared."""
    record = codec.decode(data, type=kind)
    assert [*differences(codec.decode(data), codec.decode(codec.encode(record)), lists_grow=True)] == []
    return record


def contents(data):
    """Of a snapshot, with its pages opened."""
    plain = msgpack.decode(snapshot.SNAPSHOT.unwrap(data, "the snapshot"))
    for name, pages in ("jobs", plain["jobs"][0]), ("blobs", plain["blobs"]):
        plain[name] = {record[0]: record for page in pages for record in msgpack.decode(zlib.decompress(page))}
    return plain | {"runs": {tuple(run[0]): run for run in plain["runs"]}}


def test_this_version_has_a_fixture():
    assert __version__ in fixtures.releases(), "Make it with `python -m tests.release fixture`."


def test_the_snapshot(release):
    data = (release.folder / "home/state/snapshot").read_bytes()
    state = snapshot.decode(data, "the snapshot")
    assert [*differences(contents(data), contents(snapshot.encode(state)), lists_grow=True)] == []
    assert state.runs and state.ended_jobs and any(job.pending for job in state.jobs.values())
    assert all(read_whole(state.blobs[job.spec.command], Command) for job in state.jobs.values() if job.unended)


def test_the_log_leads_to_the_state_and_the_stories_that_the_release_had(release):
    state = snapshot.decode((release.folder / "home/state/snapshot").read_bytes(), "the snapshot")
    reached = contents(zipfile.ZipFile(release.folder / "backup.xce").read("snapshot"))
    events, compared = [], False
    for position, data in stored.entries(release.folder).items():
        entry = read_whole(facts.ENTRY.unwrap(data, "the entry"), facts.Entry)
        if position > state.position:
            happened = (each for each in apply_entry(state, entry) if isinstance(each, JobEvent))
            events += ((each.job, each.index, each.at, each.event) for each in happened)
        if position == reached["position"]:
            now = contents(snapshot.encode(state))
            assert [*differences(reached, now, lists_grow=True)] == []
            compared = now["jobs"].keys() == reached["jobs"].keys() and now["runs"].keys() == reached["runs"].keys()
    assert compared
    told = stored.query(release.folder / "home/state/history.db", "SELECT job, element, at, event FROM events")
    assert events and told[-len(events) :] == events


def test_the_history(release):
    for table, kind, codec in ("jobs", Job, msgpack), ("endings", Ending, msgpack), ("stints", Stint, msgspec.json):
        rows = stored.query(release.folder / "home/state/history.db", f"SELECT * FROM {table}")
        assert [read_whole(row[-1], kind, codec) for row in rows]


def test_the_spool_and_the_launchers_notes(release):
    folder = release.folder / "home/workers/w1"
    for segment in (folder / "spool").iterdir():
        _, *blocks = (spool.BLOCK.unwrap(frame, "the block") for frame in stored.frames(segment))
        assert [read_whole(block, list[Record]) for block in blocks]
    ledger = spool.Spool(str(folder / "spool")).recover()
    on_w1 = {job["id"] for job in release.seen["jobs"] if job["hosts"] == ["w1"] and job["state"] in ("RUN", "SUSP")}
    assert [task.outcome.exit_code for task in ledger.unacknowledged.values()] == [7]
    assert {attempt.job for attempt in (*ledger.running, *ledger.unacknowledged)} == on_w1

    found = {path: note for path in (folder / "launchers").iterdir() if (note := notes.read_note(str(path)))}
    for path, note in found.items():
        data = path.read_bytes()
        assert read_whole(notes.NOTE.unwrap(data[4 : 4 + int.from_bytes(data[:4])], "the note"), notes.Note) == note
    assert {note.attempt for note in found.values() if note.stage is notes.Stage.RUNNING} == ledger.running.keys()


def test_the_stray_processes(release):
    data = (release.folder / "home/workers/w1/strays").read_bytes()
    (lost,) = (job["id"] for job in release.seen["jobs"] if job["name"] == "lost")
    assert [attempt.job for attempt in read_whole(strays.STRAYS.unwrap(data, "it"), strays.ByAttempt)] == [lost]


@pytest.mark.slow
def test_the_recording_and_its_export(cluster, release):
    for path in (release.folder / "home/recording").iterdir():
        with path.open("rb") as file:
            recording.read_header(file, path.name)
            opening, *rounds = (body for _, body in recording.read_frames(file, path.name))
        assert read_whole(opening, recording.Opening) and [read_whole(each, recording.Round) for each in rounds]

    def lines(text):  # a checksum covers the fields that a later release adds
        return [json.loads(line) | {"checksum": 0, "format": 0} for line in text.splitlines()]

    exported = lines((release.folder / "recording.jsonl").read_text())
    for source in "home/recording", "recording.jsonl":
        assert [*differences(exported, lines(cluster.xce("sim", "export", release.folder / source).stdout))] == []
    # A later scheduler may decide otherwise, so it is not verified.
    assert "[sim] PREEMPT" in cluster.xce("sim", "replay").stdout


def test_the_configuration_in_both_forms(release):
    for name in "xce.yaml", "xce.bin":
        config = config_file.parse((release.folder / name).read_bytes(), name)
        assert [*differences(release.seen["config"], json.loads(msgspec.json.encode(config)))] == []
    read_whole(config_file.BUILT.unwrap((release.folder / "home/state/initial-config").read_bytes(), "it"), Config)


def test_the_invitation(release):
    token = enrolment.parse_token((release.folder / "invitation").read_text())
    cluster = json.loads((release.folder / "home/cluster.json").read_text())
    assert (token.cluster, token.name, token.controllers) == (cluster["id"], "w2", cluster["controllers"])


def test_what_its_worker_said_and_heard(release):
    ways = {
        "sent": daemons.ToController | keeper.ToKeeper,
        "received": daemons.ToWorker | keeper.FromKeeper | daemons.Leading | daemons.Credentials,
    }
    frames = [(frame, ways[path.suffix[1:]]) for path in release.folder.glob("wire/*") for frame in stored.frames(path)]
    kinds = {type(read_whole(*each)) for each in frames}
    assert kinds >= {daemons.Enrol, daemons.Join, daemons.ReportPage, daemons.Launch, keeper.Hello, keeper.Tell}
    assert {*release.seen["known to workers"]} <= {kind.__name__ for kind in typing.get_args(daemons.ToWorker)}


def test_it_holds_nothing_of_a_real_machine(release):
    assert leaks.find(release.name, (fixtures.FOLDER / f"{release.name}.zip").read_bytes()) == []
    state = snapshot.decode(zipfile.ZipFile(release.folder / "backup.xce").read("snapshot"), "the backup")
    assert {(job.spec.user, job.spec.submit_host) for job in state.jobs.values()} == {(machine.USER, machine.HOST)}
    assert {(name, host.info.model) for name, host in state.hosts.items()} <= {(f"w{n}", "Example CPU") for n in "123"}


@pytest.mark.parametrize("secret", ["/home/bob/x", "-----BEGIN PRIVATE KEY-----", *leaks.own_names().values()])
def test_a_leak_is_found_however_it_is_packed(secret):
    def zipped(data):
        with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("member", data)
        return file.getvalue()

    def packed(text):
        page = msgpack.encode([zlib.compress(msgpack.encode([text, 1] * 20), 1), bytes(40)])
        return zipped(zipped(b'{"data": "%s"}' % base64.b64encode(page)))

    assert leaks.find("it", packed(secret))
    assert not leaks.find("it", packed("/srv/work/x"))
