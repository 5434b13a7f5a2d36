"""What the dashboard's pages tell a reader, by plain HTTP."""

import functools
import html
import logging
import re
from pathlib import Path

from tests.support.net import web
from tests.support.transports import ON_EMBEDDED

pytestmark = ON_EMBEDDED


def card(cluster, path, name, **options):
    """The markup of the section with this id."""
    answer = web.ask(cluster, path, **options)
    assert answer.status == 200, answer.text
    return re.search(f'<section class="card" id="{name}">.*?</section>', answer.text, re.DOTALL)[0]


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def jobs_in(markup):
    return [int(each) for each in re.findall(r'id="job-(\d+)"', markup)]


def submit(cluster, *command, token=None, **options):
    return cluster.call("POST", "/jobs", {"command": command, **options}, token)["id"]


def test_the_overview_lists_running_jobs_first_and_counts_what_it_leaves_out(cluster, new_user):
    tokens = [new_user()[1]["RUNRIG_TOKEN"] for _ in range(11)]
    running = [submit(cluster, "sleep", "600", token=token, cpus=2) for token in tokens[:2]]
    for job in running:
        cluster.wait_running(job)
    held = [submit(cluster, "true", token=token, hold=True) for token in tokens[2:]]
    live = card(cluster, "/", "live")
    assert jobs_in(live) == [*running[::-1], *held[::-1][:6]]
    assert text_of(live).endswith("and 3 more")
    assert text_of(card(cluster, "/", "users")).endswith("and 3 more")
    assert len(re.findall(">user-", card(cluster, "/?everyone=1", "users"))) == 11


def test_a_search_by_id_keeps_its_filters(cluster, new_user):
    (owner, env), (other, _) = new_user(), new_user()
    job = submit(cluster, "true", token=env["RUNRIG_TOKEN"], hold=True)
    for filters, is_found in (
        ("", True),
        (f"&user={owner}&state=live", True),
        (f"&user={other}", False),
        ("&state=failed", False),
    ):
        found = jobs_in(card(cluster, f"/jobs?search=%23{job}{filters}", "jobs"))
        assert (job in found) == is_found, filters


def indices_in(markup):
    return [int(each) for each in re.findall(r'<td class="n"><a [^>]*>(\d+)</a>', markup)]


def link_in(markup, words):
    return html.unescape(re.search(f'href="([^"#]*)[^>]*>{words}<', markup)[1])


def test_failed_tasks_are_filtered_by_state_and_by_cause(cluster):
    script = "case {index} in 4[0-7]|[1-4]) exit $((1 + ({index} < 9)));; esac"
    cluster.wait(job := submit(cluster, "sh", "-c", script, array="1-200"))
    path = f"/jobs/{job}"
    failed = link_in(card(cluster, path, "tasks"), "12 failed")
    assert indices_in(card(cluster, path + failed, "tasks")) == [1, 2, 3, 4, *range(40, 48)]
    alike = link_in(card(cluster, path, "failures"), "all 8")
    assert indices_in(card(cluster, path + alike, "tasks")) == [*range(40, 48)]
    assert text_of(card(cluster, path + alike, "task")).startswith("Task 40 failed")
    page = cluster.get(f"{path}/tasks", like=2, limit=3)
    assert ([task["index"] for task in page["tasks"]], page["next"]) == ([1, 2, 3], 4)


def test_an_earlier_attempt_has_its_own_log_which_only_its_owner_reads(cluster, new_user):
    script = "echo try-$RUNRIG_ATTEMPT; test $RUNRIG_ATTEMPT = 2 || exit 7"
    cluster.wait(job := submit(cluster, "sh", "-c", script, retries=1))
    path = f"/jobs/{job}"
    latest = card(cluster, path, "task")
    earlier = card(cluster, path + link_in(latest, "Attempt 1"), "task")
    assert (re.findall(r"try-\d", latest), re.findall(r"try-\d", earlier)) == (["try-2"], ["try-1"])
    assert "status 7" in earlier
    assert web.ask(cluster, link_in(earlier, "All of stdout")).text == "try-1\n"
    token = new_user()[1]["RUNRIG_TOKEN"]
    assert "try-" not in card(cluster, f"{path}?attempt=1", "task", token=token)
    assert web.ask(cluster, f"{path}?attempt=3").status == 404


def test_a_stream_that_went_to_a_file_is_shown_as_that_file(cluster, tmp_path):
    job = cluster.submit("--array", "7", "--stdout", "{job}-{index:02}.out", "--", "echo", "hello")
    cluster.wait(job)
    shown = text_of(card(cluster, f"/jobs/{job}", "task"))
    assert Path(re.search(r"stdout went to (\S+), on its node", shown)[1]).read_text() == "hello\n"
    assert ("stdout is empty" in shown, "stderr is empty" in shown) == (False, True)


def test_a_call_shows_its_function_its_prints_and_its_traceback(cluster, executor, new_user):
    def divide(by):
        print("about to divide")
        logging.getLogger("lab").warning("by %d", by)
        return 1 / by

    with executor(1) as pool:
        pool.submit(abs, 1).result()
        pool.submit(functools.partial(divide, 0)).exception()
    path = f"/jobs/{pool.job}"
    assert "A call of abs printed output is empty" in text_of(
        card(cluster, f"{path}?task=1", "task")
    )
    parts = ("A call of divide", "about to divide WARNING:lab:by 0", "return 1 / by", "ZeroDiv")
    assert re.search(".*".join(parts), text_of(card(cluster, f"{path}?task=2", "task")))
    for page in (path, f"{path}/story"):
        assert not re.search("/bin/sh|\N{REPLACEMENT CHARACTER}", web.ask(cluster, page).text)
    assert "/bin/sh" not in cluster.run("show", pool.job).out
    token = new_user()[1]["RUNRIG_TOKEN"]
    assert "divide" not in web.ask(cluster, f"{path}?task=2", token=token).text
    assert [task["item"] for task in cluster.tasks(pool.job)] == [None, None]


def test_retry_is_offered_only_where_it_would_be_accepted(cluster, executor):
    with executor(1) as pool:
        pool.submit(lambda: 1 / 0).exception()
    parent = submit(cluster, "false")
    child = submit(cluster, "true", after=[parent])
    stages = {"only": {"command": ["true"], "after": [parent]}}
    staged = cluster.call("POST", "/pipelines", {"stages": stages})["id"]
    for job in (pool.job, parent, child, staged):
        cluster.wait(job)

    for path, reason in (
        (f"/jobs/{pool.job}", "only their caller can repeat"),
        (f"/jobs/{child}", f"runrig retry {parent} --dependents"),
        (f"/pipelines/{staged}", f"runrig retry {parent} --dependents"),
    ):
        page = text_of(web.ask(cluster, path).text)
        assert ("Retry…" in page, reason in page) == (False, True), path
        assert reason in text_of(web.ask(cluster, f"{path}/retry", {}).text)

    assert "Retry…" in web.ask(cluster, f"/jobs/{parent}").text
    assert cluster.job(parent)["retried_by"] == []
    again = web.ask(cluster, f"/jobs/{parent}/retry", {}).headers["Location"]
    assert link_in(web.ask(cluster, f"/jobs/{parent}").text, r"Retried as job \d+") == again
