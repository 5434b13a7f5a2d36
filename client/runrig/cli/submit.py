"""submit, run and retry."""

import contextlib
import os
import secrets
import shlex
import signal
import sys
from collections.abc import Iterator
from typing import Any

import click

from runrig import interrupts, preflight, sweep
from runrig.api import Api, Json
from runrig.cli import following, options, printing
from runrig.cli.printing import notice
from runrig.selection import Selector
from runrig.textfile import open_text
from runrig_shared import limits, requirements, template
from runrig_shared.errors import BadInput
from runrig_shared.http import Unreachable
from runrig_shared.ranges import IndexSet

_SETTINGS = {"allow_interspersed_args": False}
_COUNT = click.IntRange(1, limits.MAX_TASKS)
_FILE = click.Path(allow_dash=True, readable=False)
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

_needs = options.together(
    click.option("--cpus", type=options.CPUS, help="CPUs for one task; 0.5 is fine. Default: 1."),
    click.option("--memory", type=options.SIZE, help="Memory limit for one task, such as 4G."),
    click.option("--time", type=options.TIME, help="Time limit for one task, such as 1h30m."),
    click.option(
        "--gpus", type=click.IntRange(0, limits.MAX_GPUS), metavar="N", help="GPUs for one task."
    ),
    click.option("--gpu-memory", type=options.SIZE, help="Share a GPU, reserving this much of it."),
)
_job = options.together(
    click.option("--array", metavar="RANGE", help="A task for each index: 1-1000, 0-90:10, 1,5."),
    click.option("--each-line", type=_FILE, help="A task for each line, as {item}. - is stdin."),
    click.option("--each-row", type=_FILE, help="A task for each row of a CSV, with {COLUMN}."),
    click.option("--max-running", type=_COUNT, metavar="N", help="At most N tasks at once."),
    _needs,
    click.option(
        "--require",
        multiple=True,
        metavar="K=V",
        help="A node's label; or a GPU's model, vendor, least capability or least gpu_memory.",
    ),
    click.option("--app", metavar="NAME", help="Run the app's best version, with these arguments."),
    click.option(
        "--flops",
        type=click.FloatRange(1, 1e30),
        metavar="N",
        help="Operations in one task of the app, by which its versions' speeds are judged.",
    ),
    click.option(
        "--memory-growth",
        type=click.FloatRange(1.1, 100),
        metavar="FACTOR",
        help="Try a task that is killed for memory again, with this many times as much.",
    ),
    click.option(
        "--retries",
        type=click.IntRange(0, limits.MAX_RETRIES),
        default=0,
        metavar="N",
        help="Try a task that fails N more times, with growing pauses.",
    ),
    click.option(
        "--no-requeue", is_flag=True, help="Never start a task twice, even if it is lost."
    ),
    click.option("--max-failures", type=_COUNT, metavar="N", help="Stop once N tasks have failed."),
    click.option("--after", multiple=True, metavar="JOB", help="Start when JOB has succeeded."),
    click.option("--after-any", multiple=True, metavar="JOB", help="Start when JOB has ended."),
    click.option("--name", help="A name for listings. Default: the program's."),
    click.option("--env", multiple=True, metavar="K[=V]", help="Set a variable, or pass one on."),
    click.option(
        "--inherit-env",
        type=click.Choice(["all", "none"]),
        help="Whether tasks get your environment. Default: all, or none with --sandbox.",
    ),
    click.option("--chdir", type=click.Path(readable=False), metavar="DIR", help="Run in DIR."),
    click.option("--sandbox", is_flag=True, help="Run each task in a fresh, empty slot folder."),
    click.option("--hold", is_flag=True, help="Start nothing until `runrig release`."),
    click.option("--key", metavar="TEXT", help="The same key returns the same job."),
    click.option("--class", "class", metavar="NAME", help="How it is served. See `config show`."),
    click.option("--project", metavar="NAME", help="Charge its usage to this project."),
    click.option("--priority", type=options.PRIORITY, default=0, metavar="N", help=options.HIGHER),
    click.option("--reserved", is_flag=True, help="Run only on nodes that you have reserved."),
    click.option("--user", metavar="NAME", help="Submit as this user (administrators)."),
    click.option("--no-check", is_flag=True, help="Do not look at the program on this machine."),
    click.option("--dry-run", is_flag=True, help="Print the commands, and submit nothing."),
    click.argument("command", nargs=-1, metavar="-- COMMAND [ARG]..."),
)


@click.command(context_settings=_SETTINGS)
@_job
@options.as_json
def submit(json_output: bool, **given: Any) -> None:
    """Submit a job, and print its id.

    Arguments reach the task exactly as given: no shell is involved. In a sweep, {index}, {item}
    and {COLUMN} are replaced inside them.

    \b
    Examples:
      runrig submit --cpus 4 --memory 8G -- python train.py
      runrig submit --array 1-1000 -- ./simulate --seed {index}
      runrig submit --each-row runs.csv -- python fit.py --lr {lr}
      runrig submit --after last -- sh -c 'cat out/* > all.txt'
    """
    with _prepared(given, json_output) as (api, body):
        _print_ids(_send(api, "/jobs", body), json_output)


@click.command(context_settings=_SETTINGS)
@_job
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
    with _prepared(given, False) as (api, body):
        job = _send_unbroken(api, "/jobs", body)
    following.run_to_end(api, job, notices_given=bool(job["notices"]))


@click.command()
@click.option("--only", multiple=True, type=click.Choice(_OUTCOMES), help="Rerun only these.")
@click.option("--dependents", is_flag=True, help="Also retry the jobs that it kept from running.")
@_needs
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
        new = _send_unbroken(api, path, body)
        following.run_to_end(api, new, notices_given=bool(new["notices"]))
    _print_ids(_send(api, path, body), json_output)


@contextlib.contextmanager
def _prepared(given: dict[str, Any], json_output: bool) -> Iterator[tuple[Api, Json]]:
    """Check all that can be checked here, and only then speak to the cluster."""
    sweeps = [name for name in ("array", "each_line", "each_row") if given[name] is not None]
    if len(sweeps) > 1:
        raise BadInput("give only one of --array, --each-line and --each-row")
    body, command = _body(given, bool(sweeps)), given["command"]
    indices = IndexSet.parse("1" if given["array"] is None else given["array"])
    limits.check_tasks(len(indices))
    with contextlib.ExitStack() as files:
        items = None
        if given["each_line"] is not None:
            items = sweep.from_lines(files.enter_context(open_text(given["each_line"])))
        elif given["each_row"] is not None:
            items = sweep.from_rows(files.enter_context(open_text(given["each_row"])), command)
        for text in items.notices if items else ():
            notice(text)
        for text in (
            sweep.unfilled(command, given["env"], items.columns if items else ()) if sweeps else ()
        ):
            notice(text)
        if given["dry_run"]:
            _print_commands(
                _commands(command, indices, items) if sweeps else [command], json_output
            )
            sys.exit(0)
        api = Api()
        selector = Selector(api, given["user"])
        body |= {name: selector.several(given[name]) for name in ("after", "after_any")}
        yield api, body | (items.send(api) if items else {})


def _body(given: dict[str, Any], is_sweep: bool) -> Json:
    command, sandbox = given["command"], given["sandbox"] or bool(given["app"])
    if not command and not given["app"]:
        raise click.UsageError("Missing the command: give it after --")
    if sandbox and given["chdir"]:
        raise BadInput("--sandbox runs in a fresh slot folder, so it cannot go with --chdir")
    inherit = given["inherit_env"] == "all" or not (sandbox or given["inherit_env"])
    if given["key"] == "":
        raise BadInput("--key is empty: give it some text, or leave it out")
    env = preflight.environment(inherit, given["env"])
    folder = None if sandbox else _folder(given["chdir"])
    if given["no_check"] or given["app"] or (is_sweep and "{" in command[0]):
        pass
    elif folder is None:
        preflight.check_in_slot(command)
    elif os.path.isdir(folder):
        may_appear = bool(given["after"] or given["after_any"] or given["hold"])
        preflight.check_in_folder(command, folder, env, may_appear)
    elif os.path.exists(folder):
        raise BadInput(f"--chdir {folder} is not a folder")
    else:
        notice(f"{folder} is not on this machine. The job will run only on nodes that have it.")
    same = ("command", "name", "array", "cpus", "memory", "time", "retries", "hold", "key", "user")
    return {
        **{name: given[name] for name in (*same, "max_running", "max_failures")},
        **{name: given[name] for name in ("class", "project", "priority", "reserved")},
        **{name: given[name] for name in ("gpus", "gpu_memory", "memory_growth", "app", "flops")},
        "require": requirements.from_words(given["require"]),
        "env": env,
        "folder": folder,
        "umask": preflight.umask(),
        "requeue": not given["no_requeue"],
    }


def _folder(chdir: str | None) -> str:
    """By the name that the shell uses, which is likelier to be the same on other machines."""
    if chdir and os.path.isabs(chdir):
        return chdir
    try:
        here, named = os.getcwd(), os.environ.get("PWD", "")
    except FileNotFoundError:
        raise BadInput("the current folder has been deleted: cd to another") from None
    if os.path.isabs(named) and os.path.realpath(named) == here and ".." not in (chdir or ""):
        here = named
    return os.path.normpath(os.path.join(here, chdir or "."))


def _commands(
    command: list[str], indices: IndexSet, items: sweep.Items | None
) -> Iterator[list[str]]:
    if items:
        for index, item in enumerate(items.read(), 1):
            yield template.fill(command, index, item, items.columns)
    else:
        yield from (template.fill(command, index, None, ()) for index in indices)


def _print_commands(commands: Iterator[list[str]] | list[list[str]], json_output: bool) -> None:
    if json_output:
        printing.as_json_list(commands)
    else:
        for command in commands:
            line = shlex.join(command)
            line = printing.plain(line) if sys.stdout.isatty() else line
            sys.stdout.buffer.write(line.encode(errors="surrogateescape") + b"\n")
    sys.stdout.flush()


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
