"""Machines that join with a token, and peers that must be refused."""

import os
import socket
import ssl
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import structs

from tests.faults.site import Site, await_log, end, freeze, outcome
from tests.harness import PATIENCE, until
from xce.home import Home, short_path
from xce.model.address import parse_address
from xce.net import tls
from xce.net.enrolment import parse_token
from xce.protocol.framing import frame


@pytest.fixture
def site(cluster):
    return Site(cluster)


def refusal(cluster, *options, at="elsewhere", status=1, role="worker"):
    return cluster.xce(role, *options, env=cluster.machine(at), status=status).stderr


def test_a_token_brings_in_one_machine_once_and_only_in_its_time(cluster, site):
    token = cluster.invite("node")
    assert "not a whole token" in refusal(cluster, "--join", token[:-9], status=2)
    assert "is for a worker" in refusal(cluster, "--join", token, role="scheduler", status=2)
    assert "for a host called node" in refusal(cluster, "--join", token, "--name", "other", status=2)
    forged = structs.replace(parse_token(token), secret=os.urandom(24))
    assert "unknown, used or expired" in refusal(cluster, "--join", forged)
    wrapped = f" {token[:80]}\r\n{token[80:]}\n"  # as it is copied from a terminal
    worker = cluster.start_worker("node", "--join", wrapped, env=cluster.machine("node"))
    assert cluster.xce("run", "--", "sh", "-c", "echo $XCE_HOSTS").stdout == "node\n"
    assert not tls.key_path(Home(cluster.machine("node")["XCE_HOME"])).exists()
    assert "--trusted" in cluster.xce("jobs", env=cluster.machine("node"), status=1).stderr

    assert "unknown, used or expired" in refusal(cluster, "--join", token)
    assert "unknown, used or expired" in refusal(cluster, "--join", cluster.invite("late", "--expires", "1ms"))
    await_log(site.primary, "refused to enrol 127.0.0.1")
    for again in ("--join", token), ():  # a service file may keep the token, or not
        end(worker)
        worker = cluster.start("worker", *again, env=cluster.machine("node"))
        await_log(worker, "as node, in term")
    assert "in SQLite" in cluster.xce("host", "invite", "far", "--role", "controller", status=1).stderr


def test_a_revoked_or_expired_certificate_is_refused_until_its_machine_is_invited_again(cluster, site):
    worker, latch = cluster.join_worker("node"), cluster.latch()
    job = cluster.submit(f"echo >> runs; {latch.wait}; exit 4")
    cluster.await_lines("runs")
    unused = cluster.invite("node")
    assert "`xce host forget node`" in cluster.xce("host", "revoke", "node").stdout
    assert worker.wait(PATIENCE) == 1
    assert "the certificate of node is revoked" in worker.log.read_text()
    assert "unknown, used or expired" in refusal(cluster, "--join", unused, at="node")

    key, identity = Ed25519PrivateKey.generate(), tls.Identity("worker", "node", False, 2**50)
    expired = tls.Authority(Home(str(cluster.home))).issue(
        identity, key.public_key().public_bytes_raw(), timedelta(hours=-1)
    )
    home = Home(cluster.machine("node")["XCE_HOME"])
    tls.identity_path(home, "worker", "node").write_bytes(tls.private_pem(key) + expired)
    assert "certificate has expired. Get a token" in refusal(cluster, at="node")
    assert not talk(site.addresses[0], tls.context(home, "worker", "node"), b"")
    await_log(site.primary, "refused a connection from 127.0.0.1: certificate has expired")

    latch.open()
    cluster.join_worker("node")
    assert outcome(cluster.ended(job)) == ("EXIT", "failed", 4, 1)


def talk(address, context, data):
    """Sends the data, and returns the answer, which is empty if the controller hangs up."""
    with (
        socket.create_connection(parse_address(address), PATIENCE) as plain,
        suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(plain) if context else plain as connection,
    ):
        connection.sendall(data)
        return connection.recv(1 << 16)
    return b""


def test_bad_frames_and_silent_peers_are_refused_with_a_reason_and_hold_up_nobody(cluster, site):
    home, (address,), primary = Home(str(cluster.home)), site.addresses, site.primary
    member = tls.context(home, "worker", "odd")
    stranger = tls.anonymous_context(Path(home.tls, "ca.pem").read_text())
    with ExitStack() as stack:
        silent = [stack.enter_context(socket.create_connection(parse_address(address), PATIENCE)) for _ in range(200)]
        silent[:2] = [stack.enter_context(each.wrap_socket(silent[i])) for i, each in enumerate((member, stranger))]
        talk(address, None, b"GET / HTTP/1.1\r\n\r\n")
        assert not talk(address, member, frame(os.urandom(50)))
        assert not talk(address, member, b"\x7f\xff\xff\xff")
        assert not talk(address, stranger, b"\0\1\0\0")
        cluster.join_worker("node")
        assert cluster.xce("run", "--", "echo", "served").stdout == "served\n"
        for reason in "HTTP_REQUEST", "a message cannot be read", "2147483647 bytes", "65536 bytes":
            await_log(primary, reason)
        for connection in silent:
            with suppress(ConnectionError):
                assert connection.recv(1) == b""
    for reason in "handshake is taking longer", "worker odd is gone: it said nothing":
        await_log(primary, reason)


def test_bad_frames_and_silence_on_a_local_socket_are_refused_and_hold_up_nobody(cluster, site):
    daemons = {cluster.env["XCE_HOME"]: site.primary}
    daemons[cluster.machine("login")["XCE_HOME"]] = cluster.join_worker("login", trusted=True, slots=0)
    with ExitStack() as stack:

        def send(home, data):
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            with short_path(str(next(Path(home).glob("run/*.sock")))) as path:
                connection.connect(path)
            connection.settimeout(PATIENCE)
            connection.sendall(data)
            return connection

        silent = [send(home, data) for home in daemons for data in (b"", b"\0\0\0\x09{") * 50]
        for home, daemon in daemons.items():
            assert b"cannot take this request" in send(home, frame(b"\xff{")).recv(1 << 16)
            as_somebody = frame(b'{"op": "Status", "user": "somebody"}')
            assert b"unknown field `user`" in send(home, as_somebody).recv(1 << 16)
            assert b"over the limit" in send(home, b"\x7f\xff\xff\xff").recv(1 << 16)
            await_log(daemon, f"refused a command of user {os.geteuid()}: a frame of 2147483647 bytes")
            cluster.xce("jobs", env={"XCE_HOME": home})
        assert {connection.recv(1) for connection in silent} == {b""}
    for daemon in daemons.values():
        await_log(daemon, "it asked nothing")


def test_a_login_host_serves_commands_and_a_spare_scheduler_takes_over(cluster, site):
    cluster.join_worker("node")
    cluster.join_worker("login", trusted=True, slots=0, env={"XCE_NO_CGROUPS": "1"})
    assert "Worker login" not in cluster.xce("doctor", status=None).stdout  # it runs no job, so it needs no cgroups
    assert "leave out --trusted" in cluster.xce("host", "invite", "s", "--role=scheduler", "--trusted", status=2).stderr
    token, login = cluster.invite("spare", "--role", "scheduler"), cluster.machine("login")
    cluster.start("scheduler", "--join", token, env=cluster.machine("spare"))
    await_log(site.primary, "scheduler spare waits behind")
    assert cluster.xce("run", "--", "sh", "-c", "echo $XCE_HOSTS", env=login).stdout == "node\n"
    site.configure("heartbeat_interval: 1s\ninactive_heartbeat_count: 3")
    freeze(site.scheduler.pid)
    assert cluster.xce("run", "--", "sh", "-c", "exit 3", env=login, status=3)
    assert cluster.daemon("scheduler")["name"] == "spare"
    cluster.xce("backup", "saved", env=login)


def test_draining_closes_a_host_and_waits_for_its_jobs(cluster, site):
    cluster.start_worker()
    latch = cluster.latch()
    running = cluster.submit(latch.wait)
    cluster.await_state(running, "RUN")
    assert "w1" in cluster.xce("host", "drain", "w1", "--timeout", "100ms", status=1).stderr
    waiting, drain = cluster.submit("true"), cluster.popen("host", "drain", "w1")
    latch.open()
    until(lambda: drain.poll() == 0, "the drain to end")
    assert [cluster.job(job)["state"] for job in (running, waiting)] == ["DONE", "PEND"]
    assert cluster.host("w1")["status"] == ["CLOSED"]
