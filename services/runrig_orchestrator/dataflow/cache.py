"""`--cache`: gives a task the result of an earlier success that had the same key.

A key is stored when its task is looked up and not found, and counts once that task has succeeded.
"""

import hashlib
from collections.abc import Sequence

from runrig_orchestrator.dataflow import inputs
from runrig_orchestrator.state import ClusterState, Job
from runrig_orchestrator.state.changes import CachedResults, CacheKeysAdded, ItemsAt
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
    fields = sorted((name, v) for name, v in job.spec.to_fields().items() if name in _IN_KEY)
    # A name can be given to a new user, who then has another uid.
    whose = job.user, job.definition.identity.uid
    env = sorted(job.spec.execution.env.items())
    common = hashlib.sha256(pack([whose, fields, env, (yield from inputs.gathered(job))])).digest()
    nothing = [None] * len(tasks)
    own = zip(
        tasks,
        (yield from inputs.items(job, tasks)) or nothing,
        (yield from _own_digests(job, tasks)) or nothing,
        (yield from inputs.of_counterparts(job, tasks)) or nothing,
        strict=True,
    )
    return [hashlib.sha256(common + pack(each)).digest() for each in own]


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
