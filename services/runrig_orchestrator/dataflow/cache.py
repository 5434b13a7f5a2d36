"""`--cache`: gives a task the result of an earlier success that had the same key.

A key is stored when its task is looked up, and counts once that task has run and succeeded.
"""

import hashlib
from collections.abc import Sequence
from itertools import zip_longest

from runrig_orchestrator.dataflow import inputs
from runrig_orchestrator.state import ClusterState, Job
from runrig_orchestrator.state.changes import (
    CachedResults,
    CacheKeysAdded,
    ItemsAt,
    KeyHolders,
    Outputs,
)
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.option import Trait
from runrig_shared.job.spec import names_with
from runrig_shared.messaging.codec import pack
from runrig_shared.service.core import Steps, read

# These only name where inputs come from, and the key has the inputs' contents.
_BY_CONTENT = {"inputs", "input_from", "after_each"}
# A task can see its CPUs and GPUs. Its limits on time and memory cannot change a success.
_SEEN = {"millicpus", "gpus", "require", "shared_digest", "hides_index"}
_IN_KEY = frozenset(names_with(Trait.KEYED)) - _BY_CONTENT | _SEEN


def look_up(state: ClusterState, job: Job, tasks: Sequence[int]) -> Steps[IndexSet]:
    """Record the results that the cache has for these tasks, and return the others."""
    if not tasks:
        return IndexSet()
    yield from state.save()
    keys = yield from _kept_apart(job, tasks, (yield from _keys(job, tasks)))
    found = yield from read(CachedResults(tuple(keys)))
    if found:
        job.reuse({keys[key]: result for key, result in found.items()})
    yield CacheKeysAdded(job.id, keys)
    return IndexSet.of(task for key, task in keys.items() if key not in found)


def _kept_apart(job: Job, tasks: Sequence[int], keys: list[bytes]) -> Steps[dict[bytes, int]]:
    """An item that is listed twice repeats an experiment, so each has a result of its own."""
    holders = yield from read(KeyHolders((job.id, *job.definition.earlier), keys))
    return {
        key if holders.setdefault(key, task) == task else digest([key, task]): task
        for key, task in zip(keys, tasks, strict=True)
    }


def _keys(job: Job, tasks: Sequence[int]) -> Steps[list[bytes]]:
    common = job.cache_key = job.cache_key or (yield from _common_key(job))
    columns: list[Sequence[object]] = [
        () if job.spec.files.hides_index and job.spec.tasks.items else tasks,
        (yield from inputs.items(job, tasks)),
        (yield from _own_digests(job, tasks)),
        (yield from inputs.of_counterparts(job, tasks)),
    ]
    for parent in _giving_no_files(job, job.spec.policy.after_each):
        found = yield from read(Outputs(parent, tasks))
        columns.append([found[task].ran_as if task in found else parent for task in tasks])
    return [digest([common, row]) for row in zip_longest(*columns)]


def _common_key(job: Job) -> Steps[bytes]:
    spec, ran_in = job.spec, {*job.spec.policy.after_any, *(c.job for c in job.spec.conditions)}
    for parent in _giving_no_files(job, spec.policy.after):
        found = yield from read(Outputs(parent, None))
        ran_in.update(made.ran_as[0] for made in found.values())
    parts = (
        (job.user, job.definition.identity.uid),  # A name can pass to a new user, but no uid can.
        sorted((name, value) for name, value in spec.to_fields().items() if name in _IN_KEY),
        sorted(spec.execution.env.items()),
        (yield from inputs.gathered(job)),
        sorted(ran_in),
    )
    return digest(parts)


def digest(parts: object) -> bytes:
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
