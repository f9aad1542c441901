"""What a user does on each page."""

import re

import pytest
from playwright.sync_api import expect

import xce
from tests.dashboard.conftest import go, region, sign_in

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=window.hit=1><script>window.hit=1</script>&amp;"


def row_of(page, job):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=str(job), exact=True))


def state(page):
    return page.locator(".heading .badge")


def test_an_array_is_watched_to_its_end_and_a_failure_is_read_and_requeued(idle, page):
    go(page, "jobs")
    gate, mended = idle.gate(), idle.gate("mended")
    fail = f"test $XCE_ARRAY_INDEX != 7 || test -e {mended.path} || {{ echo no such sample >&2; exit 3; }}"
    job = idle.submit(f"test $XCE_ARRAY_INDEX -le 5 || {gate.wait}; {fail}", "--array", "1-12", "--name", "sweep")
    bar = row_of(page, job).get_by_role("progressbar")
    expect(bar).to_have_attribute("aria-valuetext", "5 DONE, 4 RUN, 3 PEND")
    gate.open()
    expect(bar).to_have_attribute("aria-valuetext", "11 DONE, 1 EXIT")

    row_of(page, job).get_by_text("sweep").click()
    page.get_by_role("link", name="Failed").click()
    expect(region(page, "Elements").locator("tbody tr")).to_have_count(1)
    region(page, "Elements").get_by_role("link", name=f"{job}[7]").click()
    expect(page.locator(".output")).to_have_text("no such sample")
    expect(state(page)).to_have_text("EXIT failed")
    expect(region(page, "Story").locator("strong")).to_have_text(["submitted", "dispatched", "started", "ended"])

    page.go_back()
    mended.open()
    page.get_by_role("button", name="Requeue failed").click()
    expect(page.get_by_role("progressbar")).to_have_attribute("aria-valuetext", "12 DONE")
    assert idle.job(f"{job}_7")["attempt"] == 2


def test_output_is_live_and_a_job_is_requeued_and_cancelled(idle, page):
    gate = idle.gate()
    script = rf"echo run $XCE_ATTEMPT; {gate.wait}; printf '10%%\r\033[32m100%%\033[0m\n'; sleep 1000"
    job = idle.submit(script, "--time", "1h", "--mem", "256M")
    sign_in(page, idle, job)
    expect(page.locator(".output")).to_have_text("run 1")
    expect(region(page, "Usage against request")).to_contain_text(re.compile(r"\ds of 1h.*of 256 MiB"))
    gate.open()
    expect(page.locator(".output")).to_have_text("run 1\n100%")

    page.get_by_role("button", name="Requeue").click()
    page.get_by_role("button", name="Requeue job").click()
    expect(page.locator(".output")).to_have_text("run 1\n100%\nrun 2\n100%")

    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Go back").click()
    assert "cancel" not in idle.story(job)
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Cancel job").click()
    expect(state(page)).to_have_text("EXIT cancelled")
    expect(page.locator(".heading button")).to_have_count(0)
    assert idle.job(job)["reason"] == "cancelled"


def test_output_is_shown_without_the_codes_for_a_terminal(idle, page):
    codes = r"\033]0;title\007one \033[1mtwo\033(B\033[m \033]8;;file:///x\033\\three\033]8;;\033\\ end\n"
    job = idle.submit(f"printf '{codes}'")
    go(page, f"jobs/{job}")
    expect(page.locator(".output")).to_contain_text("end")
    assert page.locator(".output").text_content().strip() == "one two three end"


def test_an_ended_job_that_is_requeued_shows_its_new_output(idle, page):
    go(page, f"jobs/{(job := idle.submit('echo run $XCE_ATTEMPT'))}")
    expect(state(page)).to_have_text("DONE")
    expect(page.locator(".output")).to_have_text("run 1")
    idle.xce("requeue", job)
    expect(page.locator(".output")).to_have_text("run 1\nrun 2")


def test_a_waiting_job_says_why_and_the_licences_say_who_holds_them(idle, page):
    holder = idle.submit("sleep 1000", "--resource", "vcs=2")
    go(page, f"jobs/{idle.submit('true', '--resource', 'vcs=1')}")
    expect(region(page, "Why it waits")).to_contain_text("vcs")
    expect(region(page, "Why it waits").get_by_role("link")).to_have_text(str(holder))
    page.get_by_role("button", name="Hold").click()
    expect(state(page)).to_have_text("HELD")

    page.get_by_role("link", name="Licences").click()
    expect(region(page, "vcs")).to_contain_text("2 of 2 in use")
    expect(row_of(page, holder).get_by_role("cell")).to_have_text([str(holder), idle.job(holder)["user"], "2"])
    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".figure strong")).to_have_text(["1", "1", "25%", "1"])
    page.get_by_role("link", name="Queues").click()
    expect(region(page, "Queues").get_by_role("row", name="normal")).to_contain_text(re.compile("open.*11$"))
    expect(region(page, "Fair share")).to_contain_text(idle.job(holder)["user"])
    expect(region(page, "Use in the last week").get_by_role("link")).to_have_text(idle.job(holder)["user"])


def test_the_host_map_shows_flags_as_they_change(idle, page):
    name = idle.json("hosts")[0]["name"]
    go(page, "hosts?show=flagged")
    expect(page.get_by_text("No host matches")).to_be_visible()
    idle.xce("host", "close", name, "--reason", MARKUP)
    try:
        page.locator(".map").get_by_text("CLOSED").click()
        expect(region(page, name)).to_contain_text(MARKUP)
    finally:
        idle.xce("host", "open", name)
    expect(page.get_by_text("No host matches")).to_be_visible()


def test_a_host_lists_its_jobs_and_a_job_shows_its_labels_and_all_its_slots(idle, page):
    name = idle.json("hosts")[0]["name"]
    go(page, f"hosts?host={name}")
    expect(region(page, f"Jobs on {name}")).to_contain_text("Nothing runs here now")
    job = idle.submit(idle.latch().wait, "--total-cpus", 3, "--label", f"note={MARKUP}")
    region(page, f"Jobs on {name}").get_by_role("link", name=str(job), exact=True).click()
    expect(region(page, "Details")).to_contain_text(f"note={MARKUP}")
    expect(region(page, "Usage against request")).to_contain_text("of 3")


def test_users_text_stays_text(idle, page):
    job = int(idle.xce("submit", "--name", MARKUP, "--project", MARKUP, "--", "echo", MARKUP).stdout)
    missing = int(idle.xce("submit", "--", MARKUP).stdout)
    for path, place, text in (
        ("", region(page, "Latest jobs"), MARKUP),
        ("jobs?name=%3Cimg", row_of(page, job), MARKUP),
        (f"jobs/{job}", page.get_by_role("heading", level=1), MARKUP),
        (f"jobs/{job}", page.locator(".output"), MARKUP),
        (f"jobs/{job}", region(page, "Details"), MARKUP),
        (f"jobs/{missing}", region(page, "Story"), MARKUP),
        ("queues", region(page, "Queues"), "<i>spare</i> capacity"),
    ):
        go(page, path)
        expect(place).to_contain_text(text)
        assert page.locator("main :is(img, script), main i:not(.bar i)").count() == 0
    assert page.evaluate("window.hit") is None


def test_a_name_cannot_reverse_the_sentence_that_quotes_it(idle, page):
    holder = idle.submit(idle.latch().wait, "--resource", "vcs=2", "--name", "a\u202eb")
    idle.await_state(holder, "RUN")
    go(page, f"jobs/{idle.submit('true', '--resource', 'vcs=1')}")
    expect(region(page, "Why it waits")).to_contain_text("holds vcs=2")
    assert rf"job {holder} (a\u202eb) of" in region(page, "Why it waits").inner_text()


def test_a_long_list_comes_in_pages_and_its_address_can_be_shared(idle, page):
    with xce.Client(idle.home) as client:
        futures = [client.submit_nowait(["true"], hold=True, name=f"paged-{n}", queue="other") for n in range(120)]
    ids, rows = [future.result() for future in futures], page.locator("tbody tr")
    idle.submit("true", "--hold", "--name", "paged-elsewhere")
    go(page, "jobs")
    page.get_by_role("searchbox", name="Name").fill("paged")
    page.get_by_role("searchbox", name="Queue").fill("other")
    for newest, count in ((119, 50), (69, 50), (19, 20)):
        expect(rows.first.get_by_role("link")).to_have_text(str(ids[newest]))
        expect(rows).to_have_count(count)
        if count == 50:
            page.get_by_role("link", name="Older").click()

    other = page.context.new_page()
    other.goto(page.url)
    expect(other.locator("tbody tr")).to_have_count(20)
    expect(other.get_by_role("searchbox", name="Name")).to_have_value("paged")


def test_the_keyboard_is_enough_and_an_update_keeps_the_focus(idle, page):
    older, newer = idle.submit("true", "--hold"), idle.submit("true", "--hold")
    page.keyboard.type("gj")
    expect(page).to_have_title("Jobs · XCE")
    expect(row_of(page, newer)).to_be_visible()
    page.keyboard.type("jj")
    expect(row_of(page, idle.submit("true", "--hold"))).to_be_visible()
    expect(row_of(page, older).get_by_role("link")).to_be_focused()
    page.keyboard.press("Enter")
    expect(state(page)).to_have_text("HELD")
    for _ in ("Jobs", "Release", "Cancel"):
        page.keyboard.press("Tab")
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(state(page)).to_have_text("EXIT cancelled")

    page.keyboard.type(f"/{newer}\n")
    expect(page).to_have_title(f"Job {newer} · XCE")
    page.keyboard.type("go")
    page.get_by_role("slider", name="Waiting").press("ArrowLeft")
    expect(region(page, "Slots in use").locator(".needle")).to_contain_text("in use")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Keyboard shortcuts")


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("jobs/987654", "There is no job 987654"),
        ("jobs?state=NOPE", "NOPE"),
        ("jobs?name=nothing-is-called-this", "No job matches"),
        ("constructor", "There is no such page"),
    ],
)
def test_a_wrong_address_is_explained(idle, page, path, words):
    go(page, path)
    expect(page.locator("main .empty")).to_contain_text(words)


def test_a_link_works_once_and_signing_out_hides_everything(idle, page):
    link = idle.xce("dashboard").stdout.strip()
    page.goto(link)
    expect(region(page, "Latest jobs")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("main")).to_have_text(re.compile("^Sign in.*xce dashboard$"))
    page.goto(link)
    expect(page.locator("main")).to_contain_text("That link has been used")


def test_the_theme_follows_the_system_until_it_is_switched(idle, page):
    light, dark, body = "rgb(245, 246, 248)", "rgb(13, 16, 21)", page.locator("body")
    expect(body).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    expect(body).to_have_css("background-color", light)
