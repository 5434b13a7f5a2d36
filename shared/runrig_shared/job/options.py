"""The table of a job's options, written as the parts of a `JobSpec`.

A line here gives an option its flag, its HTTP field, its place in the job's view and in the manual,
and its way to the nodes. To add one, also give `Client.submit` its keyword.

An attribute's name is unique among all the parts. It is stored, and a default is not, so changing
either needs a migration. Moving an option to another part needs none.
"""

# ruff: noqa: RUF009
from dataclasses import dataclass
from typing import Literal, get_args

from runrig_shared import limits
from runrig_shared.job import value_types as types
from runrig_shared.job.assign_target import AssignTarget
from runrig_shared.job.conditions import Condition
from runrig_shared.job.index_ranges import Runs
from runrig_shared.job.option import Trait, http_field, internal, option
from runrig_shared.job.origin import Origin
from runrig_shared.job.process.signals import Alarm
from runrig_shared.job.value_types import FLAG, TIME, number, whole
from runrig_shared.scheduling.requirements import Requirements
from runrig_shared.units import MILLI

Homogeneity = Literal["", "coarse", "fine"]
OnViolation = Literal["report", "cancel", "migrate"]

NONE, TRUSTED_NODES, ALL_NODES = Trait.NONE, Trait.TRUSTED_NODES, Trait.ALL_NODES
UNTRUSTED_OK, PUBLIC, KEYED = Trait.UNTRUSTED_OK, Trait.PUBLIC, Trait.KEYED
UNSHOWN, COMMON = Trait.UNSHOWN, Trait.COMMON
SCHEDULING = UNTRUSTED_OK | PUBLIC  # The services act on it, and no node needs it.

CHANGED = "."  # As a job's only output, it stands for whatever a task creates or changes.

_TASKS, _REPLICAS = whole(1, limits.MAX_TASKS), whole(1, limits.MAX_REPLICAS)
_WORDS = types.list_of(types.TEXT)


@dataclass(frozen=True)
class ResourceOptions:
    """What one task needs."""

    millicpus: int = option(
        MILLI,
        types.CPUS,
        SCHEDULING | COMMON,
        "CPUs for each task; 0.5 is fine. Default: 1.",
        field="cpus",
    )
    memory: int | None = option(
        None,
        types.size_from(limits.MIN_MEMORY),
        SCHEDULING | COMMON,
        "Memory limit for each task, such as 4G. Without it, a task reserves the node's memory "
        "divided by the node's CPUs, times --cpus.",
    )
    time: float | None = option(
        None, TIME, ALL_NODES | PUBLIC | COMMON, "Time limit for each task, such as 1h30m."
    )
    gpus: int = option(0, types.GPUS, SCHEDULING | COMMON, "GPUs for each task.")
    gpu_memory: int | None = option(
        None, types.size_from(1 << 20), SCHEDULING, "Share a GPU, and reserve this much of it."
    )
    require: Requirements = option(
        (),
        types.REQUIREMENTS,
        SCHEDULING,
        "Require a node's label, or a GPU's model, vendor, least capability or least gpu_memory.",
    )
    uses: tuple[tuple[str, int], ...] = option(
        (), types.COUNTS, PUBLIC, "Take N of a counted resource, such as a licence, for each task."
    )
    on: tuple[str, ...] = option((), types.NAMES, SCHEDULING, "Run only on these nodes.")
    not_on: tuple[str, ...] = option((), types.NAMES, SCHEDULING, "Never run on these nodes.")
    exclusive: bool = option(
        False, FLAG, PUBLIC, "Give each task a whole node, of at least --cpus, --memory and --gpus."
    )
    app: str | None = option(
        None, types.NAME, SCHEDULING | KEYED, "Run this app's best version with the arguments."
    )
    flops: float | None = option(
        None, number(1, 1e30), SCHEDULING, "Operations in one task, to compare the app's versions."
    )
    non_cpu_intensive: bool = internal(False, UNTRUSTED_OK)  # As its app was on admission.


@dataclass(frozen=True)
class ExecutionOptions:
    """The process that a task starts."""

    command: tuple[str, ...] = http_field(
        (), _WORDS, ALL_NODES | KEYED, "The program and its arguments, or an app's arguments."
    )
    env: dict[str, str] = http_field({}, types.ENVIRONMENT, ALL_NODES, "The tasks' variables.")
    inherits_env: bool = http_field(
        False, FLAG, TRUSTED_NODES | UNSHOWN, "`env` is your whole one.", "--inherit-env all"
    )
    named_env: tuple[str, ...] = http_field(
        (), _WORDS, UNSHOWN, "With `inherits_env`, the variables that a key compares."
    )
    folder: str | None = http_field(
        None, types.FOLDER, TRUSTED_NODES, "Where tasks run. Default: a slot folder.", "--chdir"
    )
    origin: Origin | None = http_field(
        None,
        types.ORIGIN,
        TRUSTED_NODES | UNSHOWN,
        "The client's description of `folder`. Without it, any folder with that path will do.",
    )
    # On an untrusted node, its owner decides these two.
    umask: int = http_field(
        0o022, whole(0, 0o777), TRUSTED_NODES | UNTRUSTED_OK | UNSHOWN, "The tasks' umask."
    )
    rlimits: dict[str, int] = http_field(
        {}, types.RLIMITS, TRUSTED_NODES | UNTRUSTED_OK | UNSHOWN, "Soft limits; -1 is unlimited."
    )
    image: str | None = option(
        None,
        types.IMAGE,
        TRUSTED_NODES | KEYED,
        "Run each task in a container of this image, such as python:3.12-slim.",
    )
    secret_names: tuple[str, ...] = internal((), TRUSTED_NODES | KEYED, "--secret")
    secrets_id: str = internal("", TRUSTED_NODES, "--secret")  # The gateway has their values.
    stdin: str | None = option(
        None, types.STREAM, TRUSTED_NODES | KEYED, "Read stdin from this file on the node."
    )
    stdout: str | None = option(
        None,
        types.STREAM,
        TRUSTED_NODES | KEYED,
        "Write stdout to this file on the node, such as {job}-{index}.out.",
    )
    stderr: str | None = option(
        None, types.STREAM, TRUSTED_NODES | KEYED, "Write stderr to this file, or the same one."
    )
    append: bool = option(
        False, FLAG, TRUSTED_NODES | PUBLIC | KEYED, "Append to the --stdout and --stderr files."
    )
    warn: Alarm | None = option(
        None, types.WARNING, ALL_NODES | PUBLIC, "Signal a task this long before its time limit."
    )
    pty: bool = http_field(
        False, FLAG, TRUSTED_NODES | UNSHOWN, "Run it on a terminal, as for a shell.", "--pty"
    )


@dataclass(frozen=True)
class FileOptions:
    """What goes into a task's slot folder, and what comes out."""

    inputs: str | None = http_field(
        None, types.DIGEST, ALL_NODES | KEYED, "The digest of the inputs' manifest.", "--input"
    )
    ship: bool = option(
        False,
        FLAG,
        TRUSTED_NODES | PUBLIC | KEYED | COMMON,
        "Run in a copy of this project, with its packages. What a task changes is its output.",
    )
    # For --ship, the gateway finds these two among the inputs: the files that packages are
    # installed from, and a digest of all that decides them. With no digest, nothing is built.
    install_from: tuple[str, ...] = internal((), TRUSTED_NODES)
    environment: str = internal("", TRUSTED_NODES)
    large_inputs: tuple[tuple[str, int], ...] = internal((), UNTRUSTED_OK)  # See `LargeFiles`.
    input_from: tuple[tuple[int, str], ...] = http_field(
        (),
        types.JOBS_WITH_FOLDERS,
        TRUSTED_NODES | KEYED,
        "JOB or JOB:DIR. Wait for that job, and take its outputs as inputs.",
        "--input-from",
    )
    # The orchestrator sets these two in a grant. The first has folders, each with a manifest.
    gathered: tuple[tuple[str, str], ...] = internal((), TRUSTED_NODES)
    outputs_wanted: bool = internal(False, TRUSTED_NODES)  # A later job takes them as inputs.
    # The gateway sets these three for --cache.
    shared_digest: str = internal("", NONE)
    own_digests: str = internal("", NONE)  # The upload with the digest of each task's own inputs.
    hides_index: bool = internal(False, TRUSTED_NODES)  # From a task that has an item.
    cache: bool = option(
        False, FLAG, PUBLIC, "Skip a task that has succeeded before, and show that result."
    )
    outputs: tuple[str, ...] = option(
        (),
        types.OUTPUTS,
        ALL_NODES | KEYED | COMMON,
        "Keep these files from each task's slot folder, for `runrig fetch`.",
        flag="--output",
    )
    keep_slot: bool = option(
        False, FLAG, TRUSTED_NODES | PUBLIC, "Leave the slot folder on the node afterwards."
    )
    setup: str | None = option(
        None, types.SHELL_COMMAND, ALL_NODES | KEYED, "Run this shell command once on each node."
    )
    setup_time: float = option(
        3600.0, TIME, ALL_NODES | UNSHOWN, "Time limit for --setup or a build. Default: 1h."
    )
    checkpoint: str | None = option(
        None,
        types.CHECKPOINT,
        TRUSTED_NODES,
        "Save this from the slot folder as the task runs, and restore it if the task starts again.",
    )
    checkpoint_every: float = option(
        600.0, types.time_from(0.1), TRUSTED_NODES | PUBLIC, "How often to save it. Default: 10m."
    )


@dataclass(frozen=True)
class TaskOptions:
    """Which tasks a job has, and how they get their items."""

    indices: Runs = internal(((1, 1, 1),), SCHEDULING)  # In an open job, those given so far.
    sweep: bool = internal(False, ALL_NODES | PUBLIC | KEYED, "source of items")
    items: str | None = internal(None, UNTRUSTED_OK)  # The upload with an item for each index.
    columns: tuple[str, ...] = http_field(
        (), _WORDS, ALL_NODES | KEYED, "The names of the cells in each item."
    )
    max_running: int | None = option(None, _TASKS, SCHEDULING, "Run at most N tasks at once.")
    worker: bool = option(
        False,
        FLAG,
        TRUSTED_NODES | PUBLIC | KEYED,
        "Start the command once for many items, and give it each as a line of JSON.",
    )
    function: bool = http_field(
        False, FLAG, TRUSTED_NODES | PUBLIC | KEYED, "The worker is an `Executor`'s."
    )
    executor_key: str | None = http_field(
        None, types.JOB_NAME, NONE, "An `Executor`'s key. Equal calls under one share a result."
    )
    executor_run: str = http_field(
        "", types.SHORT_TEXT, UNSHOWN, "With `executor_key`, it is the same for one client's jobs."
    )
    start_afresh: bool = http_field(
        False, FLAG, NONE, "Forget the results that other runs left under `executor_key`."
    )
    init_time: float = option(
        3600.0, TIME, TRUSTED_NODES | PUBLIC, "Time limit for a worker to get ready. Default: 1h."
    )
    driver: str | None = option(
        None,
        types.SHELL_COMMAND,
        UNTRUSTED_OK | KEYED,
        "Run this shell command on the cluster, and make a task of each line that it prints.",
    )
    open: bool = option(
        False, FLAG, SCHEDULING | KEYED, "Take items from `runrig add`, until `runrig close`."
    )
    backlog: int = option(
        limits.BACKLOG,
        whole(1, limits.MAX_BACKLOG),
        SCHEDULING,
        f"Hold back new items while N are waiting. Default: {limits.BACKLOG:,}.",
    )
    close_after: float = option(
        7 * 86400.0, TIME, SCHEDULING, "Close an open job that is idle for this long. Default: 7d."
    )


@dataclass(frozen=True)
class RetryOptions:
    """What follows when a task fails or is lost."""

    retries: int = option(
        0,
        whole(0, limits.MAX_RETRIES),
        SCHEDULING | COMMON,
        "Try a failed task up to N more times, with growing pauses.",
    )
    requeue: bool = option(
        True,
        FLAG,
        TRUSTED_NODES | PUBLIC,
        "Never start a task twice, even if its node is lost. By default, a lost task is requeued.",
        flag="--no-requeue",
    )
    max_failures: int | None = option(None, _TASKS, SCHEDULING, "Stop once N tasks have failed.")
    memory_growth: float | None = option(
        None, number(1.1, 100), PUBLIC, "Retry a task that runs out of memory with X times as much."
    )


@dataclass(frozen=True)
class PolicyOptions:
    """When and where a job is served, and to whom it is charged."""

    name: str = option(
        "", types.JOB_NAME, SCHEDULING | COMMON, "A name for listings. Default: the program's."
    )
    after: tuple[int, ...] = http_field(
        (), types.JOB_IDS, SCHEDULING, "Start when these jobs have succeeded.", "--after"
    )
    after_any: tuple[int, ...] = http_field(
        (), types.JOB_IDS, SCHEDULING, "Start when these jobs have ended.", "--after-any"
    )
    after_each: tuple[int, ...] = http_field(
        (),
        types.JOB_IDS,
        SCHEDULING | TRUSTED_NODES | KEYED,
        "Take these jobs' indices and items, and start each task when theirs have succeeded.",
        "--after-each",
    )
    after_failure: tuple[int, ...] = http_field(
        (), types.JOB_IDS, SCHEDULING, "Start when these jobs have failed.", "--after-failure"
    )
    after_start: tuple[int, ...] = http_field(
        (), types.JOB_IDS, SCHEDULING, "Start when these jobs have started.", "--after-start"
    )
    after_task: tuple[Condition, ...] = http_field(
        (),
        types.TASK_CONDITIONS,
        SCHEDULING,
        "JOB:TASK:UNTIL. Start after that task's success, failure or end.",
        "--after JOB:TASK",
    )
    singleton: bool = option(
        False, FLAG, SCHEDULING, "Start when your earlier jobs of this name have ended."
    )
    begin: float | None = option(
        None, types.MOMENT, SCHEDULING, "Start no sooner than a date, a clock time, or +TIME."
    )
    every: str | None = option(
        None,
        types.EVERY,
        SCHEDULING | KEYED,
        "Run again at this interval, or by a cron expression, until it is cancelled.",
    )
    timezone: str | None = option(
        None,
        types.ZONE,
        SCHEDULING,
        "The zone of --every's cron expression. Default: yours; over HTTP, UTC.",
    )
    notify: tuple[str, ...] = option(
        (), types.NAMES, SCHEDULING, "Tell this destination, of those in the configuration."
    )
    notify_on: tuple[str, ...] = option(
        (), types.OCCASIONS, SCHEDULING, "When to tell it. Default: at the end, whatever it is."
    )
    job_class: str = option(  # Admission fills in the default class.
        "",
        types.NAME,
        SCHEDULING,
        "The job's class. `runrig config show` lists them.",
        field="class",
    )
    project: str = option("", types.NAME, SCHEDULING, "Charge the job's usage to this project.")
    priority: int = option(
        0, types.PRIORITY, SCHEDULING, "Among your own jobs, a higher priority goes first."
    )
    only_reserved: bool = option(
        False, FLAG, PUBLIC, "Run only on nodes that you have reserved.", field="reserved"
    )
    untrusted: bool = option(
        False,
        FLAG,
        SCHEDULING,
        "Run on untrusted nodes too. Their owners can see the command and its inputs.",
        group="replication",
    )
    assign: AssignTarget | None = option(
        None,
        types.ASSIGN_TARGET,
        SCHEDULING | KEYED,
        "Run only on node:NAME, or on the nodes of user:NAME or team:NAME. With all, "
        "all:user:NAME or all:team:NAME, run once on each such node, until `runrig close`.",
        group="replication",
    )


@dataclass(frozen=True)
class RankOptions:
    """Tasks that span several nodes, and contracts on their speed."""

    nodes: int = option(  # It is 0 if tasks have no ranks. A contract or a terminal needs one.
        0,
        whole(1, limits.MAX_RANKS),
        TRUSTED_NODES | PUBLIC | KEYED,
        "Run each task on N nodes at once. --cpus and the like are then for each node.",
    )
    first_rank_only: bool = option(
        False,
        FLAG,
        TRUSTED_NODES | PUBLIC | KEYED,
        "Run the command only on rank 0, which starts the others' work. The default for mpirun.",
    )
    contract: str | None = option(
        None,
        types.CONTRACT,
        TRUSTED_NODES | PUBLIC,
        "Check the task's iterations against a model: lu:n=N,nb=B, fixed:TIME or learned.",
    )
    on_violation: OnViolation = option(
        "report",
        types.one_of(*get_args(OnViolation)),
        PUBLIC,
        "What to do if the task is far slower than its model. Default: report.",
    )
    migrate_gain: float = option(
        0.3, number(0, 0.99), PUBLIC, "Migrate only to save this part of the time. Default: 0.3."
    )


@dataclass(frozen=True)
class Replication:
    """How results from untrusted nodes are checked. Admission fills in what was not given."""

    quorum: int = option(0, _REPLICAS, SCHEDULING, "Compare N results of each task. Default: 2.")
    target: int = option(
        0, _REPLICAS, SCHEDULING, "Send each task to N nodes at first. Default: the quorum."
    )
    max_errors: int = option(0, _REPLICAS, SCHEDULING, "Fail a task at its Nth error. Default: 3.")
    max_total: int = option(
        0, _REPLICAS, SCHEDULING, "Fail a task after N attempts. Default: the target + 10."
    )
    max_successes: int = option(
        0, _REPLICAS, SCHEDULING, "Fail a task at N results that disagree. Default: the quorum + 4."
    )
    adaptive: bool | None = option(
        None, FLAG, SCHEDULING, "Check only some of the results from nodes with a good record."
    )
    tolerance: float = option(
        0.0, number(0, 1e300), SCHEDULING, "Let numbers in results differ by this part of them."
    )
    abs_tolerance: float = option(
        0.0, number(0, 1e300), SCHEDULING, "Let numbers in results differ by this much."
    )
    validator: str = option("", types.NAME, SCHEDULING, "Let this app say whether results agree.")
    homogeneous: Homogeneity = option(
        "", types.one_of("coarse", "fine"), SCHEDULING, "Run a task's replicas on like machines."
    )
    deadline: float = option(
        0.0, types.time_from(1), SCHEDULING, "How long a node may keep a task. Default: 7d."
    )


@dataclass(frozen=True)
class Role:
    """What a job is for, if it reserves nodes or serves another job."""

    reservation: bool = internal(False, PUBLIC | KEYED)  # It holds nodes for its user's other jobs.
    node: str | None = internal(None, KEYED)  # The name of the node that a reservation asks for.
    maintenance: bool = internal(False, PUBLIC | KEYED)  # This reservation keeps its nodes empty.
    recurs: int | None = internal(None, SCHEDULING)  # It is a later run of that job's --every.
    drives: int | None = internal(None, TRUSTED_NODES)  # It prints the items of that job.
    validates: int | None = internal(
        None, TRUSTED_NODES | PUBLIC
    )  # It compares that job's results.
    rechecks: int | None = internal(None, SCHEDULING)  # It reruns that job's doubted tasks.
