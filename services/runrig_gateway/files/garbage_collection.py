"""Deletes the files that nothing refers to, and that nobody has asked about for a day.

Whatever is referred to gets a fresh time, and then whatever is still old goes. So a sweep holds no
list of files, one that stops half-way has deleted nothing, and a job that is submitted meanwhile
is safe, because its submission gave its files a fresh time too.
"""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Iterable

from runrig_gateway.files.checkpoints import Checkpoints
from runrig_gateway.files.store import FileStore, listed
from runrig_shared import limits
from runrig_shared.errors import Refused
from runrig_shared.events.feeder import AppsListed
from runrig_shared.events.gateway import ListApps, ListJobs, ListManifests
from runrig_shared.events.views import JobsListed, ManifestsListed
from runrig_shared.files import manifest
from runrig_shared.service.runtime import Runtime
from runrig_shared.units import plural

FIRST_AFTER = 60.0
EVERY = 3600.0
JOBS_AT_ONCE = 1000

log = logging.getLogger("runrig.gateway")


async def keep_sweeping(store: FileStore, checkpoints: Checkpoints, runtime: Runtime) -> None:
    await asyncio.sleep(FIRST_AFTER)
    while True:
        try:
            await sweep(store, checkpoints, runtime)
        except (Refused, OSError) as error:
            log.warning("unused files are left for later: %s", error)
        await asyncio.sleep(EVERY)


async def sweep(store: FileStore, checkpoints: Checkpoints, runtime: Runtime) -> None:
    """Raises `Refused` if a service does not say what it refers to."""
    ask, old = runtime.ask, time.time() - limits.KEEP_UNUSED_FILES
    await asyncio.to_thread(_delete_abandoned, store, old)
    jobs, live = await asyncio.to_thread(checkpoints.jobs), set[int]()
    for start in range(0, len(jobs), JOBS_AT_ONCE):
        request = ListJobs(ids=tuple(jobs[start : start + JOBS_AT_ONCE]))
        live.update(job.id for job in (await ask(request, JobsListed)).jobs)
    for job in set(jobs) - live:
        await asyncio.to_thread(checkpoints.delete_job, job)
    if not await asyncio.to_thread(any, store.older_than(old)):
        return
    apps = (await ask(ListApps(), AppsListed)).records
    await asyncio.to_thread(_renew, store, [each.version.files for each in apps])
    for job in live:
        await asyncio.to_thread(_renew, store, checkpoints.manifests(job))
    after = ""
    while digests := (await ask(ListManifests(after=after), ManifestsListed)).manifests:
        await asyncio.to_thread(_renew, store, digests)
        after = digests[-1]
    if count := await asyncio.to_thread(store.delete_older_than, old):
        log.info("deleted %s", plural(count, "unused file"))


def _renew(store: FileStore, manifests: Iterable[str]) -> None:
    """Give these manifests' files a fresh time. A lost manifest must not stop the sweep."""
    for digest in manifests:
        store.claim(digest, None)
        try:
            reader = manifest.Reader(digest, lambda each: store.read(each, None))
        except Refused:
            continue
        pages = {page.digest: page for page in reader.pages}  # a hostile one may repeat them
        for page in (None, *pages.values()):
            if page:
                store.claim(page.digest, None)
            with contextlib.suppress(Refused):
                for entry in reader.files(page):
                    store.claim(entry.digest, None)


def _delete_abandoned(store: FileStore, old: float) -> None:
    for each in listed(store.partial):
        with contextlib.suppress(FileNotFoundError):
            if each.stat().st_mtime < old:
                os.unlink(each.path)
