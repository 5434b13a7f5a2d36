"""The dashboard in Chromium. No test may leave an error on its console."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.cluster import GATE
from tests.support.net import web
from tests.support.net.impostor import listening
from tests.support.programs import browser
from tests.support.transports import ON_RABBITMQ
from tests.support.waiting import until

pytestmark = ON_RABBITMQ

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as started:
        yield started


@pytest.fixture
def page(chromium, cluster):
    with browser.tab(chromium, base_url=cluster.get("/status")["url"]) as opened:
        yield opened
        assert not opened.errors


def log_in(page, cluster, *job):
    page.goto(cluster.run("dashboard", *job, "--no-open").out.strip())
    expect(page.get_by_role("navigation", name="Pages")).to_be_visible()


def test_logging_in_by_a_link_or_a_token_and_out(page, cluster, new_user):
    page.goto(link := cluster.json("dashboard")["url"])
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
    assert "code" not in page.url
    assert page.evaluate("document.cookie") == ""
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Log in")
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("That link has been used")

    name, env = new_user()
    page.goto("/nodes?state=up")
    page.get_by_label("Token").fill(env["RUNRIG_TOKEN"])
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"/nodes\?state=up$"))
    expect(page.get_by_role("button", name=f"Log out {name}")).to_be_visible()
    expect(page.get_by_text("Drain…")).to_have_count(0)


def test_results_are_sorted_and_plotted_and_stay_text(page, cluster):
    printed = '{"score": {seed}{depth}, "MARKUP": "MARKUP"}'.replace("MARKUP", MARKUP)
    grid = {"depth": [1, 2, 3], "seed": [4, 5]}
    cluster.wait(
        job := cluster.call("POST", "/jobs", {"command": ["echo", printed], "grid": grid})["id"]
    )
    log_in(page, cluster, job)
    table, dots = page.locator("#result-table"), page.locator("#plot circle")
    table.get_by_role("link", name="score").click()
    expect(table.locator("td:nth-child(6)")).to_have_text(["53", "52", "51", "43", "42", "41"])
    expect(table.get_by_text(MARKUP)).to_have_count(7)

    page.locator("select[name=x]").select_option("seed")
    page.locator("#plotted button").click()
    expect(page.locator("#plot .across")).to_have_text(["4", "5"])
    expect(dots.first).to_have_text("index 6, depth 3, seed 5, score 53")
    best, worst = dots.first.bounding_box(), dots.last.bounding_box()
    assert (best["x"] > worst["x"], best["y"] < worst["y"]) == (True, True)


def test_what_another_port_is_sent_opens_nothing(page, cluster):
    log_in(page, cluster)
    with listening(lambda request: (200, "", {"Content-Type": "text/html"})) as (url, heard):
        page.goto(url)
        assert page.evaluate("localStorage.length") == 0
        page.goto("/jobs")
        expect(page.get_by_role("heading", level=1)).to_have_text("Jobs")
    cookie = re.search(r"Cookie: (runrig-\S+)", heard[0])[1]
    assert "<nav" not in web.ask(cluster, "/jobs", token=None, Cookie=cookie).text

    page.evaluate("localStorage.clear()")
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("Log in")


def test_a_sweep_and_its_log_are_watched_and_it_is_cancelled(page, cluster, tmp_path):
    script = f'test {{index}} -lt 4 && exit $(({{index}} / 3)); echo "{MARKUP}"; {GATE}; '
    script += "echo later; test {index} = 4 || sleep 600"
    words = ("--name", MARKUP, "--array", "1-6", "--", "sh", "-c", script, tmp_path / "gate")
    job = cluster.submit("--hold", *words)
    log_in(page, cluster, job)
    expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
    expect(page.locator("#why")).to_contain_text(f"runrig release {job} lets it go on")
    expect(page.locator("#why code")).to_have_text(f"runrig release {job}")
    page.get_by_role("button", name="Release").click()
    expect(page.locator("#done")).to_have_text("3")
    expect(page.locator("#failures")).to_contain_text("exit 1")

    page.locator("#task-table").get_by_role("link", name="5", exact=True).click()
    expect(page).to_have_url(re.compile("task=5"))
    expect(page.locator("#stdout pre")).to_have_text(MARKUP)
    page.evaluate("window.notReloaded = true")
    page.get_by_text("Cancel…").focus()
    page.keyboard.press("Enter")
    (tmp_path / "gate").touch()
    expect(page.locator("#stdout pre")).to_have_text(f"{MARKUP}\nlater")
    expect(page.locator("#done")).to_have_text("4")
    assert page.evaluate("window.notReloaded")

    page.keyboard.press("Tab")  # the question is still open, and has kept the focus
    page.keyboard.press("Enter")
    expect(page.locator("#state")).to_have_text("cancelled")
    assert cluster.job(job)["tasks"]["cancelled"] == 2


def test_a_selection_and_a_place_in_a_long_log_are_kept_with_a_note(page, cluster, tmp_path):
    script = f"seq 20000; {GATE}; seq 20001 40000; sleep 600"
    log_in(page, cluster, job := cluster.submit("--", "sh", "-c", script, tmp_path / "gate"))
    log, note = page.locator("#stdout pre"), page.locator("#frozen")
    expect(log).to_contain_text("20000")
    log.evaluate("log => log.scrollTop = 500")
    before = log.text_content()
    (tmp_path / "gate").touch()
    until(lambda: web.ask(cluster, f"/v1/jobs/{job}/logs?tail=6").text == "40000\n")
    cluster.call("POST", "/jobs/hold", {"jobs": [job]})
    expect(page.locator("#state")).to_have_text("held")  # The rest of the page goes on.
    expect(note).to_contain_text("until you scroll to its end")
    assert (log.text_content(), log.evaluate("log => log.scrollTop")) == (before, 500)

    page.locator("#state").dblclick()
    log.evaluate("log => log.scrollTop = log.scrollHeight")
    expect(note).to_contain_text("Paused while text is selected")
    assert log.text_content() == before
    page.evaluate("getSelection().removeAllRanges()")
    expect(log).to_contain_text("40000")
    expect(note).to_be_hidden()


def test_a_failed_job_gives_its_file_and_is_retried(page, cluster):
    job = cluster.submit(
        "--sandbox", "--output", "*.txt", "--", "sh", "-c", "echo 1 >'é 1.txt'; false"
    )
    cluster.wait(job)
    log_in(page, cluster, job)
    with page.expect_download() as download:
        page.get_by_role("link", name="é 1.txt").click()
    assert download.value.path().read_text() == "1\n"
    page.get_by_text("Retry…").click()
    page.get_by_label("Memory").fill("lots")
    page.get_by_role("button", name=f"Retry job {job}").click()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("Not done.*lots"))
    expect(page).to_have_url(re.compile(f"/jobs/{job}$"))
    expect(page.get_by_label("Memory", exact=True)).to_have_value("lots")
    assert "400" in page.errors.pop()
    page.get_by_label("Memory", exact=True).fill("200M")
    page.get_by_role("button", name=f"Retry job {job}").click()
    expect(page.locator("#request")).to_contain_text("200M of memory")
    assert cluster.job(page.url.rpartition("/")[2])["retry_of"] == job


@pytest.mark.long
def test_a_pipeline_is_drawn_released_and_retried(page, cluster, tmp_path):
    flaky = ["sh", "-c", 'test {index} = 1 -o -e "$0"', str(tmp_path / "mended")]
    stages = {
        "first": {"command": flaky, "array": "1-2", "hold": True},
        "second": {"command": ["true"], "after_each": ["first"]},
        "last": {"command": ["true"], "after": ["first", "second"]},
    }
    made = cluster.call("POST", "/pipelines", {"name": MARKUP, "stages": stages})
    page.set_viewport_size({"width": 360, "height": 700})
    log_in(page, cluster, f"p{made['id']}")
    expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
    boxes = [page.locator(f"#stage-{name} .stage") for name in stages]
    lefts = [box.bounding_box()["x"] for box in boxes]
    assert lefts[0] < lefts[1] < lefts[2]
    assert (page.locator("path.each").count(), page.locator("path.all").count()) == (1, 2)
    assert not browser.overflows(page)

    page.get_by_role("button", name="Release").click()
    expect(boxes[0]).to_contain_text("1 failed")
    expect(page.locator("#state")).to_have_text("failed")
    (tmp_path / "mended").touch()
    page.get_by_text("Retry…").click()
    page.get_by_role("button", name=f"Retry pipeline p{made['id']}").click()
    expect(page.locator("#done")).to_have_text("3")
    expect(boxes[1]).to_contain_text("2 / 2")
    boxes[1].click()
    expect(page.locator("#request")).to_contain_text("Retry of")
    page.locator("#pipeline").click()
    expect(page.locator("#state")).to_have_text("succeeded")


def test_a_node_is_drained_and_resumed(page, cluster):
    name = min(cluster.nodes())
    log_in(page, cluster)
    page.get_by_role("navigation", name="Pages").get_by_role("link", name="Nodes").click()
    row = page.locator(f'[id="node-{name}"]')
    row.get_by_text("Drain…").click()
    row.get_by_label("Reason").fill(MARKUP)
    try:
        row.get_by_role("button", name=f"Drain {name}").click()
        expect(page.locator("#state")).to_have_text("draining")
        expect(page.locator("#reason")).to_contain_text(MARKUP)
        assert cluster.nodes()[name]["state"] == "draining"
        page.get_by_role("button", name="Resume").click()
        expect(page.locator("#state")).to_have_text("up")
    finally:
        cluster.call("POST", f"/nodes/{name}/resume", {})


def test_every_page_fits_a_phone_and_loads_nothing_from_elsewhere(page, cluster):
    job = cluster.submit(
        "--name", "w" * 200, "--array", "1-2", "--", "sh", "-c", f"echo {'m' * 500}; false"
    )
    until(lambda: cluster.job(job)["ended"])
    asked, url = set(), cluster.get("/status")["url"]
    page.on("request", lambda request: asked.add(request.url))
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    log_in(page, cluster)
    of_a_job, of_a_node = f"/jobs/{job}", f"/nodes/{min(cluster.nodes())}"
    for path in (
        "/",
        "/jobs",
        of_a_job,
        f"{of_a_job}/story",
        "/nodes",
        of_a_node,
        "/shares",
        "/storage",
        "/credit",
    ):
        page.goto(path)
        expect(page.get_by_role("heading", level=1)).to_be_visible()
        expect(page.locator("#problem")).to_have_count(0)
        assert not browser.overflows(page), path
    assert all(each.startswith(url) for each in asked)

    dark = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_role("button", name="Light").click()
    page.reload()
    expect(page.locator("body")).not_to_have_css("background-color", dark)
