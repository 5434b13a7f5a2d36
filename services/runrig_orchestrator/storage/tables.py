"""The orchestrator's tables. Blobs are msgpack."""

import sqlalchemy as sa

from runrig_shared.service.database import define_schema

FORMAT = "0010"
schema = define_schema()

_Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")  # In SQLite, it is the row's own id.
_NUMBERED = sa.text("number IS NOT NULL")  # So that other jobs do not pay for the index.
_STAGED = sa.text("pipeline IS NOT NULL")
_CACHED = sa.text("cached_from IS NOT NULL")
ALONE = sa.text("validity = 'alone'")
FLAGGED = sa.text("validity IN ('suspect', 'refuted')")

# What listings need, and what changes as a job runs.
jobs = sa.Table(
    "jobs",
    schema,
    sa.Column("id", _Id, primary_key=True, autoincrement=False),
    sa.Column("user", sa.Text, nullable=False),
    sa.Column("key", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("total", sa.BigInteger, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("running", sa.Integer, nullable=False),
    sa.Column("ended", sa.Double),
    sa.Column("progress", sa.LargeBinary, nullable=False),
    sa.Column("listed", sa.Boolean, nullable=False),  # A driver or a validator is not.
    sa.Column("pipeline", sa.BigInteger),
    sa.UniqueConstraint("user", "key", name="jobs_by_key"),
    sa.Index("jobs_by_user", "user", "id"),
    sa.Index("jobs_by_state", "state", "id"),
    sa.Index("jobs_by_end", "ended"),
    sa.Index("jobs_by_pipeline", "pipeline", sqlite_where=_STAGED, postgresql_where=_STAGED),
)

# This is apart from `jobs`, so that a commit does not write the environment again.
definitions = sa.Table(
    "definitions",
    schema,
    sa.Column("job", _Id, primary_key=True, autoincrement=False),
    sa.Column("upload", sa.Text, index=True),
    sa.Column("retry_of", sa.BigInteger, index=True),
    sa.Column("rechecks", sa.BigInteger, index=True),
    sa.Column("dropped", sa.LargeBinary, nullable=False),
    sa.Column("definition", sa.LargeBinary, nullable=False),
)

# The gateway keeps the values of a job's secrets under this id.
secret_ids = sa.Table(
    "secret_ids",
    schema,
    sa.Column("job", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("id", sa.Text, nullable=False, index=True),
)

dependencies = sa.Table(
    "dependencies",
    schema,
    sa.Column("parent", sa.BigInteger, primary_key=True),
    sa.Column("job", sa.BigInteger, primary_key=True, index=True),
)

# The calls whose values an Executor's call takes as arguments.
task_parents = sa.Table(
    "task_parents",
    schema,
    sa.Column("job", sa.BigInteger, primary_key=True),
    sa.Column("task", sa.BigInteger, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("parent_job", sa.BigInteger, nullable=False),
    sa.Column("parent_task", sa.BigInteger, nullable=False),
    sa.Index("task_parents_by_parent", "parent_job", "parent_task"),
)

# The jobs of each Executor(key=...), and the digest that the client gave each of their calls.
executor_keys = sa.Table(
    "executor_keys",
    schema,
    sa.Column("job", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("user", sa.Text, nullable=False),
    sa.Column("key", sa.Text, nullable=False),
    sa.Column("run", sa.Text, nullable=False),
    sa.Index("executor_keys_by_key", "user", "key"),
)

call_keys = sa.Table(
    "call_keys",
    schema,
    sa.Column("job", sa.BigInteger, primary_key=True),
    sa.Column("task", sa.BigInteger, primary_key=True),
    sa.Column("key", sa.Text, nullable=False),
)

item_pages = sa.Table(
    "item_pages",
    schema,
    sa.Column("upload", sa.Text, primary_key=True),
    sa.Column("first", sa.BigInteger, primary_key=True),
    sa.Column("size", sa.Integer, nullable=False),
    sa.Column("width", sa.Integer, nullable=False),  # It is 0 for lines, and -1 if items differ.
    sa.Column("unclaimed_since", sa.Double, index=True),
    sa.Column("page", sa.LargeBinary, nullable=False),
    sa.Column("key", sa.Text),  # On the first page of what was added to an open job.
    sa.Index("item_pages_by_key", "upload", "key"),
)

requeued = sa.Table(
    "requeued",
    schema,
    sa.Column("job", sa.BigInteger, primary_key=True),
    sa.Column("task", sa.BigInteger, primary_key=True),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("failures", sa.Integer, nullable=False),
    sa.Column("losses", sa.Integer, nullable=False),
    sa.Column("memory", sa.BigInteger, nullable=False),
)

allocations = sa.Table(
    "allocations",
    schema,
    sa.Column("id", _Id, primary_key=True, autoincrement=False),
    sa.Column("job", sa.BigInteger, nullable=False),
    sa.Column("task", sa.BigInteger),  # The running one. In a gang, only the first rank has it.
    sa.Column("allocation", sa.LargeBinary, nullable=False),
    sa.Index("allocations_by_task", "job", "task"),
)

notes = sa.Table(
    "notes",
    schema,
    sa.Column("job", sa.BigInteger, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("type", sa.Text, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
    sa.Column("task", sa.BigInteger),
    sa.Column("attempt", sa.Integer),
    sa.Column("node", sa.Text),
    sa.Column("public_text", sa.Text, nullable=False, server_default=""),
)

earmarks = sa.Table(
    "earmarks",
    schema,
    sa.Column("node", sa.Text, primary_key=True),
    sa.Column("job", sa.BigInteger, primary_key=True),
    sa.Column("earmark", sa.LargeBinary, nullable=False),
)

usage_totals = sa.Table(
    "usage_totals",
    schema,
    sa.Column("user", sa.Text, primary_key=True),
    sa.Column("project", sa.Text, primary_key=True),
    sa.Column("counters", sa.LargeBinary, nullable=False),
)

attempts = sa.Table(
    "attempts",
    schema,
    sa.Column("job", sa.BigInteger, primary_key=True),
    sa.Column("task", sa.BigInteger, primary_key=True),
    sa.Column("attempt", sa.Integer, primary_key=True),
    sa.Column("node", sa.Text, nullable=False),
    sa.Column("node_id", sa.Text, nullable=False),
    sa.Column("final", sa.Boolean, nullable=False),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("exit_code", sa.Integer),
    sa.Column("signal", sa.Text),
    sa.Column("detail", sa.Text, nullable=False),
    sa.Column("started", sa.Double),
    sa.Column("duration", sa.Double),
    sa.Column("cpu_time", sa.Double),
    sa.Column("peak_memory", sa.BigInteger),
    sa.Column("stdout_size", sa.BigInteger),
    sa.Column("stderr_size", sa.BigInteger),
    sa.Column("stdout", sa.LargeBinary, nullable=False),
    sa.Column("stderr", sa.LargeBinary, nullable=False),
    sa.Column("io_bytes", sa.BigInteger, nullable=False),
    sa.Column("outputs", sa.Text, nullable=False),
    sa.Column("slot", sa.Text, nullable=False),
    sa.Column("gpus", sa.Text, nullable=False),
    sa.Column("version", sa.Text, nullable=False),
    sa.Column("validity", sa.Text, nullable=False),
    sa.Column("number", sa.BigInteger),
    sa.Column("cause", sa.Text),
    sa.Column("cached_from", sa.BigInteger),
    sa.Column("cached_task", sa.BigInteger),
    sa.Column("gpu_time", sa.Double),
    sa.Column("peak_gpu_memory", sa.BigInteger),
    sa.Index("attempts_cached", "cached_from", sqlite_where=_CACHED, postgresql_where=_CACHED),
    sa.Index("attempts_alone", "node_id", "started", sqlite_where=ALONE, postgresql_where=ALONE),
    sa.Index("attempts_flagged", "job", sqlite_where=FLAGGED, postgresql_where=FLAGGED),
    sa.Index(
        "attempts_by_number", "job", "number", sqlite_where=_NUMBERED, postgresql_where=_NUMBERED
    ),
)

# Only a job that has run for a few seconds has one.
use_histories = sa.Table(
    "use_histories",
    schema,
    sa.Column("job", _Id, primary_key=True, autoincrement=False),
    sa.Column("history", sa.LargeBinary, nullable=False),
)

cache_keys = sa.Table(
    "cache_keys",
    schema,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("job", sa.BigInteger, primary_key=True, index=True),
    sa.Column("task", sa.BigInteger, nullable=False),
)

replica_sets = sa.Table(
    "ballots",
    schema,
    sa.Column("job", sa.BigInteger, primary_key=True),
    sa.Column("task", sa.BigInteger, primary_key=True),
    sa.Column("ballot", sa.LargeBinary, nullable=False),
)

# The nodes that a broadcast has made a task for.
assignments = sa.Table(
    "assignments",
    schema,
    sa.Column("job", sa.BigInteger, primary_key=True),
    sa.Column("node", sa.Text, primary_key=True),
)

sent_today = sa.Table(
    "sent_today",
    schema,
    sa.Column("node", sa.Text, primary_key=True),
    sa.Column("attempts", sa.BigInteger, nullable=False),
    sa.Column("day_ends", sa.Double, nullable=False),
)

# The judgements that the census has yet to confirm.
judgements = sa.Table(
    "judgements",
    schema,
    sa.Column("number", _Id, primary_key=True, autoincrement=False),
    sa.Column("judgement", sa.LargeBinary, nullable=False),
)

gangs = sa.Table(
    "gangs",
    schema,
    sa.Column("id", _Id, primary_key=True, autoincrement=False),
    sa.Column("job", sa.BigInteger, nullable=False),
    sa.Column("gang", sa.LargeBinary, nullable=False),
)

ranks = sa.Table(
    "ranks",
    schema,
    sa.Column("job", sa.BigInteger, primary_key=True),
    sa.Column("task", sa.BigInteger, primary_key=True),
    sa.Column("attempt", sa.Integer, primary_key=True),
    sa.Column("rank", sa.Integer, primary_key=True),
    sa.Column("result", sa.LargeBinary, nullable=False),
)

# Every job's inputs and outputs, which the gateway must keep.
manifests = sa.Table(
    "manifests",
    schema,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("job", sa.BigInteger, primary_key=True, index=True),
)

# What `--notify` has yet to tell. A row may outlast its job.
notifications = sa.Table(
    "notifications",
    schema,
    sa.Column("job", sa.BigInteger, primary_key=True),
    sa.Column("occasion", sa.Text, primary_key=True),
    sa.Column("destination", sa.Text, primary_key=True),
    sa.Column("notification", sa.LargeBinary, nullable=False),
)

# The jobs that `runrig keep` exempts from `keep_finished`.
kept_jobs = sa.Table(
    "kept_jobs", schema, sa.Column("job", sa.BigInteger, primary_key=True, autoincrement=False)
)

# The jobs that are gone, but for some of their attempts.
deleted_jobs = sa.Table(
    "deleted_jobs", schema, sa.Column("job", sa.BigInteger, primary_key=True, autoincrement=False)
)
