"""The argument JOB and the options that say whose jobs."""

import contextlib
import functools
from collections.abc import Callable

import click

from runrig.api.connection import Api
from runrig.api.job_selector import Selector
from runrig.cli.options import together
from runrig.cli.output.printing import notice
from runrig_shared.answers.jobs import JobsPage
from runrig_shared.errors import Refused
from runrig_shared.net.http import Unreachable


def _with_selector(command: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(command)
    def wrapped(user: str | None, all_users: bool, **arguments: object) -> object:
        return command(Selector(Api(notice), user, all_users), **arguments)

    return wrapped


def _with_one_job(command: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(command)
    def wrapped(selector: Selector, job: str, **arguments: object) -> object:
        return command(selector.api, selector.one(job), **arguments)

    return wrapped


def _job_words(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    words = ["last", "all"] if param.nargs == -1 else ["last"]
    with contextlib.suppress(Unreachable, Refused):
        words += [str(job.id) for job in Api(notice).get(JobsPage, "/jobs", limit=30).jobs]
    return [word for word in words if word.startswith(typed)]


whose = together(
    click.option("--user", metavar="NAME", help="Act on this user's jobs, and not on yours."),
    click.option("--all-users", is_flag=True, help="Act on everyone's jobs."),
    _with_selector,
)
one_job = together(click.argument("job", shell_complete=_job_words), whose, _with_one_job)
several_jobs = together(
    click.argument("jobs", metavar="JOB...", nargs=-1, required=True, shell_complete=_job_words),
    whose,
)
job_or_pipeline = together(click.argument("job", shell_complete=_job_words), whose)
