"""What a long listing and a lenient request give to a user who is not the job's owner."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.rejoin.harness import Cluster
from xce.controller import access, listing
from xce.controller.caller import Caller
from xce.controller.records import Records
from xce.protocol.requests import JobRef, ListJobs


@pytest.mark.parametrize(
    ("caller", "is_allowed"),
    [
        (Caller("alice", 1000), True),
        (Caller("bo", 1001, operator=True), True),
        (Caller("bo", 1001), False),
        (Caller("alice", 1001), False),
    ],
)
def test_only_the_owner_and_operators_see_a_command_or_control_a_job(caller, is_allowed):
    cluster = Cluster()
    refs, records = (JobRef(cluster.submit()),), Records(cluster.state, {}, {})
    page = asyncio.run(listing.page(SimpleNamespace(state=cluster.state), records, caller, ListJobs(refs, more=True)))
    assert page["rows"][0]["argv"] == (["work"] if is_allowed else None)
    assert [result and result.cause for result in access.sift(records, caller, refs)] == [
        None if is_allowed else "not_owner"
    ]
