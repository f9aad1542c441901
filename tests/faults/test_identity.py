"""Who may join a cluster, and under which name."""

import shutil
import socket
import ssl
from contextlib import suppress

import pytest
from msgspec import msgpack

from tests.faults.site import await_log, note_of, outcome
from tests.harness import PATIENCE, until
from xce.cli import new_home
from xce.home import Home
from xce.model.address import parse_address
from xce.model.attempt import Finding, Status
from xce.model.config import Config
from xce.model.host import HostInfo
from xce.net import tls
from xce.protocol.daemons import Join, Subscribe, Update
from xce.protocol.framing import frame


def test_a_worker_whose_certificate_names_another_host_is_refused(cluster, site):
    tls.context(Home(str(cluster.home)), "worker", "w1")
    shutil.copy(cluster.home / "tls" / "worker-w1.pem", cluster.home / "tls" / "worker-w2.pem")
    assert "the certificate of w1 cannot speak for w2" in cluster.xce("worker", "--name", "w2", status=1).stderr
    assert cluster.json("hosts") == []


def test_a_worker_cannot_end_a_job_on_another_host(cluster, site):
    cluster.start_worker()
    latch = cluster.latch()
    job = cluster.submit(f"{latch.wait}; exit 5")
    forged = Finding(note_of(cluster, job)[1].attempt, Status.FINISHED_OK, 1, 2, 0)
    join = Join("odd", HostInfo({"slots": 0}, "boot", "spool"), holds_attempts=False, generation=0)
    with (
        socket.create_connection(parse_address(site.addresses[0]), PATIENCE) as plain,
        tls.context(Home(str(cluster.home)), "worker", "odd").wrap_socket(plain) as connection,
    ):
        for message, answer in (join, b"Joined"), (Update((forged,)), b"Acknowledge"):
            connection.sendall(frame(msgpack.encode(message)))
            until(lambda answer=answer: answer in connection.recv(1 << 16), answer)
    assert cluster.job(job)["state"] == "RUN"
    latch.open()
    assert outcome(cluster.ended(job)) == ("EXIT", "failed", 5, 1)


@pytest.fixture
def other_home(tmp_path):
    home = Home(str(tmp_path / "other"))
    with new_home.exclusively(home):
        new_home.create(home, [], Config())
    return home


def answer_to_subscription(address, context):
    answer = b""
    with (
        socket.create_connection(parse_address(address), PATIENCE) as plain,
        suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(plain) as connection,
    ):
        connection.sendall(frame(msgpack.encode(Subscribe(0, 0))))
        while part := connection.recv(1 << 16):
            answer += part
            if b"SnapshotPart" in answer:
                break
    return answer


def test_only_a_scheduler_with_this_clusters_certificate_gets_the_feed(cluster, site, other_home):
    home, (address,) = Home(str(cluster.home)), site.addresses
    anonymous = ssl.create_default_context(cafile=f"{home.tls}/ca.pem")
    anonymous.check_hostname = False
    foreign = tls.context(other_home, "scheduler", "s")
    foreign.load_verify_locations(f"{home.tls}/ca.pem")  # so that the refusal is the controller's

    assert b"it has no certificate" in answer_to_subscription(address, anonymous)
    assert answer_to_subscription(address, foreign) == b""
    assert answer_to_subscription(address, tls.context(home, "worker", "w1")) == b""
    assert b"SnapshotPart" in answer_to_subscription(address, tls.context(home, "scheduler", "s"))
    await_log(site.primary, "refused a connection from 127.0.0.1: ")
    await_log(site.primary, "refused worker w1: it began with Subscribe")
