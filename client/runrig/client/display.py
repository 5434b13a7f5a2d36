"""The small HTML tables in which a notebook shows jobs, executors and futures."""

import contextlib
import threading
from collections.abc import Iterable, Mapping
from html import escape
from urllib.parse import urlsplit

from runrig.api.connection import Api
from runrig.client.session import log
from runrig.errors import Error
from runrig_shared.answers.jobs import Counts, JobSummary
from runrig_shared.home import Login

PATIENCE = 1.0  # Seconds that showing a job may wait for the cluster.
LONGEST = 200  # Characters of one cell.


class Html(str):
    """Markup. Any other text in a table is escaped."""


def table(title: str, rows: Mapping[str, object]) -> str:
    """A row with no value is left out."""
    left = 'style="text-align:left"'
    body = "".join(
        f"<tr><th {left}>{escape(name)}</th><td {left}>{_cell(value)}</td></tr>"
        for name, value in rows.items()
        if value
    )
    head = f'<thead><tr><th colspan="2" {left}>{escape(title)}</th></tr></thead>'
    # These classes keep Jupyter's MathJax from reading dollar signs as a formula.
    return f'<table class="tex2jax_ignore mathjax_ignore">{head}<tbody>{body}</tbody></table>'


def job_links(login: Login, jobs: Iterable[int], task: int | None = None) -> Html:
    """A browser logs in by itself, so a saved notebook holds nothing that gives access."""
    url = urlsplit(login.url)
    site = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
    links = []
    for job in jobs:
        page = escape(f"{site}/jobs/{job}" + (f"?task={task}" if task else ""))
        words = f"task {task} of job {job}" if task else f"job {job}"
        links.append(f'<a href="{page}" target="_blank" rel="noopener">{words}</a>')
    return Html(", ".join(links))


def progress_bar(counts: Counts) -> Html:
    done = counts.total - counts.waiting - counts.running
    bar = f'<progress value="{done}" max="{counts.total or 1}"></progress>'
    return Html(f"{bar} {progress(counts)}")


def progress(counts: Counts) -> str:
    words = [f"{counts.succeeded:,} of {counts.total:,} succeeded"]
    for state in ("failed", "cancelled", "running", "waiting"):
        if count := getattr(counts, state):
            words.append(f"{count:,} {state}")
    return ", ".join(words)


def job_table(login: Login, job: JobSummary, is_current: bool) -> str:
    rows = {
        "Name": job.name,
        "State": job.state + ("" if is_current else ", when the cluster last answered"),
        "Reason": job.reason,
        "Tasks": progress_bar(job.tasks),
        "Page": job_links(login, [job.id]),
    }
    return table("runrig.Job", rows)


def ask_briefly(login: Login, job: int) -> JobSummary | None:
    """It asks in a thread, because no timeout covers the lookup of a host's name."""
    answers = []

    def ask() -> None:
        with contextlib.suppress(Error), Api(log.debug, login, PATIENCE) as api:
            answers.append(api.summary(job))

    thread = threading.Thread(target=ask, name="runrig-display", daemon=True)
    thread.start()
    thread.join(PATIENCE)
    return answers[0] if answers else None


def _cell(value: object) -> str:
    if isinstance(value, Html):
        return value
    text = str(value).encode(errors="backslashreplace").decode()  # It may have a lone surrogate.
    return escape(text[:LONGEST] + "..." * (len(text) > LONGEST))
