"""The dashboard's rights and guards, by plain HTTP."""

import html
import re

import pytest

from tests.support import surface
from tests.support.net import web


def token_of(user):
    return user[1]["RUNRIG_TOKEN"]


def test_a_stranger_is_sent_to_log_in_and_never_on_to_another_site(cluster):
    for path in ("/", "/jobs/1", "/jobs/1/log", "/jobs/1/story", "/nodes", "/files/" + "0" * 64):
        answer = web.ask(cluster, path, token=None, Cookie="runrig=wrong")
        assert (answer.status, answer.headers["Location"][:6]) == (303, "/login"), path
    reader = web.Reader(cluster)
    for then in ("//example.org", "https://example.org", "/%5Cexample.org", "/a%0d%0aX:1"):
        assert reader.get(f"/login?next={then}").headers["Location"] == "/"


def test_the_cookie_opens_only_pages_and_ends_with_its_token(cluster, new_user):
    first, second = (web.Reader(cluster, token_of(user)) for user in [new_user()] * 2)
    assert {"httponly", "samesite=lax"} <= set(first.given.lower().split("; "))
    assert [first.get(path).status for path in ("/", "/v1/me", "/metrics")] == [200, 401, 401]
    assert "default-src 'none'" in first.get("/").headers["Content-Security-Policy"]
    secret = first.cookie.partition("=")[2].encode()
    assert not [path for path in cluster.home.state.iterdir() if secret in path.read_bytes()]

    first.post("/logout")
    assert (first.get("/").status, second.get("/").status) == (303, 200)
    name = re.search(r"user-\w+", second.get("/shares").text)[0]
    cluster.call("POST", f"/users/{name}/rotate-token", {})
    assert second.get("/").status == 303


def test_the_cookie_alone_shows_nothing_and_does_nothing(cluster):
    """Every port of the host is sent it."""
    body = {"name": "telltale", "command": ["sh", "-c", "echo telltale | tee f"], "outputs": ["f"]}
    cluster.wait(job := cluster.call("POST", "/jobs", body)["id"])
    reader, other = web.Reader(cluster), web.Reader(cluster)
    page = html.unescape(reader.get(f"/jobs/{job}").text)
    log, file = (
        re.search(f'href="({path}[^"]+)', page)[1] for path in (r"/jobs/\d+/log", "/files")
    )

    def with_cookie(path, form=None, cookie=reader.cookie, **headers):
        return web.ask(cluster, path, form, token=None, Cookie=cookie, **headers)

    digest = re.search("[0-9a-f]{64}", file)[0]
    values = {"job": [job], "name": [min(cluster.nodes())], "digest": [digest], "next": ["/jobs"]}
    for route in surface.pages():
        for address, form in route.requests(values):
            for headers in ({}, {"Runrig_Key": other.key}):
                answer = with_cookie(address, form, **headers)
                assert not re.search(f'telltale|{reader.key}|name="proof"|<nav', answer.text), (
                    address
                )
                assert form is None or answer.status == 403, address
    assert cluster.job(job)["state"] == "succeeded"

    for link in (log, file):  # a link is signed for one path and one login
        assert with_cookie(link).text == "telltale\n"
        assert with_cookie(link, cookie=other.cookie).status == 403
    proof = log.rpartition("=")[2]
    assert with_cookie(f"/files/{digest}?proof={proof}").status == 403
    assert "telltale" not in with_cookie(f"/jobs/{job}?proof={proof}").text
    assert 'name="proof"' not in with_cookie(log.replace("stdout", "odd")).text


def test_the_link_is_not_among_the_browsers_arguments(cluster, tmp_path):
    curl = f"{web.need('curl')} --silent --noproxy '*' --location"
    (browser := tmp_path / "browser").write_text(
        f'#!/bin/sh\necho "$1" >given; {curl} "$1" >page\n'
    )
    browser.chmod(0o755)
    link = cluster.run("dashboard", env={"BROWSER": str(browser)}).out.strip()
    assert link.partition("code=")[2] not in (tmp_path / "given").read_text()
    assert "data-key" in (tmp_path / "page").read_text()


def test_a_form_from_elsewhere_changes_nothing(cluster):
    reader, other = web.Reader(cluster), web.Reader(cluster)
    job = cluster.call("POST", "/jobs", {"command": ["true"], "hold": True})["id"]
    path = f"/jobs/{job}/cancel"
    for answer in (
        reader.post(path, {}),
        reader.post(path, {"proof": other.proof}),
        reader.post(path, {"proof": "é"}),
        reader.post(path, Origin="http://127.0.0.1:1"),
        reader.post(path, Origin="null"),
        reader.post(path, Sec_Fetch_Site="same-site"),
        reader.post("/login", {"token": "x"}, Sec_Fetch_Site="cross-site"),
    ):
        assert answer.status == 403
    assert reader.get(path).status == 405
    assert reader.post(path, {"proof": "x" * 20_000}).status == 413
    assert cluster.job(job)["state"] == "held"
    assert reader.post(path, Sec_Fetch_Site="same-origin").status == 303
    assert cluster.wait(job) == "cancelled"


def test_a_reader_has_just_their_rights_in_the_api(cluster, new_user):
    alice, bob = new_user(), web.Reader(cluster, token_of(new_user()))
    words = ("--env", "WORD=hunter2", "--output", "out", "--", "sh", "-c", "echo $WORD | tee out")
    job = cluster.submit("--sandbox", *words, env=alice[1])
    cluster.wait(job)
    own = web.Reader(cluster, token_of(alice)).get(f"/jobs/{job}").text
    assert "hunter2" in own
    seen = bob.get(f"/jobs/{job}")
    assert (seen.status, "hunter2" in seen.text) == (200, False)
    assert bob.get(f"/jobs/{job}/log").status == 403
    assert bob.get(re.search(r"/files/\w+", own)[0]).status in (403, 404)
    for path in (
        f"/jobs/{job}/cancel",
        f"/jobs/{job}/retry",
        f"/nodes/{min(cluster.nodes())}/drain",
    ):
        assert bob.post(path).status == 403, path


def test_users_text_stays_text(cluster):
    nasty = "\"'><script>`x`</script>"
    body = {"name": nasty, "items": [nasty + "\x1b[2J\u202e"], "outputs": ["*.html"]}
    body["command"] = ["sh", "-c", 'echo "$0"; echo >"a\r\nX: 1.html"; exec "$0"', "{item}"]
    cluster.wait(job := cluster.call("POST", "/jobs", body)["id"])
    reader, quoted = web.Reader(cluster), html.escape(nasty).replace("&", "%26").replace("#", "%23")
    for path in ("/jobs", f"/jobs/{job}", f"/jobs/{job}/story", f"/jobs?search={quoted}&user=<i>"):
        text = reader.get(path).text
        assert not re.search("<script>|<i>|[\x1b\u202e]", text), path
    page = reader.get(f"/jobs/{job}").text
    assert nasty in html.unescape(page)

    log = reader.get(f"/jobs/{job}/log")
    assert nasty in log.text
    assert (log.headers.get_content_type(), log.headers["X-Content-Type-Options"]) == (
        "text/plain",
        "nosniff",
    )
    file = reader.get(html.unescape(re.search(r'/files/[^"]+', page)[0]))
    assert (file.status, file.headers["X"]) == (200, None)
    assert file.headers.get_content_disposition() == "attachment"


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/jobs/999999", 404),
        ("/jobs/x", 400),
        ("/jobs/" + "9" * 30, 400),
        ("/jobs?before=-1", 400),
        ("/jobs?search=" + "9" * 30, 200),
        ("/jobs?search=%00%ff", 400),
        ("/jobs?state=odd", 400),
        ("/nodes/%00", 404),
        ("/nodes?pool=none&after=%ff", 200),
        ("/shares?offset=999999", 200),
        ("/storage?user=nobody-at-all", 404),
        ("/storage?user=", 200),
        ("/?span=7d", 200),
        ("/static/..%2Fsite.py", 404),
    ],
)
def test_an_odd_address_gets_a_page(cluster, path, status):
    answer = web.ask(cluster, path)
    assert (answer.status, answer.headers.get_content_type()) == (status, "text/html")


def test_a_failed_call_shows_its_traceback_and_no_pickle(cluster, executor):
    with executor(1) as pool:
        pool.submit(abs, pool.submit(lambda: 1 / 0))
    page = html.unescape(web.Reader(cluster).get(f"/jobs/{pool.job}").text)
    assert re.search(r"Traceback.*\nZeroDivisionError: division by zero\n?</pre>", page, re.DOTALL)
    assert "\N{REPLACEMENT CHARACTER}" not in page
    assert "Task 2 did not run: it depends on task 1" in cluster.run("why", pool.job).out
