"""Unknown jobs in a listing that takes more than one page."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.rejoin.harness import Cluster
from xce.controller import listing
from xce.controller.caller import Caller
from xce.controller.records import Records
from xce.model.errors import BadInput
from xce.protocol.requests import JobRef, ListJobs


def test_an_unknown_job_is_refused_at_once_or_reported_by_the_page_that_passes_it(monkeypatch):
    monkeypatch.setattr(listing, "ROWS_PER_PAGE", 1)
    cluster = Cluster()
    first, second = JobRef(cluster.submit()), JobRef(cluster.submit())
    early, late = JobRef(98), JobRef(99)

    def page(*refs, lenient):
        primary, records = SimpleNamespace(state=cluster.state), Records(cluster.state, {}, {})
        found = asyncio.run(listing.page(primary, records, Caller("alice", 1000), ListJobs(refs, lenient=lenient)))
        return [row["id"] for row in found["rows"]], found["next"], found["missing"]

    with pytest.raises(BadInput, match="no job 99"):
        page(first, second, late, lenient=False)
    assert page(first, early, second, late, lenient=True) == ([first.job], (2, 0), [early])
    assert page(second, late, lenient=True) == ([second.job], None, [late])
