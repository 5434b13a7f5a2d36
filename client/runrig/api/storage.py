"""Deletes any number of jobs."""

from collections.abc import Sequence

from runrig.api.connection import JOBS_AT_ONCE, Api
from runrig_shared.answers.storage import Deleted


def delete(api: Api, jobs: Sequence[int]) -> Deleted:
    """The newest go first, since a job may need an older one, but never a newer."""
    gone, freed, held = set[int](), 0, 0
    while rest := sorted(set(jobs) - gone)[-JOBS_AT_ONCE:]:
        done = api.post(Deleted, "/jobs/delete", {"jobs": rest})
        gone.update(rest, done.jobs)
        freed, held = freed + done.freed, done.held
    return Deleted(sorted(gone), freed, held)
