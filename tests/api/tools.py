import json
import os
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.harness import PATIENCE, until


class Api:
    """A client with a token."""

    def __init__(self, url, token, **settings):
        self.url, self.token = url, token
        headers = {"Authorization": f"Bearer {token}"}
        self.http = httpx.Client(
            base_url=f"{url}/api/v1", headers=headers, timeout=PATIENCE, trust_env=False, **settings
        )

    def call(self, method, path, status=200, *, json=None, headers=None, **query):
        reply = self.http.request(method, path, params=query, json=json, headers=headers)
        assert reply.status_code == status, reply.text
        return reply.json() if "json" in reply.headers.get("content-type", "") and reply.content else reply.text

    def get(self, path, status=200, **query):
        return self.call("GET", path, status, **query)

    def post(self, path, status=200, **query):
        return self.call("POST", path, status, **query)

    def submit(self, shell_command="true", **options):
        body = {"command": ["sh", "-c", shell_command], **options}
        return self.post("/jobs", 201, json=body)["id"]

    def wait(self, job):
        answer = self.get(f"/jobs/{job}/wait", timeout="80s")
        assert answer["ended"], answer
        return answer["counts"]

    def await_start(self, job):
        until(lambda: self.get(f"/jobs/{job}")["started_at"], f"job {job} to start")

    def all(self, path="/jobs", **query):
        items = (page := self.get(path, **query))["items"]
        while page["next"]:
            assert len(page["items"]) == query.get("limit", 100)
            items += (page := self.get(path, cursor=page["next"], **query))["items"]
        return items

    @contextmanager
    def events(self, headers=None, **query):
        """Gives an iterator of id, kind and data."""
        with self.http.stream("GET", "/events", params=query, headers=headers) as reply:
            assert (reply.status_code, reply.headers["content-type"].partition(";")[0]) == (200, "text/event-stream")
            yield _parsed(reply.iter_lines())


def _parsed(lines):
    fields = {}
    for line in lines:
        if line:
            name, _, fields[name] = line.partition(": ")
        else:
            yield fields["id"], fields["event"], json.loads(fields["data"])


def token(cluster, *options, **settings):
    """The jobs that it submits run in the test's folder."""
    return cluster.xce("token", "create", *options, env={"HOME": str(cluster.work)}, **settings).stdout.strip()


def connect(cluster):
    return Api(cluster.json("status")["api"], token(cluster))


def start_server(cluster, *options, **settings):
    """The process has its `url`."""
    process = cluster.start("api", *options, **settings)
    until(lambda: "listening on" in process.log.read_text() or process.poll() is not None, "the API server")
    assert process.poll() is None, process.log.read_text()
    process.url = process.log.read_text().partition("listening on ")[2].split()[0]
    return process


def files_with(text, folder):
    """Running daemons may remove a file or a folder meanwhile."""
    found = []
    for path in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        with suppress(FileNotFoundError):
            if path.is_file() and text in path.read_bytes():
                found.append(path)
    return found


def anonymous(url, **settings):
    return httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False, **settings)
