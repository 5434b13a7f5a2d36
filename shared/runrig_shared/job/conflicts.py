"""The table of options that need or exclude each other.

The client checks it before it reads or sends anything, the gateway checks it for other HTTP
clients, and the orchestrator checks it on admission. Options are named by their labels.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from runrig_shared.errors import BadInput
from runrig_shared.job.spec import SPEC_OPTIONS
from runrig_shared.job.value_types import several
from runrig_shared.scheduling import requirements


class Rule(NamedTuple):
    """Each of `options` needs one of `others`, or else cannot go with any of them."""

    options: tuple[str, ...]
    needs: bool
    others: tuple[str, ...]
    why: str


Labels = str | tuple[str, ...]


def _needs(options: Labels, others: Labels, why: str) -> Rule:
    return Rule(tuple(several(options)), True, tuple(several(others)), why)


def _excludes(options: Labels, others: Labels, why: str) -> Rule:
    return Rule(tuple(several(options)), False, tuple(several(others)), why)


# These stand for certain values of an option.
EACH_NODE, MIGRATE = "--assign all", "--on-violation migrate"
NO_GPUS, GPU_REQUIREMENT = "--gpus 0", "--require for a GPU"

ITEM_SOURCES = ("--array", "--grid", "--each-line", "--each-row", "items", "--driver")
NEED_A_SLOT = (
    *("--sandbox", "--untrusted", "--app", "--ship", "--input", "--output"),
    *("--keep-slot", "--setup", "--checkpoint", "--input-from", "--cache"),
)
REPLICATION = tuple(each.label for each in SPEC_OPTIONS.values() if each.part == "replication")

_STREAMS = ("--stdin", "--stdout", "--stderr")
_DEPENDENCIES = (
    *("--after", "--after-any", "--after-each", "--after-failure", "--after-start"),
    *("--after JOB:TASK", "--input-from"),
)
_RANKS = ("--contract", "--nodes")
_UNTRUSTED = ("--untrusted", *REPLICATION)
_TRUSTED_ONLY = tuple(each.label for each in SPEC_OPTIONS.values() if not each.allows_untrusted)
_COMPARING = tuple(
    label for label in REPLICATION if label not in ("--deadline", "--max-errors", "--max-total")
)

# The first rule that is broken is the one reported.
RULES = (
    _excludes(
        "--null", ("--array", "--grid", "--each-row", "items", "--driver"), "-0 is for --each-line"
    ),
    _excludes(ITEM_SOURCES, ITEM_SOURCES, "give only one of the sources of items"),
    _excludes("--open", ("--array", "--grid"), "an open job numbers its items as they come"),
    _excludes("columns", "--driver", "a driver prints lines"),
    _needs("columns", ("items", "--open"), "they name the cells of each item"),
    _needs("--backlog", ("--open", "--driver", EACH_NODE), "it is for items that come later"),
    _excludes("--close-after", "--driver", "the driver's end closes the job"),
    _needs("--close-after", ("--open", EACH_NODE), "other jobs end with their tasks"),
    # Workers.
    _needs("--init-time", "--worker", "it limits a worker's start, and --time limits a task"),
    _needs("function", "--worker", "workers run the calls"),
    _needs("function", "--open", "the calls are added as items"),
    _needs("executor_key", "function", "other jobs have --key and --cache"),
    _needs(("executor_run", "start_afresh"), "executor_key", "that names the results"),
    _excludes("function", "--driver", "the calls are added as items"),
    _excludes(
        ("--output", "--checkpoint", "--keep-slot"),
        "--worker",
        "a worker's items share one slot folder, so put what is to be kept in the answer",
    ),
    _excludes(_STREAMS, ("--worker", "--pty"), "its streams are already in use"),
    _excludes("--warn", "--worker", "a worker's time limit is for one item"),
    _excludes(_RANKS, ("--worker", "reservation"), "only a plain command can have ranks"),
    # Files and streams.
    _excludes(NEED_A_SLOT, "--chdir", "each task then runs in a fresh slot folder"),
    _needs("--ship", "--input", "over HTTP, `inputs` is the manifest of the project"),
    _needs("--exclude", "--ship", "it leaves files out of the project"),
    _excludes("--ship", "--app", "that brings its own code"),
    _needs("--setup-time", ("--setup", "--ship"), "it limits a setup or a build"),
    _needs("--checkpoint-every", "--checkpoint", "that says what to save"),
    _needs("--append", ("--stdout", "--stderr"), "those name the files"),
    # Pipelines.
    _excludes(
        ("--after-each", "--cache"),
        ("--open", "--driver", EACH_NODE, "--pty"),
        "its tasks must be known from the start, and run unattended",
    ),
    _excludes("--cache", _RANKS, "only a task on one node is cached"),
    _excludes("--cache", "--keep-slot", "a cached task has no slot folder"),
    # Containers and secrets.
    _excludes("--image", (*_RANKS, "--pty"), "a container's task has one node, and no terminal"),
    _excludes("--image", "--app", "that runs on the node's own software"),
    _excludes("--secret", "function", "a pickled result cannot be masked"),
    # Resources and failures.
    _excludes(("--gpu-memory", GPU_REQUIREMENT), NO_GPUS, "it asks for a GPU"),
    _excludes(
        "--pty",
        (*ITEM_SOURCES, EACH_NODE, "--open", "--worker", "--retries", "--memory-growth", MIGRATE),
        "a terminal is for one task that runs once",
    ),
    _excludes(
        "--no-requeue", ("--retries", "--memory-growth", MIGRATE), "a task starts at most once"
    ),
    _excludes(("--uses", "--exclusive"), "--app", "its versions say what it takes of a node"),
    _excludes(("--uses", "--exclusive"), EACH_NODE, "its tasks go to their nodes directly"),
    _excludes("--exclusive", "--driver", "the driver would keep a node from being empty"),
    _excludes("--exclusive", "--gpu-memory", "it takes all of a node's GPUs"),
    # Time.
    _excludes(
        "--every",
        ("--open", "--driver", EACH_NODE, "--pty"),
        "its tasks must be known from the start, and run unattended",
    ),
    _excludes("--every", "--cache", "each run would only show the first one's results"),
    _excludes("--every", _DEPENDENCIES, "other jobs end only once"),
    _needs("--notify-on", "--notify", "that says whom to tell"),
    # Ranks and contracts.
    _needs("--first-rank-only", "--nodes", "other jobs have no ranks"),
    _needs("--on-violation", "--contract", "that says what speed is expected"),
    _needs("--migrate-gain", MIGRATE, "nothing else moves a task"),
    _needs(MIGRATE, "--checkpoint", "that says what to carry over"),
    # Untrusted nodes.
    _excludes(
        EACH_NODE,
        (*ITEM_SOURCES, "columns", "--worker", *_RANKS, "reservation", *_COMPARING),
        "it makes one task for each node, whose item is the node's name",
    ),
    _excludes(
        EACH_NODE,
        ("--checkpoint", "--no-requeue", "--memory-growth"),
        "each node's task is tried again on that node, from the start",
    ),
    _needs(
        REPLICATION,
        ("--untrusted", "--app"),
        "add --untrusted, if strangers may see this command and its inputs",
    ),
    _excludes(_UNTRUSTED, "--worker", "an untrusted worker's answers cannot be checked one by one"),
    _excludes(_UNTRUSTED, ("--checkpoint", "--memory-growth"), "an untrusted node could lie"),
    _excludes(_UNTRUSTED, "--keep-slot", "the slot folder would stay on an untrusted node"),
    _excludes(_UNTRUSTED, "--no-requeue", "a task whose node misses its deadline starts again"),
    _excludes(
        _UNTRUSTED,
        "--inherit-env all",
        "your environment must not reach untrusted nodes. Pass variables on with --env",
    ),
    _excludes(_UNTRUSTED, _TRUSTED_ONLY, "that is only for trusted nodes"),
)


def labels_of(fields: Mapping[str, Any]) -> set[str]:
    """Name the options of a spec that were given, and the values of them that rules mention."""
    labels = {SPEC_OPTIONS[name].label for name in fields if name in SPEC_OPTIONS}
    if fields.get("retries") == 0:
        labels.remove("--retries")
    assign = fields.get("assign")
    values = {
        EACH_NODE: assign and assign.each,
        MIGRATE: fields.get("on_violation") == "migrate",
        NO_GPUS: fields.get("gpus") == 0,
        GPU_REQUIREMENT: requirements.mention_gpus(fields.get("require", ())),
    }
    return labels | {label for label, holds in values.items() if holds}


def check(labels: set[str]) -> None:
    _check(frozenset(labels))


@lru_cache(256)  # Like jobs come in thousands.
def _check(labels: frozenset[str]) -> None:
    for options, needs, others, why in RULES:
        if labels.isdisjoint(options):
            continue
        option = next(each for each in options if each in labels)
        present = [each for each in others if each in labels and each != option]
        if needs and not present:
            raise BadInput(f"{option} needs {' or '.join(others)}: {why}")
        if present and not needs:
            raise BadInput(f"{option} cannot go with {present[0]}: {why}")
