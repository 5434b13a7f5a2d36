"""`--cache`: gives a task the result of an earlier success that had the same key.

A key is stored when its task is looked up and not found, and counts once that task has succeeded.
"""

import hashlib
from collections.abc import Sequence
from itertools import zip_longest

from runrig_orchestrator.dataflow import inputs
from runrig_orchestrator.state import ClusterState, Job
from runrig_orchestrator.state.changes import CachedResults, CacheKeysAdded, ItemsAt, Outputs
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.option import Trait
from runrig_shared.job.spec import names_with
from runrig_shared.messaging.codec import pack
from runrig_shared.service.core import Steps, read

# These only name where inputs come from, and the key has the inputs' contents.
_BY_CONTENT = {"inputs", "input_from", "after_each"}
# A task can see its CPUs and GPUs. Its limits on time and memory cannot change a success.
_SEEN = {"millicpus", "gpus", "require", "shared_digest"}
_IN_KEY = frozenset(names_with(Trait.KEYED)) - _BY_CONTENT | _SEEN


def look_up(state: ClusterState, job: Job, tasks: Sequence[int]) -> Steps[IndexSet]:
    """Record the results that the cache has for these tasks, and return the others."""
    if not tasks:
        return IndexSet()
    yield from state.save()
    keys = dict(zip((yield from _keys(job, tasks)), tasks, strict=True))
    found = yield from read(CachedResults(tuple(keys)))
    if found:
        job.reuse(list(found.values()))
    missing = {key: task for key, task in keys.items() if key not in found}
    yield CacheKeysAdded(job.id, missing)
    return IndexSet.of(missing.values())


def _keys(job: Job, tasks: Sequence[int]) -> Steps[list[bytes]]:
    """A key has the index, since a task may read it from its environment."""
    common = job.cache_key = job.cache_key or (yield from _common_key(job))
    columns: list[Sequence[object]] = [
        tasks,
        (yield from inputs.items(job, tasks)),
        (yield from _own_digests(job, tasks)),
        (yield from inputs.of_counterparts(job, tasks)),
    ]
    for parent in _giving_no_files(job, job.spec.policy.after_each):
        found = yield from read(Outputs(parent, tasks))
        columns.append([found[task].job if task in found else parent for task in tasks])
    return [hashlib.sha256(common + pack(row)).digest() for row in zip_longest(*columns)]


def _common_key(job: Job) -> Steps[bytes]:
    spec, ran_in = job.spec, set(job.spec.policy.after_any)
    for parent in _giving_no_files(job, spec.policy.after):
        ran_in.update(made.job for made in (yield from read(Outputs(parent, None))).values())
    parts = (
        (job.user, job.definition.identity.uid),  # A name can pass to a new user, but no uid can.
        sorted((name, value) for name, value in spec.to_fields().items() if name in _IN_KEY),
        sorted(spec.execution.env.items()),
        (yield from inputs.gathered(job)),
        sorted(ran_in),
    )
    return hashlib.sha256(pack(parts)).digest()


def _giving_no_files(job: Job, parents: Sequence[int]) -> list[int]:
    """What these pass on cannot be compared, so if they ran again, their children must too."""
    sources = {parent for parent, _ in job.spec.files.input_from}
    return [parent for parent in parents if parent not in sources]


def _own_digests(job: Job, tasks: Sequence[int]) -> Steps[list[str | None]]:
    """The upload's items are pairs of a task and a digest."""
    found: list[str | None] = []
    page: dict[int, str] = {}
    for task in tasks if (upload := job.spec.files.own_digests) else ():
        if task not in page:
            _, pairs = yield from read(ItemsAt(upload, task))
            page = {int(pair[0]): pair[1] for pair in pairs}
        found.append(page.get(task))
    return found
