"""TLS, another machine, and clients that take more than their share."""

import socket
import ssl
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.api.tools import Api, connect, files_with, start_server, token
from tests.faults.site import Site
from tests.harness import PATIENCE, kill, until
from xce.api import limits

pytestmark = pytest.mark.slow


def test_on_another_machine_it_joins_serves_tls_and_holds_no_secret(cluster):
    Site(cluster)
    cluster.start_worker()
    job = cluster.submit("echo swordfish", "--env", "PASSWORD=swordfish")
    cluster.xce("wait", job)
    machine = cluster.machine("web1")
    assert "no cluster" in cluster.xce("api", env=machine, status=1).stderr
    server = start_server(cluster, "--join", cluster.invite("web1", "--role", "api"), env=machine)
    home = Path(machine["XCE_HOME"])
    assert server.url.startswith("https://127.0.0.1:")
    api = Api(server.url, token(cluster), verify=ssl.create_default_context(cafile=home / "api/https.pem"))
    assert api.get(f"/jobs/{job}/logs") == "swordfish\n"
    assert api.wait(api.submit("echo swordfish")) == {"DONE": 1}
    assert cluster.json("status")["api"] == server.url
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        Api(server.url, api.token).get("/jobs")
    assert not files_with(b"swordfish", home)

    refusal = cluster.xce("api", "--listen", "127.0.0.1:0", "--cert", home / "api/https.pem", status=2).stderr
    assert "a certificate and its unencrypted key" in refusal
    proxied = start_server(
        cluster, "--listen", "127.0.0.1:0", "--cert", home / "api/https.key", "--url", "https://xce.test/"
    )
    assert proxied.url == "https://xce.test"
    cluster.xce("host", "revoke", "web1")
    assert server.wait(PATIENCE) == 1
    assert "revoked" in server.log.read_text()


def test_a_personal_clusters_server_waits_for_its_first_call_and_keeps_its_port(personal):
    pid = personal.daemon("api")["pid"]
    assert "uvloop" not in Path(f"/proc/{pid}/maps").read_text()
    assert "only on loopback" in personal.xce("api", "--listen", "0.0.0.0:0", status=2).stderr
    api = connect(personal)
    job = api.submit(hold=True)
    kill(pid)
    until(lambda: personal.json("status")["api"] and personal.daemon("api")["pid"] != pid, "another server")
    assert api.get(f"/jobs/{job}")["state"] == "HELD"
    personal.xce("down")
    assert not personal.processes()


def test_streams_are_limited_and_stalled_clients_are_dropped(personal):
    api = connect(personal)
    job = api.submit("head -c 60000000 /dev/zero")
    api.wait(job)
    port = int(api.url.rpartition(":")[2])

    def is_served(connection):
        """The server's end, as the kernel has it."""
        ends = f"0100007F:{port:04X} 0100007F:{connection.getsockname()[1]:04X} 01"
        return ends in Path("/proc/net/tcp").read_text()

    with ExitStack() as stack:

        def send(text):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE))
            connection.sendall(text.encode())
            return connection

        def ask(path):
            return send(f"GET /api/v1/{path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {api.token}\r\n\r\n")

        stalled = [ask(f"jobs/{job}/logs"), send("GET /healthz HTT"), send("")]
        assert stalled[0].recv(12) == b"HTTP/1.1 200"
        streams = [ask("events?status_only=true") for _ in range(limits.STREAMS_PER_USER + 4)]
        statuses = [stream.recv(12)[-3:] for stream in streams]
        assert sorted(statuses) == [b"200"] * (limits.STREAMS_PER_USER - 1) + [b"429"] * 5
        patient = streams.pop(statuses.index(b"200"))
        for stream in streams:
            stream.close()
        until(lambda: api.http.get(f"/jobs/{job}/wait").status_code == 200, "the streams to be let go")
        assert all(map(is_served, stalled))
        until(lambda: not any(map(is_served, stalled)), "the stalled clients to be dropped")
        assert is_served(patient)
