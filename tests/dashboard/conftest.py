import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import PATIENCE, watched_cluster

SETTINGS = """
kill_grace: 300ms
shared_resources: {vcs: 2}
fair_share: {}
queues:
  normal: {default: true}
  other: {priority: 10, description: "<i>spare</i> capacity"}
"""


@pytest.fixture(scope="package")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("this needs `chromium` in PATH; on Debian, `apt-get install chromium`")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=[only_loopback])


@pytest.fixture
def page(browser):
    """Afterwards no script may have failed, and nothing may have broken the page's policy or left this machine."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 900}, reduced_motion="reduce"), []
    context.set_default_timeout(PATIENCE * 1000)
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
    yield page
    context.close()
    assert faults == []


@pytest.fixture(scope="package")
def shared_cluster(browser, tmp_path_factory):
    with watched_cluster(tmp_path_factory.mktemp("shared")) as made:
        made.xce("up", "--slots", 4)
        made.configure(SETTINGS)
        yield made


@pytest.fixture
def idle(shared_cluster, page, tmp_path):
    """A cluster with no active job, to which `page` is signed in."""
    shared_cluster.work = tmp_path
    sign_in(page, shared_cluster)
    yield shared_cluster
    shared_cluster.cancel_active()


def sign_in(page, cluster, *job):
    page.goto(cluster.xce("dashboard", *job).stdout.strip())
    expect(page.locator(".freshness")).to_have_text("Live")


def go(page, path):
    page.goto(f"{page.url.partition('#')[0]}#/{path}")


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)
