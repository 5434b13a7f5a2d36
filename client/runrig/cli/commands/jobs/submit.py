"""The commands that make jobs: submit, run and retry."""

import contextlib
import shlex
import signal
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import click

from runrig import arguments, interrupts
from runrig.api.connection import Api, JobBody
from runrig.api.job_selector import Selector
from runrig.cli import job_options, options, selection
from runrig.cli.output import job_stream, printing
from runrig.cli.output.printing import notice
from runrig.cli.output.progress import ByteBar
from runrig.submit import submission
from runrig.submit.options import body_of
from runrig.submit.submission import Submission
from runrig_shared.answers.jobs import Accepted
from runrig_shared.errors import BadInput
from runrig_shared.units import plural

T = TypeVar("T")

_from_file = click.option(
    "--file",
    type=options.FILE,
    metavar="FILE",
    help="Submit the stages of a pipeline from a TOML file. Other options are then its defaults.",
)


@click.command(cls=job_options.JobCommand)
@job_options.job
@_from_file
@options.as_json
def submit(dry_run: bool, file: str | None, json_output: bool, **keywords: object) -> None:
    """Submit a job or a pipeline, and print its id.

    Arguments reach the task exactly as given: no shell is involved. In a sweep, {index}, {item}
    and {COLUMN} are replaced inside them, and in the paths of inputs.

    \b
    Examples:
      runrig submit --cpus 4 --memory 8G -- python train.py
      runrig submit --array 1-1000 -- ./simulate --seed {index}
      runrig submit --each-row runs.csv -- python fit.py --lr {lr}
      runrig submit --input fit.py --input data --output 'out/*' -- python3 fit.py
      runrig submit --worker --driver 'find docs -type f' -- python score.py
      runrig submit --open -- gzip {item}
      runrig submit --after last -- sh -c 'cat out/* > all.txt'
      runrig submit --file pipeline.toml
    """
    if file is not None:
        _submit_pipeline(file, keywords, dry_run, json_output, wait=False)
        return
    with submission.prepared(
        job_options.parse(keywords), notice, _connect, dry_run=dry_run
    ) as prepared:
        if dry_run:
            _print_commands(prepared, json_output)
            return
        api = Api(notice)
        job = api.submit("/jobs", prepared.upload(api, ByteBar))
        prepared.check_repeat(api, job)
        _print_ids(job, json_output)
        if prepared.later and job.created:
            from runrig.cli.commands.jobs.open_jobs import feed
            from runrig.items.item_adder import Adder

            feed(Adder(api, job.id, prepared.spec.tasks.backlog, notice), prepared.later)


@click.command(cls=job_options.JobCommand)
@job_options.job
@_from_file
@click.option("--pty", is_flag=True, help="Run it on a terminal, as for a shell.")
def run(dry_run: bool, file: str | None, **keywords: object) -> None:
    """Submit a job or a pipeline, wait for it, and print its output.

    A sweep's output comes in index order. A single task's exit status becomes this command's.
    Ctrl-C cancels the job, and prints the command that resumes it.

    \b
    Examples:
      runrig run -- hostname
      runrig run --ship -- python train.py
      runrig run --pty --gpus 1 -- bash
      find . -name '*.log' -print0 | runrig run -0 -- gzip {item}
      runrig run --array 1-100 --retries 2 --time 5m -- ./trial {index}
      runrig run --file pipeline.toml
    """
    if file is not None:
        _submit_pipeline(file, keywords, dry_run, json_output=False, wait=True)
        return
    given = job_options.parse(keywords)
    with contextlib.ExitStack() as stack:
        prepared = stack.enter_context(
            submission.prepared(given, notice, _connect, dry_run=dry_run)
        )
        spec = prepared.spec
        if dry_run:
            _print_commands(prepared, json_output=False)
            return
        api = Api(notice)
        job = _send_job(api, "/jobs", prepared.upload(api, ByteBar))
        prepared.check_repeat(api, job)
        if spec.execution.pty:
            from runrig.cli.commands.jobs.execute import attach

            attach(api, job)
        if prepared.later and job.created:
            from runrig.cli.commands.jobs.open_jobs import feeding

            stack.enter_context(feeding(api, job.id, spec.tasks.backlog, prepared.later))
        else:
            stack.close()
        assign = str(spec.policy.assign) if spec.policy.assign else None
        has_outputs, shipped = bool(spec.files.outputs), spec.files.ship
        job_stream.run_to_end(api, job, has_outputs, spec.tasks.driver, assign, shipped)


@click.command()
@click.option(
    "--only", multiple=True, type=click.Choice(arguments.RETRIED_OUTCOMES), help="Rerun only these."
)
@click.option("--dependents", is_flag=True, help="Also retry the jobs that it kept from running.")
@job_options.named("cpus", "memory", "time", "gpus", "gpu_memory", "secret")
@click.option("--wait", is_flag=True, help="Wait and print all the output, as `run` does.")
@options.as_json
@selection.job_or_pipeline
def retry(
    selector: Selector,
    job: str,
    wait: bool,
    json_output: bool,
    only: tuple[str, ...],
    dependents: bool,
    **needs: object,
) -> None:
    """Rerun what did not succeed, as a new job.

    The new job has the same indices and items. Its logs and tasks include the earlier successes.
    A success that a recheck has refuted is run again too. In a pipeline, each stage that
    did not succeed gets a new job, and later stages follow those.

    \b
    Examples:
      runrig retry last --wait
      runrig retry p12
      runrig retry 12 --only out-of-memory --memory 16G
    """
    api, changes = selector.api, body_of(job_options.parse(needs).for_request)
    if wait and json_output:
        raise click.UsageError("--wait prints the tasks' output, so it cannot go with --json")
    if (pipeline := selector.pipeline(job)) is not None:
        if changes.keys() - {"secrets"} or only:
            fix = f"`runrig retry p{pipeline}/STAGE --dependents`"
            raise BadInput(f"--only and new needs are for one stage: give them to {fix}")
        _send_pipeline(api, changes, json_output, wait, retried=pipeline)
        return
    ident = selector.one(job)
    path, body = f"/jobs/{ident}/retry", changes | {"only": only, "dependents": dependents}
    if wait:
        shown = api.job(ident)
        job_stream.check_printable(shown)
        new = _send_job(api, path, body)
        job_stream.run_to_end(api, new, bool(shown.outputs), shown.driver, shown.assign)
    _print_ids(api.submit(path, body), json_output)


def _submit_pipeline(
    file: str, keywords: dict[str, object], dry_run: bool, json_output: bool, wait: bool
) -> None:
    from runrig.client import pipeline_submission  # A plain job does not pay for loading it.

    if keywords.pop("command") or keywords.pop("pty", False):
        raise click.UsageError("with --file, each stage has its own command, and no terminal")
    job_options.parse(keywords)
    source = click.get_current_context().get_parameter_source
    given = {k: v for k, v in keywords.items() if source(k) != click.ParameterSource.DEFAULT}
    with pipeline_submission.prepared(file, given, notice, _connect, dry_run=dry_run) as prepared:
        if dry_run and json_output:
            printing.as_json(prepared.commands())
        elif dry_run:
            for name, stage in prepared.stages.items():
                print(f"# {name}", flush=True)
                _print_commands(stage, json_output=False)
        if dry_run:
            return
        body = prepared.upload(api := Api(notice), ByteBar)
    _send_pipeline(api, body, json_output, wait)


def _send_pipeline(
    api: Api, body: Mapping[str, object], json_output: bool, wait: bool, retried: int | None = None
) -> None:
    from runrig.api import pipelines
    from runrig.cli.output import pipeline_view

    if retried is None:
        send = partial(pipelines.submit, api, body)
    else:
        send = partial(pipelines.retry, api, retried, body)
    if wait:
        pipeline_view.run_to_end(api, _unbroken(send, partial(pipeline_view.interrupt, api)))
    pipeline = send()
    printing.result(pipeline, json_output, f"p{pipeline.id}")


def _send_job(api: Api, path: str, body: JobBody) -> Accepted:
    return _unbroken(partial(api.submit, path, body), lambda job: job_stream.interrupt(api, job.id))


def _unbroken(send: Callable[[], T], cancel: Callable[[T], object]) -> T:
    """Ctrl-C waits for the job's id, or it would leave a job that nobody knows of."""
    pressed = []

    def remember(*_: object) -> None:
        pressed.append(True)
        interrupts.watch()  # A second Ctrl-C is obeyed at once.

    signal.signal(signal.SIGINT, remember)
    accepted = send()
    interrupts.watch()
    if pressed:
        cancel(accepted)
    return accepted


def _connect() -> contextlib.AbstractContextManager[Api]:
    return contextlib.nullcontext(Api(notice))


def _print_commands(job: Submission, json_output: bool) -> None:
    if job.inputs and job.spec.files.ship:  # As comments, so that the output is still a script.
        files = "".join(f"# {printing.plain(path)}\n" for path in job.inputs.paths())
        print(files, end="", file=sys.stderr if json_output else sys.stdout, flush=True)
    if json_output:
        printing.as_json_list(job.commands())
    else:
        for command in job.commands():
            line = shlex.join(command)
            line = printing.plain(line) if sys.stdout.isatty() else line
            sys.stdout.buffer.write(line.encode(errors="surrogateescape") + b"\n")
    sys.stdout.flush()
    tasks = job.spec.tasks
    if tasks.driver:
        items = f"each line that the driver prints: {tasks.driver}"
    elif job.spec.is_broadcast:
        items = "each node, with its name as the item"
    elif tasks.open:
        items = "each item that is added"
    else:
        items = plural(len(job.indices), "item")
    if tasks.worker:
        notice(f"This worker would start once in each allocation, and answer {items}")
    elif tasks.open:
        notice(f"The command would be filled in, and run, for {items}")


def _print_ids(job: Accepted, json_output: bool) -> None:
    printing.result(job, json_output, job.id)
    if job.dependents and not json_output:
        notice(f"Its dependents are now: {', '.join(str(each.id) for each in job.dependents)}.")
