"""One page, never reloaded, from an empty cluster through the deaths of its primary and its API server."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.conftest import go, region, sign_in
from tests.faults.site import Site, end, freeze, thaw
from tests.harness import free_port, until

pytestmark = pytest.mark.slow


def test_the_page_goes_on_through_a_failover_and_a_restart(cluster, page):
    site, address = Site(cluster, controllers=2), f"127.0.0.1:{free_port()}"
    api = cluster.start("api", "--listen", address)
    until(lambda: cluster.json("status")["api"], "the API server")
    sign_in(page, cluster)
    page.evaluate("window.notReloaded = true")
    for path, words in (("", "No jobs yet"), ("jobs", "No jobs yet"), ("hosts", "No hosts yet")):
        go(page, path)
        expect(page.locator("main .empty")).to_contain_text(words)
    cluster.start_worker()
    expect(page.locator(".map")).to_contain_text("w1")

    first, second = cluster.gate("first"), cluster.gate("second")
    job = cluster.submit(f"echo one; {first.wait}; echo two; {second.wait}; echo three; sleep 1000")
    go(page, f"jobs/{job}")
    output, notice, freshness = page.locator(".output"), page.locator("#notice"), page.locator(".freshness")
    expect(output).to_have_text("one")
    expect(region(page, "Story")).to_contain_text("started")  # a host tells of a start only after a moment

    # The standby is held back, so that the gap lasts until it has been seen.
    primary = site.primary
    (standby,) = (each for each in site.controllers.values() if each is not primary)
    freeze(standby.pid)
    end(primary)
    expect(notice).to_contain_text("Out of date. No primary controller")
    expect(region(page, "Story")).to_contain_text("started")
    first.open()
    thaw(standby.pid)
    expect(output).to_have_text("one\ntwo")
    expect(freshness).to_have_text("Live")

    end(api)
    expect(notice).to_contain_text("Out of date. The API server is out of reach")
    second.open()
    cluster.start("api", "--listen", address)
    expect(output).to_have_text("one\ntwo\nthree")
    expect(notice).to_be_empty()

    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Cancel job").click()
    expect(page.locator(".heading .badge")).to_have_text("EXIT cancelled")
    assert page.evaluate("window.notReloaded")
