"""The commands `delete`, `keep` and `storage`."""

import click

from runrig.api import storage as deletion
from runrig.api.job_selector import Selector
from runrig.cli import options, selection
from runrig.cli.cluster import cluster
from runrig.cli.output import printing
from runrig.cli.output.printing import notice
from runrig_shared.answers.storage import Deleted, JobStorage, UserStorage
from runrig_shared.errors import BadInput
from runrig_shared.job import value_types
from runrig_shared.units import format_size, plural


@click.command()
@click.argument("jobs", metavar="JOB...", nargs=-1)
@click.option("--unused", is_flag=True, help="Name no job, and delete only files that none has.")
@options.as_json
@selection.whose
def delete(selector: Selector, jobs: list[str], unused: bool, json_output: bool) -> None:
    """Delete ended jobs for good, with their logs and files.

    A file stays if anything else needs it. Your files that no job refers to are deleted too.

    \b
    Examples:
      runrig delete 12 15-20
      runrig delete p7
      runrig delete --unused
    """
    if bool(jobs) == unused:
        raise BadInput("give either the jobs to delete, or --unused")
    if "all" in (part.strip() for word in jobs for part in word.split(",")):
        raise BadInput("`all` means the jobs that have not ended: give ids, or a range of them")
    if unused and selector.all_users:
        raise BadInput("--unused is for one user at a time: name one with --user")
    if unused:
        done = selector.api.post(Deleted, "/storage/delete-unused", {"user": selector.user})
    else:
        done = deletion.delete(selector.api, selector.several(jobs, to_change=True))
    if json_output:
        printing.as_json(done)
    deleted = f"Deleted {plural(len(done.jobs), 'job')}, which freed" if jobs else "Freed"
    notice(f"{deleted} {format_size(done.freed)}.")
    if done.held:
        needers = "an upload, a running task or a backup"
        notice(f"{format_size(done.held)} stays for now, as {needers} may need it.")


@click.command()
@click.option("--undo", is_flag=True, help="Let them expire, and be deleted, as other jobs are.")
@options.as_json
@selection.several_jobs
def keep(selector: Selector, jobs: list[str], undo: bool, json_output: bool) -> None:
    """Keep jobs, with their logs and files, past keep_finished.

    \b
    Examples:
      runrig keep 12
      runrig keep --undo 12
    """
    found = selector.api.change("keep", selector.several(jobs, to_change=True), undo=undo)
    if json_output:
        printing.as_json_list(found)
    if not found:
        notice("There is no such job that has not ended.")


@click.command()
@click.option("--user", metavar="NAME", help="Only this user's. An administrator sees everyone's.")
@click.option(
    "--limit",
    type=options.Parsed("n", value_types.whole(1, 1_000_000)),
    default=100,
    help="How many jobs to list. Default: 100.",
)
@options.as_json
def storage(user: str | None, limit: int, json_output: bool) -> None:
    """Show the space that logs and files take, by user and job.

    A file that several jobs have is in each job's row, but counts once for its user. UNUSED is the
    files that no job refers to.

    \b
    Examples:
      runrig storage
      runrig storage --user alice --limit 5
    """
    found = cluster.storage(user=user, limit=limit)
    if json_output:
        printing.as_json(found)
        return
    cap = None if found.per_user is None else format_size(found.per_user)
    header = ("USER", "TOTAL", "LOGS", "FILES", "UNUSED", "CAP")
    printing.table(header, ((u.user, *_sizes(u), format_size(u.unused), cap) for u in found.users))
    if found.jobs:
        print()
        header_of_jobs = ("JOB", "USER", "STATE", "TOTAL", "LOGS", "FILES", "KEPT", "NAME")
        printing.table(header_of_jobs, map(_row, found.jobs))
    if found.more_jobs:
        notice(f"--limit left out {plural(found.more_jobs, 'smaller job')}.")


def _row(job: JobStorage) -> tuple[object, ...]:
    return job.job, job.user, job.state, *_sizes(job), "yes" if job.kept else None, job.name


def _sizes(each: UserStorage | JobStorage) -> list[str]:
    return [format_size(size) for size in (each.total, each.logs, each.files)]
