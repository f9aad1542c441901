"""Real daemons on what each release stored."""

import asyncio
import json
from base64 import b64decode
from contextlib import closing

import pytest
from aetcd import rpc
from msgspec import msgpack

from tests.etcd_cluster import Etcd
from tests.harness import PATIENCE, free_port, until
from tests.release import machine, stored
from tests.release.stored import differences
from xce.home import Home
from xce.net import dial, tls
from xce.store.etcd_client import EtcdClient
from xce.store.settings import EtcdSettings

pytestmark = pytest.mark.slow

# By the first word of a job's name.
OUTCOMES = {
    "done": ("DONE", None, 0),
    "exit3": ("EXIT", "failed", 3),
    "exit5": ("EXIT", "failed", 5),
    "exit7": ("EXIT", "failed", 7),
    "lost": ("EXIT", "lost", None),
    "pending": ("PEND", None, None),
}


@pytest.fixture
def rebooted(release):
    """The machine that the fixture is from."""
    if not machine.is_possible():
        pytest.skip("needs user namespaces")
    with closing(machine.Machine(release.folder, boot=2)) as made:
        yield made
        print(logs := made.logs())
    assert "Traceback" not in logs


def start_controller(cluster):
    """At a port that is free here. Returns its address."""
    path, address = cluster.home / "cluster.json", f"127.0.0.1:{free_port()}"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"controllers": [address]}))
    cluster.start_controller(address)
    return address


def assert_nothing_lost_from(release, cluster, *subjects):
    now = stored.look(cluster)
    lost = [*differences({name: release.seen[name] for name in subjects or now}, now)]
    assert not lost, "\n".join(lost)


async def rejoin_as_w2(release, address):
    """Says the very bytes that the release's worker did, until its outcome is acknowledged."""
    said = {msgpack.decode(body)[0]: body for body in stored.frames(release.folder / "wire/rejoin.sent")[::-1]}
    heard = [msgpack.decode(body) for path in release.folder.glob("wire/*.received") for body in stored.frames(path)]
    fields_needed = {message[0]: len(message) for message in heard}
    context = tls.context(Home(str(release.folder / "w2-home")), "worker", "w2")
    link = (await dial.connect(address, context, bytes)).recoded(msgpack.decode, bytes)
    with closing(link):
        link.send(said["Seek"])
        while (await link.receive())[0] != "Leading":
            pass
        link.send(said["Join"])
        while (message := await link.receive())[0] != "Acknowledge":
            assert message[0] in release.seen["known to workers"] and message[0] != "Refused", message
            assert len(message) >= fields_needed.get(message[0], 0), message
            if message[0] == "QueryPage":
                tag, _, *report = msgpack.decode(said["ReportPage"])
                link.send(msgpack.encode([tag, message[1], *report]))


def test_23_an_upgrade_meets_old_state_and_an_older_worker(release, rebooted):
    address = start_controller(rebooted)
    assert_nothing_lost_from(release, rebooted)

    asyncio.run(asyncio.wait_for(rejoin_as_w2(release, address), PATIENCE))
    (rebooted.work / "open").touch()
    rebooted.start("scheduler")
    rebooted.start_worker("w1", "--resource", "w1=100", slots=16)
    rebooted.xce("release", "--state", "HELD")
    rebooted.xce("queue", "resume", "night")

    def settled():
        rows = rebooted.json("jobs", "--all")
        return all(row["finished_at"] or row["name"].startswith("pending") for row in rows) and rows

    for before, now in zip(release.seen["jobs"], until(settled, "the jobs to end"), strict=True):
        if before["finished_at"]:
            assert [*differences(before, now)] == []
        else:
            kind = now["name"].replace(".", "-").partition("-")[0]
            assert (now["state"], now["reason"], now["exit_code"]) == OUTCOMES[kind], now
            assert now["attempt"] == before["attempt"] + (kind == "done"), now
    assert rebooted.charged() == {}
    assert rebooted.submit("true") > max(job["id"] for job in release.seen["jobs"])


def test_the_backup_is_restored(cluster, release):
    cluster.home = release.folder / "new-home"
    cluster.env["XCE_HOME"] = str(cluster.home)
    cluster.xce("restore", release.folder / "backup.xce")
    start_controller(cluster)
    assert_nothing_lost_from(release, cluster, "jobs", "stories", "queues", "config")


def test_the_log_in_etcd(cluster, release):
    async def fill(endpoints):
        client = EtcdClient(EtcdSettings(endpoints))
        for key, value in json.loads((release.folder / "etcd.json").read_text()).items():
            put = rpc.PutRequest(key=key.encode(), value=b64decode(value))
            await client.txn([], [rpc.RequestOp(request_put=put)])
        await client.close()

    for name in "log.db", "snapshot":
        (cluster.home / "state" / name).unlink()
    with Etcd(release.folder / "etcd") as etcd:
        asyncio.run(fill(etcd.endpoints))
        store = json.loads((release.folder / "store.json").read_text()) | {"endpoints": etcd.endpoints}
        (cluster.home / "state/store.json").write_text(json.dumps(store))
        start_controller(cluster)
        assert_nothing_lost_from(release, cluster)
