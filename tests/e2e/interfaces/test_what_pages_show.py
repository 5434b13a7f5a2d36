"""What the dashboard's pages tell a reader, by plain HTTP."""

import html
import re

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
