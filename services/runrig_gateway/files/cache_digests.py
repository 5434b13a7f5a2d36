"""Digests of a job's inputs for `--cache`, since the orchestrator reads no manifest."""

from collections.abc import Callable, Sequence

from runrig_shared.events.gateway import ItemPage
from runrig_shared.files import manifest
from runrig_shared.messaging.codec import pack


def of_job(
    inputs: str | None, read: Callable[[str], bytes], app_versions: Sequence[tuple[str, str]]
) -> tuple[str, list[ItemPage]]:
    """Digest all that the tasks share, and list each task with the digest of its own inputs."""
    reader = manifest.Reader(inputs, read) if inputs else None
    pages: list[ItemPage] = []
    for page in reader.pages if reader else ():
        assert reader
        if pairs := tuple((str(task), _digest(own)) for task, own in reader.tasks_in(page).items()):
            pages.append(ItemPage(first=page.first if pages else 0, items=pairs))
    return _digest([reader.common if reader else (), sorted(app_versions)]), pages


def _digest(value: object) -> str:
    return manifest.digest_of(pack(value))
