"""A real etcd, for tests and benchmarks."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.harness import BIN, free_port, until

HOW_TO_GET_IT = "needs etcd in PATH; on Debian and Ubuntu: apt install etcd-server"


def find_etcd():
    """scripts/get-etcd may have put one in .venv."""
    return shutil.which("etcd") or shutil.which("etcd", path=BIN)


def require_etcd():
    if not find_etcd():
        pytest.skip(HOW_TO_GET_IT)


class Member:
    def __init__(self, folder, name, host, prefix):
        self.name, self.prefix, self.process = name, list(prefix), None
        self.endpoint, self.peer_url = f"{host}:{free_port()}", f"http://{host}:{free_port()}"
        self.data, self.log = folder / name, folder / f"{name}.log"

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def said(self):
        """What it has said since it was last started."""
        return self.log.read_text(errors="replace")


class Etcd:
    """One member for each of `hosts`. A member's prefix, such as `ip netns exec NAME`, must exec its command.

    With `tls`, a folder that holds ca.pem, server.pem and server.key, clients need a certificate too.
    """

    def __init__(self, folder, hosts=("127.0.0.1",), prefixes=None, tls=None, options=()):
        require_etcd()
        folder.mkdir(parents=True, exist_ok=True)
        prefixes = prefixes or [()] * len(hosts)
        self.members = [Member(folder, f"etcd{n}", *each) for n, each in enumerate(zip(hosts, prefixes, strict=True))]
        self._tls, self._options = tls, list(options)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def endpoints(self):
        return [member.endpoint for member in self.members]

    @property
    def url(self):
        """For `--store`."""
        return f"etcd://{','.join(self.endpoints)}"

    def start(self, *members):
        """Starts those members, or all that do not run, and waits until they serve. That takes a quorum."""
        members = members or [member for member in self.members if not member.running]
        for member in members:
            environment = {name: value for name, value in os.environ.items() if not name.startswith("ETCD_")}
            with member.log.open("w") as log:
                member.process = subprocess.Popen(
                    self._command(member), stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
                )
        for member in members:
            until(lambda m=member: "ready to serve client" in m.said() or not m.running, f"{member.name} to serve")
            assert member.running, member.said()

    def _command(self, member):
        client_url = f"{'https' if self._tls else 'http'}://{member.endpoint}"
        settings = {
            "name": member.name,
            "data-dir": member.data,
            "listen-client-urls": client_url,
            "advertise-client-urls": client_url,
            "listen-peer-urls": member.peer_url,
            "initial-advertise-peer-urls": member.peer_url,
            "initial-cluster": ",".join(f"{each.name}={each.peer_url}" for each in self.members),
        }
        if self._tls:
            files = {"trusted-ca-file": "ca.pem", "cert-file": "server.pem", "key-file": "server.key"}
            settings |= {name: self._tls / file for name, file in files.items()} | {"client-cert-auth": "true"}
        options = [f"--{name}={value}" for name, value in settings.items()]
        return [*member.prefix, find_etcd(), *options, *self._options]

    def status(self, member):
        """etcd's own account of the member, or None if it gives none. It is asked from where it runs, without TLS."""
        command = [*member.prefix, sys.executable, "-I", "-c", ASK_STATUS, member.endpoint]
        answer = subprocess.run(command, capture_output=True, check=False)
        return None if answer.returncode else json.loads(answer.stdout)

    def size(self, member):
        """The bytes of its database file, and how many of them are in use."""
        status = until(lambda: self.status(member), f"the status of {member.name}")
        return int(status["dbSize"]), int(status["dbSizeInUse"])

    def leader(self):
        def leads(member):
            status = member.running and self.status(member)
            return status and status.get("leader") == status["header"]["member_id"]

        return until(lambda: next(filter(leads, self.members), None), "etcd to have a leader")

    def close(self):
        for member in self.members:
            member.kill()


ASK_STATUS = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1], timeout=2)
connection.request("POST", "/v3/maintenance/status", "{}")
answer = connection.getresponse()
print(answer.read().decode())
sys.exit(answer.status != 200)
"""
