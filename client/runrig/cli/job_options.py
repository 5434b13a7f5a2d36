"""The options that describe a job."""

import click

from runrig.cli import options
from runrig_shared import limits
from runrig_shared.errors import BadInput

_COUNT = click.IntRange(1, limits.MAX_TASKS)
_FILE = click.Path(allow_dash=True, readable=False)


def _gpus(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 9 and int(text) <= limits.MAX_GPUS):
        raise BadInput(
            f"{text!r} is not a whole number up to {limits.MAX_GPUS:,}. For part of a GPU use "
            "--gpu-memory, and for a kind of GPU, --require"
        )
    return int(text)


def _only_one(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> str | None:
    """Beside options that can be repeated, dropping all but the last would go unnoticed."""
    if len(values) > 1:
        fix = "join the commands with &&" if param.name == "setup" else "put the files in a folder"
        raise click.BadParameter(f"give it once: {fix}")
    return values[0] if values else None


needs = options.together(
    click.option("--cpus", type=options.CPUS, help="CPUs for one task; 0.5 is fine. Default: 1."),
    click.option("--memory", type=options.SIZE, help="Memory limit for one task, such as 4G."),
    click.option("--time", type=options.TIME, help="Time limit for one task, such as 1h30m."),
    click.option("--gpus", type=options.Parsed("n", _gpus), help="GPUs for one task."),
    click.option("--gpu-memory", type=options.SIZE, help="Share a GPU, reserving this much of it."),
)
_slot = options.together(
    click.option("--sandbox", is_flag=True, help="Run each task in a fresh slot folder."),
    click.option(
        "--input",
        multiple=True,
        type=click.Path(readable=False),
        help="Copy this file or folder into each task's slot folder.",
    ),
    click.option(
        "--output", multiple=True, metavar="GLOB", help="Keep these from it, for `runrig fetch`."
    ),
    click.option("--keep-slot", is_flag=True, help="Leave the slot folder on the node afterwards."),
    click.option(
        "--setup",
        multiple=True,
        callback=_only_one,
        metavar="COMMAND",
        help="A shell command to run once on each node.",
    ),
    click.option(
        "--checkpoint",
        multiple=True,
        callback=_only_one,
        metavar="PATH",
        help="Save this from the slot folder as the task runs, and restore it if it starts again.",
    ),
    click.option("--checkpoint-every", type=options.TIME, help="How often. Default: 10m."),
)
job = options.together(
    click.option("--array", metavar="RANGE", help="A task for each index: 1-1000, 0-90:10, 1,5."),
    click.option("--each-line", type=_FILE, help="A task for each line, as {item}. - is stdin."),
    click.option("--each-row", type=_FILE, help="A task for each row of a CSV, with {COLUMN}."),
    click.option("--max-running", type=_COUNT, metavar="N", help="At most N tasks at once."),
    needs,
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
        help="Whether tasks get your environment. Default: all, or none in a slot folder.",
    ),
    click.option("--chdir", type=click.Path(readable=False), metavar="DIR", help="Run in DIR."),
    _slot,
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
