"""Turns the state into rows, and back.

The names of the fields of `Progress` and `Gang`, the defaults of the first, and the order of the
fields of `ReplicaSet` and `Replica` are a stored format, as are the keys written here. A change to
them needs a migration.
"""

import dataclasses
from itertools import compress
from operator import attrgetter, ne
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from runrig_orchestrator.state import Job, Result, Wording
from runrig_orchestrator.state.allocation import Allocation, Loan, Tenancy
from runrig_orchestrator.state.changes import Past
from runrig_orchestrator.state.progress import Definition, Progress, TaskSize
from runrig_orchestrator.state.tasks.attempts import FIRST, Attempt, SentAttempts, Tries
from runrig_orchestrator.state.tasks.figures import Figures
from runrig_orchestrator.state.tasks.gang import Gang
from runrig_orchestrator.state.tasks.replica_set import Replica, ReplicaSet
from runrig_orchestrator.state.transitions import AllocationState, AttemptState, ReplicaState
from runrig_orchestrator.storage.tables import allocations, definitions, jobs
from runrig_shared.events.apps import VersionChoice
from runrig_shared.events.gateway import ItemPage
from runrig_shared.events.orchestrator import Earmark, Effort, JobSummary, Judgement, Signal
from runrig_shared.events.ranks import Peer, Site
from runrig_shared.events.use import Use
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.messaging.codec import pack, unpack
from runrig_shared.scheduling.resources import Resources

WHOLE_JOBS = sa.select(jobs, definitions.c.dropped, definitions.c.definition).join_from(
    jobs, definitions, jobs.c.id == definitions.c.job
)
RUNNING = allocations.select().where(
    allocations.c.job == sa.bindparam("job"),
    allocations.c.task.between(sa.bindparam("first"), sa.bindparam("last")),
)
_SET_FIELDS = [field.name for field in dataclasses.fields(ReplicaSet)]
_SET_VALUES, _REPLICAS = attrgetter(*_SET_FIELDS), _SET_FIELDS.index("replicas")
_REPLICA_VALUES = attrgetter(*(field.name for field in dataclasses.fields(Replica)))
_PROGRESS_FIELDS = [field.name for field in dataclasses.fields(Progress)]
_PROGRESS_VALUES = attrgetter(*_PROGRESS_FIELDS)
_PROGRESS_DEFAULTS = [field.default for field in dataclasses.fields(Progress)]
_PROGRESS_PARTS = {"figures": Figures, "size": TaskSize, "use": Use} | dict.fromkeys(
    ("hold", "stop", "flaw"), Wording
)
_DEFINITION = TypeAdapter(Definition)
_NONE_DROPPED = pack(())


def job_row(job: Job, key: str) -> tuple[object, ...]:
    name, pipeline = job.spec.policy.name, job.definition.pipeline
    return job.id, job.user, key, name, *progress_row(job), job.listed, pipeline


def definition_row(job: Job) -> tuple[object, ...]:
    spec, retry_of = job.spec, next(iter(job.definition.earlier), None)
    definition = pack_definition(job.definition)
    return job.id, spec.tasks.items, retry_of, spec.role.rechecks, _NONE_DROPPED, definition


def pack_definition(definition: Definition) -> bytes:
    return pack(_DEFINITION.dump_python(definition))


def progress_row(job: Job) -> tuple[object, ...]:
    """Give the columns of `jobs` that change, in their order."""
    return job.total, job.state, job.under_way, job.progress.ended, pack_progress(job.progress)


def pack_progress(progress: Progress) -> bytes:
    """Leave out what has its default, which in most jobs is nearly everything."""
    values = _PROGRESS_VALUES(progress)
    changed = map(ne, values, _PROGRESS_DEFAULTS)
    fields = dict(compress(zip(_PROGRESS_FIELDS, values, strict=True), changed))
    if "figures" in fields:
        fields["figures"] = progress.figures.to_plain()
    return pack(fields)


def unpack_progress(blob: bytes) -> Progress:
    fields = unpack(blob)
    for name in fields.keys() & _PROGRESS_PARTS:
        fields[name] = fields[name] and _PROGRESS_PARTS[name](*fields[name])
    return Progress(**fields)


def summary_from(row: sa.Row[Any], progress: Progress | None = None) -> JobSummary:
    return (progress or unpack_progress(row.progress)).summary(
        row.id, row.name, row.user, row.state, row.total, row.running, row.pipeline
    )


def past_from(row: sa.Row[Any]) -> Past:
    progress = unpack_progress(row.progress)
    return Past(
        summary_from(row, progress),
        _DEFINITION.validate_python(unpack(row.definition)).grown(row.total),
        progress,
        IndexSet.from_runs(unpack(row.dropped)),
    )


def page_row(
    upload: str, page: ItemPage, unclaimed_since: float | None = None, key: str | None = None
) -> tuple[object, ...]:
    widths = {0 if isinstance(item, str) else len(item) or -1 for item in page.items}
    width = widths.pop() if len(widths) == 1 else -1
    return upload, page.first, len(page.items), width, unclaimed_since, pack(page.items), key


def earmark_from(row: sa.Row[Any]) -> tuple[str, Earmark]:
    job, room, *rest = unpack(row.earmark)
    return row.node, Earmark(job, Resources(*room), *rest)


def allocation_row(allocation: Allocation) -> tuple[int, int | None, bytes]:
    """Give the columns after its id."""
    tenancy, queue = allocation.tenancy, allocation.queue
    held = queue.attempts  # A fast worker has thousands.
    fields = {
        "node": allocation.node,
        "node_name": allocation.node_name,
        "room": allocation.room,
        "state": allocation.state,
        "evicted_for": allocation.evicted_for,
        "size": allocation.size,
        "reserves": allocation.reserves,
        "uses": allocation.loan.jobs,
        "lent": allocation.loan.revocable,
        "counts_as": tenancy.counts_as,
        "rank": tenancy.rank,
        "memory_limit": tenancy.memory_limit,
        "seconds": tenancy.seconds,
        "choice": tenancy.choice and tenancy.choice.model_dump(),
        "mode_data": tenancy.mode_data,
        "positions": list(held),
        "tasks": [each[0] for each in held.values()],
        "tries": [(position, each[1]) for position, each in held.items() if each[1] is not FIRST],
        "states": list(queue.states.items()),
        "fed": queue.fed,
        "reported": queue.reported,
        "began": queue.began,
        "setting_up": queue.setting_up,
        **({"step": queue.step} if queue.step else {}),
        **({"jobs": list(queue.jobs.items())} if allocation.serves_line else {}),
        "signals": queue.signals,
        "requeued": queue.requeued,
    }
    task = running.task if tenancy.counts_as and (running := queue.running) else None
    return tenancy.job, task, pack(fields)


def allocation_from(row: sa.Row[Any]) -> Allocation:
    fields = unpack(row.allocation)
    tries = {position: Tries(*counts) for position, counts in fields["tries"]}
    held = zip(fields["positions"], fields["tasks"], strict=True)
    return Allocation(
        id=row.id,
        room=Resources(*fields["room"]),
        state=AllocationState(fields["state"]),
        serves_line="jobs" in fields,
        loan=Loan(fields["uses"], fields["lent"]),
        tenancy=Tenancy(
            job=row.job,
            counts_as=fields["counts_as"] and Resources(*fields["counts_as"]),
            choice=fields["choice"] and VersionChoice.model_validate(fields["choice"]),
            **{key: fields[key] for key in ("rank", "memory_limit", "seconds", "mode_data")},
        ),
        queue=SentAttempts(
            attempts={at: Attempt(task, tries.get(at, FIRST)) for at, task in held},
            states={position: AttemptState(state) for position, state in fields["states"]},
            signals=tuple(map(Signal._make, fields["signals"])),
            step=fields.get("step", ""),
            jobs=dict(fields.get("jobs", ())),
            **{key: fields[key] for key in ("fed", "reported", "began", "setting_up", "requeued")},
        ),
        **{key: fields[key] for key in ("node", "node_name", "evicted_for", "size", "reserves")},
    )


def gang_blob(gang: Gang) -> bytes:
    return pack(vars(gang) | {"peers": list(gang.peers.items()), "ended": sorted(gang.ended)})


def gang_from(blob: bytes) -> Gang:
    gang = Gang(**(fields := unpack(blob)))
    gang.tries, gang.sites = Tries(*gang.tries), tuple(Site(*each) for each in gang.sites)
    gang.peers, gang.ended = {n: Peer(*peer) for n, peer in fields["peers"]}, set(gang.ended)
    gang.first = Result(*gang.first) if gang.first else None
    gang.cause = (gang.cause[0], Result(*gang.cause[1])) if gang.cause else None
    return gang


def replica_set_blob(replica_set: ReplicaSet) -> bytes:
    fields = [list(f.items()) if isinstance(f, dict) else f for f in _SET_VALUES(replica_set)]
    fields[_REPLICAS] = [_REPLICA_VALUES(each) for each in replica_set.replicas.values()]
    return pack(fields)


def replica_set_from(blob: bytes) -> ReplicaSet:
    found = ReplicaSet(*(fields := unpack(blob)))
    replicas = [Replica(*each) for each in fields[_REPLICAS]]
    for replica in replicas:
        replica.effort, replica.state = Effort(*replica.effort), ReplicaState(replica.state)
        replica.result = Result(*replica.result) if replica.result else None
    found.replicas = {each.number: each for each in replicas}
    found.compared, found.at_validator = dict(found.compared), dict(found.at_validator)
    found.claims = tuple(Effort(*each) for each in found.claims)
    return found


def judgement_from(blob: bytes) -> Judgement:
    app, flops, findings, claims = unpack(blob)
    findings = tuple((finding, Effort(*effort)) for finding, effort in findings)
    return Judgement(app, flops, findings, tuple(Effort(*each) for each in claims))
