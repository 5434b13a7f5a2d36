"""The limits that the manual states."""

from runrig_shared.errors import BadInput

MAX_TASKS = 100_000_000
MAX_LINES = 10_000_000  # in a file of items, and tasks in a grid
MAX_GRID_BYTES = 1 << 30  # in all its items
MAX_INDEX = 10**15
MAX_LISTED = 100_000  # numbers named one by one, in a list or by a step that must be spelled out
MAX_CPUS = 100_000
MIN_MEMORY = 16 << 20  # a task shares its cgroup with its runner
MAX_MEMORY = 1 << 50
MAX_GPUS = 1024  # in one node, MIG instances included
MAX_OUTPUT_PATTERNS = 1000
MAX_SECONDS = 3650 * 86400
UNKNOWN_LENGTH = 12 * 3600.0  # of a task with no limit, or a node could stand idle for weeks
MAX_RETRIES = 1000
MAX_BATCH = 1000  # jobs
MAX_DESCRIBED = 250  # jobs, in one request
MAX_EFFICIENCY_JOBS = 100_000  # in one report
MAX_STAGES = 200  # of a pipeline
MAX_DEPENDENCIES = 1000
MAX_RESOURCES = 32  # counted ones, of a job or a node
MAX_COUNTED = 2**32 - 1  # of one of those
MAX_LABELS = 100  # of a node
MAX_RANKS = 1024
MAX_REPLICAS = 100  # attempts of one task on untrusted nodes
MAX_UNTRUSTED_MESSAGE = 2 << 20
MAX_NAME = 200
NAME_PATTERN = r"[\w-][\w.@$+-]{0,63}"  # of a user, class, project, pool or app
NAME_RULE = "up to 64 letters, digits, '.', '_' and '-'"
MAX_PRIORITY = 1_000_000  # of a job, either side of 0
MAX_COMMAND_BYTES = 1 << 20  # arguments and environment together
MAX_SECRETS = 100  # of one job
MIN_SECRET = 4  # characters; a shorter value would mask ordinary output
MAX_SECRET_BYTES = 32 << 10
KEEP_SECRETS = 7 * 86400.0  # after a job that did not succeed, for a retry
MAX_ITEM_BYTES = 64 << 10
MAX_BODY_BYTES = 8 << 20
MAX_CONFIG_BYTES = 1 << 20
INLINE_OUTPUT = 8 << 10  # per stream; more than this goes to the gateway
MAX_OUTPUT = 1 << 30  # per stream and attempt
RECENT_CHUNKS = 20_000  # of stderr, whose places the gateway remembers for live readers
MAX_FILE_BYTES = 1 << 40
MAX_PATH = 2048  # bytes, from the slot folder
MAX_DEPTH = 100  # names in such a path
MAX_ENTRIES = 200_000  # files, folders and links in one task's inputs, outputs or checkpoint
MAX_JOB_FILES = 1_000_000  # in the inputs of all of a job's tasks
MAX_TASKS_WITH_INPUTS = 1_000_000  # of their own
MAX_MANIFEST_BYTES = 32 << 20
MAX_DIGESTS = 10_000  # in one question
SMALL_FILE = 256 << 10
SMALL_FILE_COPIES = 1 << 30  # on the gateway's disk, of those in an object store
DIRECT_FILE = 4 << 20  # from this size on, a file goes straight to and from an object store
BUNDLE_FILES = 2000  # small files travel together, until there are this many
BUNDLE_BYTES = 4 << 20  # or this much
KEEP_UNUSED_FILES = 86400.0
MAX_ANSWER_BYTES = 16 << 20  # a worker's line of JSON
MAX_RESULT_BYTES = 1 << 20  # the JSON object that gives a task's row its fields
MAX_TABLE_CELLS = 5_000_000
MAX_TABLE_TEXT = 128 << 20
MAX_BLOBS = 1000  # in one request
MAX_VALUES = 500  # of calls, in one request
RUN_FILES = 64  # larger files travel one after another in a request, up to this many
RUN_BYTES = 32 << 20  # and this much
MAX_PARENTS = 100_000  # futures among a call's arguments, and among one request's
MAX_AWAITING = 1_000_000  # calls of one job that wait for others
DURABLE_POLL = 1.0  # an Executor with a key asks for results at least this often
DURABLE_SILENCE = 5.0  # and after this long without that, a later run takes its place
MAX_BACKLOG = 10_000_000
BACKLOG = 100_000  # by default


def check_job_files(count: int) -> None:
    if count > MAX_JOB_FILES:
        raise BadInput(f"the inputs are past the limit of {MAX_JOB_FILES:,} files in one job")


def check_tasks(count: int) -> None:
    if count > MAX_TASKS:
        raise BadInput(f"{count:,} tasks is past the limit of {MAX_TASKS:,} in one job")
