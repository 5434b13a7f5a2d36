"""What `--cache` must know of a job's inputs, since the orchestrator reads no manifest."""

from collections.abc import Callable, Sequence

from runrig_shared.events.gateway import ItemPage
from runrig_shared.files import manifest
from runrig_shared.job.spec import JobSpec
from runrig_shared.messaging.codec import pack

LARGEST_SCRIPT = 256 << 10
MOST_SEARCHED = 64 << 20
_VARIABLE = "RUNRIG_TASK_INDEX"


def with_digests(
    spec: JobSpec, read: Callable[[str], bytes], others: object
) -> tuple[JobSpec, list[ItemPage]]:
    """Digest the inputs that all tasks share, with whatever `others` decide their results.

    The pages list each task with the digest of its own inputs.
    """
    shared: Sequence[manifest.Entry] = ()
    pages: list[ItemPage] = []
    if spec.files.inputs:
        reader = manifest.Reader(spec.files.inputs, read)
        shared = reader.common
        for page in reader.pages:
            if pairs := tuple((str(n), _digest(own)) for n, own in reader.tasks_in(page).items()):
                pages.append(ItemPage(first=page.first if pages else 0, items=pairs))
    may_have_items = spec.tasks.items or spec.policy.after_each
    hides_index = bool(may_have_items) and not _may_use_index(spec, shared, read)
    return spec.replace(shared_digest=_digest([shared, others]), hides_index=hides_index), pages


def _may_use_index(
    spec: JobSpec, shared: Sequence[manifest.Entry], read: Callable[[str], bytes]
) -> bool:
    """A job that never names the index is not given it, so its items can move and stay cached."""
    options = repr(spec.to_fields())
    if spec.tasks.worker or "{index}" in options or _VARIABLE in options:
        return True
    scripts = {each.digest: each.size for each in shared if 0 < each.size <= LARGEST_SCRIPT}
    if sum(scripts.values()) > MOST_SEARCHED:
        return True
    return any(_VARIABLE.encode() in read(digest) for digest in scripts)


def _digest(value: object) -> str:
    return manifest.digest_of(pack(value))
