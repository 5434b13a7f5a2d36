"""From a command line's options to the body of a submission."""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from runrig import preflight, sweep
from runrig.api import Api, Json
from runrig.cli import printing
from runrig.cli.printing import notice
from runrig.selection import Selector
from runrig.textfile import open_text
from runrig_shared import limits, requirements, template
from runrig_shared.errors import BadInput
from runrig_shared.ranges import IndexSet

if TYPE_CHECKING:
    from runrig.inputs import Inputs

_IN_A_SLOT = ("sandbox", "app", "input", "output", "keep_slot", "setup", "checkpoint")


@contextlib.contextmanager
def prepared(given: dict[str, Any], json_output: bool) -> Iterator[tuple[Api, Json]]:
    """Check all that can be checked here, and only then speak to the cluster."""
    sweeps = [name for name in ("array", "each_line", "each_row") if given[name] is not None]
    if len(sweeps) > 1:
        raise BadInput("give only one of --array, --each-line and --each-row")
    body, command = _body(given, bool(sweeps)), given["command"]
    filled_in = [*command, *given["input"]]
    indices = IndexSet.parse("1" if given["array"] is None else given["array"])
    limits.check_tasks(len(indices))
    with contextlib.ExitStack() as files:
        items = None
        if given["each_line"] is not None:
            items = sweep.from_lines(files.enter_context(open_text(given["each_line"])))
        elif given["each_row"] is not None:
            items = sweep.from_rows(files.enter_context(open_text(given["each_row"])), filled_in)
        for text in items.notices if items else ():
            notice(text)
        columns = items.columns if items else ()
        for text in sweep.unfilled(filled_in, given["env"], columns) if sweeps else ():
            notice(text)
        inputs = _inputs(given["input"], indices, items, bool(sweeps)) if given["input"] else None
        if body["folder"] is None and not given["no_check"]:
            first = next(_commands(command, indices, items)) if sweeps else command
            _check_in_slot(first, inputs, bool(given["app"]))
            if given["setup"]:
                preflight.check_setup(given["setup"], inputs.local if inputs else lambda word: None)
        if given["dry_run"]:
            _print_commands(
                _commands(command, indices, items) if sweeps else [command], json_output
            )
            sys.exit(0)
        api = Api()
        selector = Selector(api, given["user"])
        body |= {name: selector.several(given[name]) for name in ("after", "after_any")}
        if inputs:
            from runrig.cli import uploading

            body["inputs"] = uploading.send_inputs(api, inputs)
        yield api, body | (items.send(api) if items else {})


def _body(given: dict[str, Any], is_sweep: bool) -> Json:
    command = given["command"]
    sandbox = next((name for name in _IN_A_SLOT if given[name] not in (None, False, ())), None)
    if not command and not given["app"]:
        raise click.UsageError("Missing the command: give it after --")
    if sandbox and given["chdir"]:
        option = "--" + sandbox.replace("_", "-")
        raise BadInput(f"{option} runs in a fresh slot folder, so it cannot go with --chdir")
    inherit = given["inherit_env"] == "all" or not (sandbox or given["inherit_env"])
    if given["key"] == "":
        raise BadInput("--key is empty: give it some text, or leave it out")
    env = preflight.environment(inherit, given["env"])
    folder = None if sandbox else _folder(given["chdir"])
    if given["no_check"] or folder is None or (is_sweep and "{" in command[0]):
        pass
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
        **(_slot(given) if sandbox or given["checkpoint_every"] is not None else {}),
        "env": env,
        "folder": folder,
        "umask": preflight.umask(),
        "requeue": not given["no_requeue"],
    }


def _slot(given: dict[str, Any]) -> Json:
    """The gateway checks these too, but only after the inputs have been uploaded."""
    from runrig_shared.manifest import inside

    checkpoint, every = given["checkpoint"], given["checkpoint_every"]
    limits.check_checkpoint(checkpoint, every)
    if given["setup"] is not None and not given["setup"].strip():
        raise BadInput("--setup is empty: give it a command, or leave it out")
    return {
        "outputs": [inside("--output", pattern) for pattern in given["output"]],
        "keep_slot": given["keep_slot"],
        "setup": given["setup"],
        "checkpoint": None if checkpoint is None else inside("--checkpoint", checkpoint),
        "checkpoint_every": every,
    }


def _inputs(
    paths: list[str], indices: IndexSet, items: sweep.Items | None, is_sweep: bool
) -> "Inputs":
    from runrig.inputs import Inputs  # a job without inputs does not pay for loading it

    if items:
        inputs = Inputs(paths, enumerate(items.read(), 1), items.count, items.columns)
    else:
        tasks = ((index, None) for index in indices)
        inputs = Inputs(paths, tasks, len(indices), () if is_sweep else None)
    for text in inputs.notices:
        notice(text)
    return inputs


def _check_in_slot(command: list[str], inputs: "Inputs | None", is_app: bool) -> None:
    if not is_app:
        preflight.check_in_slot(command, inputs.local if inputs else lambda word: None)
    for name, path in inputs.of_first_task if inputs else ():
        if path in command and inputs and not inputs.local(path):
            raise BadInput(  # on this machine it would work on the original, and elsewhere fail
                f"the command names {path}, which in the slot folder is {name or '.'}: use that "
                "name, or submit from a folder above it and give relative paths"
            )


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
