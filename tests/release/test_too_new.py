"""What a later release stored is refused, and left as it is."""

import base64
import json
import shutil
import zipfile

import pytest

from tests.harness import free_port, until
from tests.release import fixtures, stored

NEWER = 99
slow = pytest.mark.slow


@pytest.fixture
def folder(cluster, tmp_path):
    fixtures.unpack(fixtures.releases()[-1], tmp_path)
    path = cluster.home / "cluster.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"controllers": [f"127.0.0.1:{free_port()}"]}))
    return tmp_path


def files(folder):
    """Less the logs of daemons, and the locks that they take."""
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix not in (".log", ".lock", ".daemon"))
    return {path: path.read_bytes() for path in paths}


def with_newer_header(data, start=0):
    """The format follows the eight bytes of the magic word."""
    return data[: start + 8] + NEWER.to_bytes(2) + data[start + 10 :]


def header(path):
    data = path.read_bytes()
    path.write_bytes(with_newer_header(data, data.index(b"XCE")))


def database(path):
    stored.query(path, f"PRAGMA user_version = {NEWER}")


def document(path):
    first, *rest = path.read_text().splitlines() if path.suffix == ".jsonl" else [path.read_text()]
    path.write_text("".join(f"{line}\n" for line in (json.dumps(json.loads(first) | {"format": NEWER}), *rest)))


def last_entry(path):
    position, data = [*stored.entries(path.parents[2]).items()][-1]
    stored.query(path, f"INSERT INTO entries VALUES ({position + 1}, x'{with_newer_header(data).hex()}')")


def copy_of(source, change):
    def make(path):
        path.parent.mkdir(exist_ok=True)
        change(shutil.copy(path.parents[2] / source, path) and path)

    return make


def member(name, change):
    def make(path):
        (part := path.with_name(name)).write_bytes(zipfile.ZipFile(path).read(name))
        change(part)
        fixtures.replace_members(path, {name: part.read_bytes()})
        part.unlink()

    return make


def token(path):
    data = base64.urlsafe_b64decode(path.read_text() + "==")
    path.write_bytes(base64.urlsafe_b64encode(with_newer_header(data)))


CONTROLLER, WORKER, RESTORE = "controller", "worker --name w1", "restore PATH --force"
CASES = {
    "cluster file": ("home/cluster.json", document, CONTROLLER),
    "built configuration": ("xce.bin", header, "config check PATH"),
    "recording": ("home/recording/*.rec", header, "sim replay"),
    "export": ("recording.jsonl", document, "sim replay PATH"),
    "invitation": ("invitation", token, "worker --join TEXT"),
    "backup": ("backup.xce", member("xce-backup.json", document), RESTORE),
    "backup's snapshot": ("backup.xce", member("snapshot", header), RESTORE),
    "backup's history": ("backup.xce", member("history.db", database), RESTORE),
}
OF_DAEMONS = {
    "log": ("home/state/log.db", database, CONTROLLER),
    "entry": ("home/state/log.db", last_entry, CONTROLLER),
    "snapshot": ("home/state/snapshot", header, CONTROLLER),
    "history": ("home/state/history.db", database, CONTROLLER),
    "first configuration": ("home/state/initial-config", header, CONTROLLER),
    "etcd's settings": ("home/state/store.json", copy_of("store.json", document), CONTROLLER),
    "API server's history": ("home/api/history.db", copy_of("home/state/history.db", database), "api"),
    "spool": ("home/workers/w1/spool/*", header, WORKER),
    "launcher's note": ("home/workers/w1/launchers/*", header, WORKER),
    "stray processes": ("home/workers/w1/strays", header, WORKER),
}


@pytest.mark.parametrize(
    ("pattern", "change", "command"),
    [pytest.param(*case, id=name, marks=[slow] * (name in OF_DAEMONS)) for name, case in (CASES | OF_DAEMONS).items()],
)
def test_23_a_newer_format_is_refused_untouched(cluster, folder, pattern, change, command):
    path = max((path for path in folder.glob(pattern) if path.stat().st_size), default=folder / pattern)
    change(path)
    before = files(folder)
    words = [path if word == "PATH" else path.read_text() if word == "TEXT" else word for word in command.split()]
    refusal = cluster.xce(*words, status=None)

    last_words = refusal.stderr.splitlines()[-1]
    assert refusal.returncode and f"has format {NEWER}, but this XCE reads up to" in last_words, last_words
    assert "Upgrade XCE" in last_words and (str(path) in last_words or change is token), last_words
    after = files(folder)
    assert [file for file in before if after.get(file) != before[file]] == []
    assert [file for file in after.keys() - before.keys() if file.suffix != ".pem" and "api" not in file.parts] == []
    path.unlink()  # the harness reads the launchers' notes


@slow
def test_23_a_scheduler_works_on_but_leaves_a_newer_recording_alone(cluster, folder):
    recording = folder / "home/recording"
    header(max(recording.iterdir()))
    before = files(recording)
    cluster.start("controller")
    cluster.start("scheduler")
    (fault,) = until(lambda: [each for each in cluster.json("status")["faults"] if "record" in each], "the fault")
    assert f"has format {NEWER}" in fault and "Scheduling goes on" in fault
    assert files(recording) == before
