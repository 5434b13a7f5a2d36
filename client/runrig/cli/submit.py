"""submit, run and retry."""

import secrets
import shlex
import signal
from typing import Any

import click

from runrig import interrupts
from runrig.api import Api, Json
from runrig.cli import following, job_options, options, printing, submission
from runrig.cli.printing import notice
from runrig.selection import Selector
from runrig_shared.http import Unreachable

_SETTINGS = {"allow_interspersed_args": False}
_OUTCOMES = (
    "exit",
    "signal",
    "out-of-memory",
    "timeout",
    "start-failed",
    "lost",
    "cancelled",
    "dependency-failed",
)


@click.command(context_settings=_SETTINGS)
@job_options.job
@options.as_json
def submit(json_output: bool, **given: Any) -> None:
    """Submit a job, and print its id.

    Arguments reach the task exactly as given: no shell is involved. In a sweep, {index}, {item}
    and {COLUMN} are replaced inside them, and in the paths of inputs.

    \b
    Examples:
      runrig submit --cpus 4 --memory 8G -- python train.py
      runrig submit --array 1-1000 -- ./simulate --seed {index}
      runrig submit --each-row runs.csv -- python fit.py --lr {lr}
      runrig submit --input fit.py --input data --output 'out/*' -- python fit.py
      runrig submit --after last -- sh -c 'cat out/* > all.txt'
    """
    with submission.prepared(given, json_output) as (api, body):
        _print_ids(_send(api, "/jobs", body), json_output)


@click.command(context_settings=_SETTINGS)
@job_options.job
def run(**given: Any) -> None:
    """Submit a job, wait for it, and print its output.

    A sweep's output comes in index order. A single task's exit status becomes this command's.
    Ctrl-C cancels the job, and prints the command that resumes it.

    \b
    Examples:
      runrig run -- hostname
      find . -name '*.log' | runrig run --each-line - -- gzip {item}
      runrig run --array 1-100 --retries 2 --time 5m -- ./trial {index}
    """
    with submission.prepared(given, False) as (api, body):
        job = _send_unbroken(api, "/jobs", body)
    following.run_to_end(api, job, has_outputs=bool(given["output"]))


@click.command()
@click.option("--only", multiple=True, type=click.Choice(_OUTCOMES), help="Rerun only these.")
@click.option("--dependents", is_flag=True, help="Also retry the jobs that it kept from running.")
@job_options.needs
@click.option("--wait", is_flag=True, help="Wait and print all the output, as `run` does.")
@options.as_json
@options.one_job
def retry(selector: Selector, job: str, wait: bool, json_output: bool, **body: Any) -> None:
    """Rerun what did not succeed, as a new job.

    The new job has the same indices and items. Its logs and tasks include the earlier successes.

    \b
    Examples:
      runrig retry last --wait
      runrig retry 12 --only out-of-memory --memory 16G
    """
    api, path = selector.api, f"/jobs/{selector.one(job)}/retry"
    if wait and json_output:
        raise click.UsageError("--wait prints the tasks' output, so it cannot go with --json")
    if wait:
        has_outputs = bool(api.get(path.removesuffix("/retry"))["outputs"])
        new = _send_unbroken(api, path, body)
        following.run_to_end(api, new, has_outputs)
    _print_ids(_send(api, path, body), json_output)


def _send(api: Api, path: str, body: Json) -> Json:
    """Every request has a key, so one whose answer was lost can be sent again."""
    chosen = body.get("key") is not None
    body = body | {"key": body["key"] if chosen else secrets.token_hex(8)}
    try:
        job = api.post(path, body)
    except Unreachable as error:
        if error.never_sent:
            raise
        api.be_patient(15, notice)
        try:
            job = api.post(path, body)
        except Unreachable as again:
            advice = f"submit it again with --key {shlex.quote(body['key'])}"
            advice = advice if path == "/jobs" else "see `runrig jobs`"
            raise Unreachable(f"{again}. The job may yet be accepted: {advice}") from None
    if chosen and not job["created"]:
        notice(f"Job {job['id']} has this key already, so nothing new was submitted.")
    for text in job["notices"]:
        notice(text)
    return job


def _send_unbroken(api: Api, path: str, body: Json) -> Json:
    """Ctrl-C waits for the job's id, or it would leave a job that nobody knows of."""
    pressed = []

    def note(*_: object) -> None:
        pressed.append(True)
        interrupts.watch()  # a second one is obeyed

    signal.signal(signal.SIGINT, note)
    job = _send(api, path, body)
    interrupts.watch()
    if pressed:
        following.interrupt(api, job["id"])
    return job


def _print_ids(job: Json, json_output: bool) -> None:
    if json_output:
        printing.as_json(job)
        return
    click.echo(job["id"])
    if job["dependents"]:
        notice(
            f"Its dependents are now: {', '.join(str(each['id']) for each in job['dependents'])}."
        )
