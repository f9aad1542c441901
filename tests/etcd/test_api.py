"""An API server on a machine of its own, whose primary freezes."""

import ssl

import pytest

from tests.api.tools import Api, start_server, token
from tests.faults.site import freeze, thaw


@pytest.mark.slow
def test_a_client_reads_its_writes_when_the_primary_freezes(etcd, machines):
    head = machines.first_head(etcd.url)
    machines.another_head()
    invitation, secret, web = machines.token("web1", "--role", "api"), token(head), machines.new("web1")
    server = start_server(web, "--join", invitation)
    api = Api(server.url, secret, verify=ssl.create_default_context(cafile=web.home / "api/https.pem"))
    jobs = [api.submit(hold=True)]
    primary = next(each for each in machines.all if each.address == head.json("status")["primary"])
    freeze(primary.controller.pid)
    jobs.append(api.submit(hold=True))
    assert [row["id"] for row in api.all(order="oldest")] == jobs
    thaw(primary.controller.pid)
    jobs.append(api.submit(hold=True))
    assert [row["id"] for row in api.all(order="oldest")] == jobs == [1, 2, 3]
