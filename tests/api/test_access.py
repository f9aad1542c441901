"""Tokens, the browser's session, and what needs neither."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.api.tools import Api, anonymous, files_with, token
from tests.harness import until
from xce.client import tokens
from xce.client.connection import Connection
from xce.home import Home


@pytest.fixture
def stranger(api):
    with anonymous(api.url) as client:
        yield client


@pytest.fixture
def link(shared):
    connection = Connection(Home(str(shared.home)))
    yield tokens.sign_in_link(connection)
    connection.close()


def test_every_data_route_needs_a_token(stranger):
    paths = stranger.get("/api/v1/openapi.json").json()["paths"]
    statuses = {
        (method, path): stranger.request(method, path.format(job=1, host="h", queue="q", action="close")).status_code
        for path in paths
        for method in paths[path]
    }
    assert len(statuses) > 25
    assert {route: status for route, status in statuses.items() if status != 401} == {
        ("get", "/healthz"): 200,
        ("get", "/readyz"): 200,
    }


def test_a_revoked_token_is_void_at_once_even_for_an_open_stream(shared, api):
    client = Api(api.url, token(shared, "--name", "ci"))
    (row,) = (row for row in shared.json("token", "list") if row["name"] == "ci")
    assert client.get("/session")["expires_at"] == row["expires_at"]
    with pytest.raises(httpx.RemoteProtocolError, match="incomplete chunked read"), client.events() as events:
        next(events)
        shared.xce("token", "revoke", row["id"])
        client.post("/jobs", 401, json={"command": ["true"]})
        client.get("/jobs", 401)
        list(events)
    assert "You have no token" in shared.xce("token", "revoke", client.token, status=2).stderr
    assert not files_with(client.token.encode(), shared.home)


def test_a_wait_ends_with_its_token(shared, api):
    job, client = api.submit(hold=True), Api(api.url, token(shared))
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(client.get, f"/jobs/{job}/wait", 401, timeout="80s")
        shared.xce("token", "revoke", client.token)
        waiter.result()
    api.post(f"/jobs/{job}/cancel")


def test_a_token_expires(shared, api):
    client = Api(api.url, token(shared, "--expires", "1s"))
    until(lambda: client.http.get("/session").status_code == 401, "the token to expire")
    client.post("/jobs", 401, json={"command": ["true"]})


def test_a_link_signs_in_once_and_is_no_token(api, stranger, link):
    Api(api.url, link.partition("code=")[2]).get("/jobs", 401)
    reply = stranger.get(link)
    assert (reply.status_code, reply.headers["location"]) == (303, "/")
    assert {"httponly", "samesite=strict"} <= set(reply.headers["set-cookie"].lower().split("; "))
    assert stranger.get("/api/v1/session").json()["user"] == api.get("/session")["user"]
    with anonymous(api.url) as second:
        for address in (link, f"/signin?code={api.token}"):
            assert (second.get(address).headers["location"], len(second.cookies)) == ("/?signin=failed", 0)
    api.call("DELETE", "/session", 409)
    cookies = dict(stranger.cookies)
    assert stranger.delete("/api/v1/session", headers={"Origin": api.url}).status_code == 204
    with anonymous(api.url, cookies=cookies) as copy:
        assert copy.get("/api/v1/session").status_code == 401


def test_a_page_from_another_origin_cannot_use_the_session(api, stranger, link):
    stranger.get(link)
    job = api.submit(hold=True)
    cancel = f"/api/v1/jobs/{job}/cancel"
    for headers in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}):
        assert stranger.post(cancel, headers=headers).status_code == 403
    assert stranger.get("/api/v1/jobs", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert stranger.get("/healthz", headers={"Host": "rebound.example"}).json()["field"] == "Host"
    assert "access-control-allow-origin" not in stranger.options(cancel, headers={"Origin": "null"}).headers
    assert api.get(f"/jobs/{job}")["state"] == "HELD"
    reply = stranger.post(cancel, headers={"Origin": api.url, "Sec-Fetch-Site": "same-origin"})
    assert reply.status_code == 200
    assert "frame-ancestors 'none'" in reply.headers["content-security-policy"]


def metrics(api):
    text = api.get(f"{api.url}/metrics")
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(sample.name, *(sample.labels[name] for name in sorted(sample.labels))): sample.value for sample in samples}


def test_prometheus_reads_the_metrics(api):
    before = metrics(api)
    held = api.submit(array="1-7", queue="other", hold=True, name='x"} 1\nxce_failovers_total 9')
    api.wait(api.submit("false", queue="other"))
    after = metrics(api)
    api.post(f"/jobs/{held}/cancel")
    for key, rise in {
        ("xce_jobs", "other", "HELD"): 7,
        ("xce_attempts_ended_total", "failed", "other"): 1,
        ("xce_wait_seconds_count", "other"): 1,
    }.items():
        assert after[key] - before[key] == rise
    assert (after["xce_resource_capacity", "slots"], after["xce_resource_capacity", "vcs"]) == (4, 2)
    assert (after["xce_hosts", "ok"], after["xce_failovers_total",]) == (1, 0)
    for name in ("xce_commit_seconds_count", "xce_round_seconds_count"):
        until(lambda name=name: metrics(api)[name,] > before[name,], f"{name} to rise")
