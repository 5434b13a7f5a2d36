"""Every page with each service down in turn, as an ordinary user's browser shows it over TLS."""

import contextlib
import os
import re
import signal
import time

import pytest
from playwright.sync_api import expect

from runrig_cluster.process import processes
from runrig_gateway.core import SERVICES
from runrig_gateway.service import SAVE_HISTORY_EVERY
from tests.support import surface
from tests.support.net.machines import two_machines
from tests.support.programs import browser
from tests.support.waiting import until

pytestmark = [pytest.mark.root, pytest.mark.long]

SERVER = "192.0.2.1"
NOT_PAGES = ("/login", "/static/", "/files/", "/jobs/{job}/log")
JOB, STORY, PIPELINE = "/jobs/{job}", "/jobs/{job}/story", "/pipelines/{pipeline}"
NODE, ALL = "/nodes/{name}", "Missing: all of this page"
WAITS = "May be out of date: why"
LOST = "May be out of date: .* running.* if a node was lost"
SAID = {
    "orchestrator": {
        "/": "Missing: the jobs in progress; what is in use.*out of date: the charts",
        **dict.fromkeys(("/jobs", JOB, STORY, PIPELINE, "/storage"), ALL),
        "/nodes": "Missing: the jobs on each node, and what they use; the pools",
        NODE: "Missing: the jobs on this node",
        "/shares": "May be out of date: the targets",
        "/credit": "May be out of date: credit",
    },
    "feeder": {
        JOB: "Missing: why it waits",
        PIPELINE: "Missing: why a stage",
        "/shares": ALL,
        "/storage": "No figure on this page depends on it",
    },
    "scheduler": {JOB: WAITS, PIPELINE: WAITS, NODE: "No figure on this page depends on it"},
    "census": {
        "/": "Missing: the nodes that need attention.*out of date: the counts of nodes",
        **dict.fromkeys(("/jobs", JOB, STORY, PIPELINE), LOST),
        "/nodes": "Missing: the list of nodes.*out of date: the pools",
        **dict.fromkeys((NODE, "/credit"), ALL),
    },
    "monitor": {JOB: "Missing: how it keeps its contract", STORY: "Missing: when it broke its"},
    "broker": {
        "/": "Missing: the jobs in progress; the nodes that need attention",
        "/nodes": "the list of nodes; the pools",
        **dict.fromkeys(("/jobs", JOB, STORY, PIPELINE, NODE, "/shares", "/credit"), ALL),
        "/storage": ALL,
    },
}

ASK = """async ([path, token, body]) => {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  return (await fetch(`/v1${path}`, { headers, ...options })).json();
}"""


@contextlib.contextmanager
def suspended(pid):
    """A service that was killed would be started again at once."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.fixture
def tls_cluster(own_cluster):
    with two_machines() as (own_cluster.prefix, own_cluster.readers_machine):
        listen = ("--listen", "0.0.0.0", "--advertise", SERVER)
        own_cluster.run("up", "--broker", "local", *listen, "--cpus", 1, "--shared-account")
        try:
            yield own_cluster
        finally:
            own_cluster.run("down", "--requeue", status=None)
            own_cluster.prefix = []


def emptiness(page):
    return set(page.locator(".empty:not(.unknown), #alerts .alert").all_text_contents())


def hasten(pages):
    """A page refreshes when it comes into view, and otherwise only every few seconds."""
    for page in pages:
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    return pages


def test_each_page_names_the_service_and_never_looks_empty(tls_cluster):
    cluster = tls_cluster
    token, status = cluster.run("user", "add", "alice").out.strip(), cluster.json("status")
    pids = {each["name"]: each["pid"] for each in status["services"]}
    assert status["url"].startswith("https://")
    assert SAID.keys() == {*SERVICES, "broker"} - {"gateway"}
    place = (cluster.readers_machine, SERVER, cluster.home.tls / "server.pem", cluster.folder)
    with (
        browser.chromium_on(*place) as chromium,
        browser.tab(chromium, base_url=status["url"]) as first,
    ):

        def ask(path, body=None):
            return first.evaluate(ASK, [path, token, body])

        first.goto("/login")
        first.get_by_label("Token").fill(token)
        first.keyboard.press("Enter")
        expect(first.get_by_role("button", name="Log out alice")).to_be_visible()
        assert [each["secure"] for each in first.context.cookies()] == [True]

        # One task takes the only CPU, so that the others wait for room.
        sweep = {"command": ["sleep", "600"], "array": "1-2", "contract": "1s", "name": "busy"}
        job = ask("/jobs", sweep)["id"]
        until(lambda: ask(f"/jobs/{job}")["tasks"]["running"])
        staged = ask("/pipelines", {"stages": {"only": {"command": ["true"]}}})["id"]
        values = {"job": job, "pipeline": staged, "name": ask("/nodes")["nodes"][0]["name"]}
        first.get_by_role("button", name="Pause").click()  # From now on it only asks.

        tabs, usual = {}, {}
        for route in surface.pages():
            if route.method == "GET" and not route.path.startswith(NOT_PAGES):
                tabs[route.path] = page = first.context.new_page()
                page.on("pageerror", lambda error: first.errors.append(str(error)))
                page.goto(route.path.format(**values))
        for path, page in tabs.items():
            expect(page.locator("h1")).to_be_visible()
            expect(page.locator("#problem, #troubles .alert")).to_have_count(0)
            usual[path] = emptiness(page)
        assert tabs.keys() >= SAID["orchestrator"].keys()
        expect(tabs[NODE].locator("#work")).to_contain_text("busy")

        def unhealthy():
            return {each["name"] for each in ask("/status")["services"] if not each["healthy"]}

        for service, said in SAID.items():
            with suspended(pids[service]):
                until(lambda s=service: s in unhealthy() if s == "broker" else unhealthy() == {s})
                if service == "orchestrator":  # A page that is open keeps what it had.
                    hasten([tabs["/jobs"]])
                    stale = re.compile("out of date, as it was at .* orchestrator is not answering")
                    expect(tabs["/jobs"].locator("#stale")).to_have_text(stale)
                    expect(tabs["/jobs"].locator("#jobs")).to_contain_text("busy")
                for page in tabs.values():
                    page.reload(wait_until="commit")
                for path, page in tabs.items():
                    notice = page.locator("#troubles .alert")
                    expect(notice, f"{path}, with no {service}").to_have_count(1)
                    words = re.compile(f"{service}.*{said.get(path, '')}", re.DOTALL)
                    expect(notice, f"{path}, with no {service}").to_contain_text(words)
                    assert emptiness(page) <= usual[path], (service, path)

        until(lambda: not unhealthy())
        for page in hasten(tabs.values()):
            expect(page.locator("#problem, #troubles .alert")).to_have_count(0)

        charted = ask("/history?span=10m")["points"]
        with suspended(processes.running(cluster.home)[processes.MAIN]["pid"]):
            os.kill(pids["gateway"], signal.SIGKILL)
            killed = time.time()
            for page in hasten(tabs.values()):
                expect(page.locator("#stale")).to_contain_text("The gateway cannot be reached")
            expect(tabs[NODE].locator("#work")).to_contain_text("busy")
        expect(tabs[NODE].locator("#stale")).to_be_hidden()
        saved = [point for point in charted if point["at"] < killed - 2 * SAVE_HISTORY_EVERY]
        assert saved
        assert ask("/history?span=10m")["points"][: len(saved)] == saved
        assert not [each for each in first.errors if not each.startswith("Failed to load")]
