"""From the options that a user gave to a checked `JobSpec`, for the client and for the gateway."""

# ruff: noqa: RUF009
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from runrig_shared import limits, units
from runrig_shared.errors import BadInput
from runrig_shared.job import conflicts, grid, recurrence, replication, template, value_types
from runrig_shared.job.grid import GRID, Grid
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.option import Trait, http_field, option, options_of
from runrig_shared.job.options import CHANGED
from runrig_shared.job.process import redirection, secret_variables
from runrig_shared.job.spec import SPEC_OPTIONS, JobSpec

_LAUNCHERS = frozenset({"mpirun", "mpiexec", "orterun", "prterun"})  # They start the other ranks.
_DEVICES = ("/dev/null", "/dev/stdout", "/dev/stderr")


@dataclass(frozen=True)
class JobRequest:
    """A spec, and the options that say how to submit it."""

    spec: JobSpec
    array: IndexSet | None = option(
        None,
        value_types.RANGE,
        Trait.COMMON,
        "Run a task for each {index} in a range, such as 1-1000, 0-90:10 or 1,5.",
    )
    grid: Grid = option(
        (),
        GRID,
        Trait.COMMON,
        "Give {NAME} each of these values. Repeat it to run a task for every combination.",
    )
    hold: bool = option(
        False, value_types.FLAG, Trait.NONE, "Start nothing until `runrig release`."
    )
    key: str | None = option(
        None,
        value_types.SHORT_TEXT,
        Trait.NONE,
        "Make it safe to submit again: the same key returns the same job, and refuses other work.",
    )
    user: str | None = option(
        None, value_types.NAME, Trait.NONE, "Submit as this user. Only administrators may."
    )
    secrets: dict[str, str] = http_field(
        {}, value_types.SECRETS, Trait.NONE, "Variables that are never shown.", "--secret"
    )


# All that the body of a submission may hold, apart from its items.
REQUEST_OPTIONS = {
    each.name: each
    for each in (*options_of(JobRequest, "policy"), *SPEC_OPTIONS.values())
    if each.field
}


def make_request(given: Mapping[str, Any], other_labels: Iterable[str] = ()) -> JobRequest:
    """Check parsed options against each other, and work out what they imply.

    `other_labels` names those that only the client knows, such as --each-line.
    """
    fields = {name: value for name, value in given.items() if name in SPEC_OPTIONS}
    if secrets := given.get("secrets"):
        fields["secret_names"] = tuple(sorted(secrets))
    labels = conflicts.labels_of(fields).union(other_labels)
    if array := given.get("array"):
        labels.add("--array")
        fields["indices"] = array.to_runs()
    if parameters := given.get("grid"):
        labels.add("--grid")
        fields |= {"indices": ((1, grid.count(parameters), 1),), "columns": grid.names(parameters)}
    conflicts.check(labels)
    spec = JobSpec.build(**fields)
    _check_command(spec)
    if secrets:
        words = filter(None, (*spec.execution.command, spec.files.setup, spec.tasks.driver))
        secret_variables.check_unshown(secrets, words, spec.execution.env)
    spec = spec.replace(**_implied(spec, labels))
    check_values(spec)
    return JobRequest(spec, **{name: given[name] for name in given.keys() - fields.keys()})


def to_body(given: Mapping[str, Any]) -> dict[str, Any]:
    """Write parsed options as the fields of an HTTP body."""
    pairs = ((REQUEST_OPTIONS[name], value) for name, value in given.items())
    return {str(each.field): each.to_json(value) for each, value in pairs}


def check_values(spec: JobSpec) -> None:
    """Apply the rules that depend on options' values. Some need the job's indices and columns."""
    execution, tasks, time = spec.execution, spec.tasks, spec.resources.time
    count = len(IndexSet.from_runs(tasks.indices))
    limits.check_tasks(count)
    check_size(spec)
    if execution.warn and time and execution.warn.before >= time:
        raise BadInput(f"--warn {execution.warn} would come before the start: see --time")
    for name in execution.env if execution.image and not execution.inherits_env else ():
        if not (name.isascii() and name.isidentifier()):
            raise BadInput(f"--env {name}: in a container, a name is letters, digits and _")
    _check_nodes(spec)
    if spec.policy.timezone and not recurrence.is_cron(spec.policy.every or ""):
        raise BadInput("--timezone needs a cron expression in --every: nothing else has a zone")
    if tasks.worker:
        for name in template.names_in(execution.command):
            if name in ("index", "item"):
                raise BadInput(
                    f"{{{name}}} cannot be filled in: a worker starts once for many items, and "
                    "reads each from stdin. Drop it, or --worker"
                )
    elif tasks.columns:
        template.check_names([*execution.command, *spec.files.outputs], tasks.columns)
    if tasks.open or count > 1:
        _check_streams_apart(spec, "index", "task")
    if spec.ranks.nodes > 1 and not spec.ranks.first_rank_only:
        _check_streams_apart(spec, "rank", "rank")
    if spec.has_replicas:
        replication.completed(replication.requested(spec))


def check_size(spec: JobSpec, more_bytes: int = 0) -> None:
    execution, tasks = spec.execution, spec.tasks
    words = [*execution.command, *execution.env, *execution.env.values(), *execution.named_env]
    words += [*tasks.columns, *spec.files.outputs, str(execution.origin or "")]
    words += filter(None, (execution.folder, spec.files.setup, tasks.driver))
    if value_types.byte_length(words) + more_bytes > limits.MAX_COMMAND_BYTES:
        limit = units.format_size(limits.MAX_COMMAND_BYTES)
        raise BadInput(f"the command and its environment are past the limit of {limit}")


def _check_nodes(spec: JobSpec) -> None:
    on, ranks = spec.resources.on, spec.ranks.nodes
    for name in set(on).intersection(spec.resources.not_on):
        raise BadInput(f"{name} is named by both --on and --not-on")
    if 0 < len(on) < ranks:
        raise BadInput(f"--nodes {ranks} needs more nodes than the {len(on)} that --on names")


def _check_command(spec: JobSpec) -> None:
    if not spec.resources.app and not spec.execution.command:
        raise BadInput("the command is empty: give the program and its arguments, or an app")
    if not spec.resources.app and not spec.execution.command[0]:
        raise BadInput("the program's name is empty")


def _implied(spec: JobSpec, labels: set[str]) -> dict[str, Any]:
    """Work out the values that follow from others."""
    command, implied = spec.execution.command, dict[str, Any]()
    if "--name" not in labels:
        # Every user sees the name, and a mistyped command may hold its arguments in one word.
        program = spec.resources.app or re.split(r"[\s=]", command[0].strip())[0]
        implied["name"] = units.printable(program.rpartition("/")[2][: limits.MAX_NAME])
    if labels & {"--open", "--driver", conflicts.EACH_NODE}:
        implied |= {"open": True, "sweep": True, "indices": ()}
    elif labels.intersection(conflicts.ITEM_SOURCES):
        implied["sweep"] = True
    if labels & {"--gpu-memory", conflicts.GPU_REQUIREMENT}:
        implied["gpus"] = spec.resources.gpus or 1
    if labels.intersection(conflicts.REPLICATION):
        implied["untrusted"] = True
    if labels & {"--nodes", "--contract", "--pty"}:
        implied["nodes"] = spec.ranks.nodes or 1
        if command and command[0].rpartition("/")[2].partition(".")[0] in _LAUNCHERS:
            implied["first_rank_only"] = True
    if spec.execution.pty:  # A terminal is attached only once.
        implied |= {"first_rank_only": True, "requeue": False}
    if labels & {"--after", "--after-any"}:
        implied["after"] = tuple(sorted(set(spec.policy.after)))
        implied["after_any"] = tuple(sorted(set(spec.policy.after_any)))
    if spec.policy.after_each:  # The first gives the job its items.
        implied["after_each"] = tuple(dict.fromkeys(spec.policy.after_each))
    if spec.files.input_from:
        implied["input_from"] = tuple(dict.fromkeys(spec.files.input_from))
    if spec.files.outputs:
        implied["outputs"] = tuple(dict.fromkeys(spec.files.outputs))
    elif spec.files.ship and not spec.tasks.worker:
        implied["outputs"] = (CHANGED,)
    return implied


def _check_streams_apart(spec: JobSpec, name: str, writer: str) -> None:
    """Each task and rank empties its files as it starts, and with them what another wrote."""
    execution = spec.execution
    for flag, path in (("--stdout", execution.stdout), ("--stderr", execution.stderr)):
        if not path or execution.append or path in _DEVICES:
            continue
        if name not in redirection.names_in(path):
            raise BadInput(
                f"{flag} {path} would be emptied by each {writer}: put {{{name}}} in it, "
                "or add --append"
            )
