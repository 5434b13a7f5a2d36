"""Deletes the logs of deleted jobs, and files that nothing has referred to or asked for in a day.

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

from runrig_gateway.files import manifests
from runrig_gateway.files.backup_lock import BackupLock
from runrig_gateway.files.checkpoints import Checkpoints
from runrig_gateway.files.disk import listed
from runrig_gateway.files.store import FileStore
from runrig_gateway.log_files import LogFiles
from runrig_shared import limits
from runrig_shared.errors import Refused
from runrig_shared.events.feeder import AppsListed
from runrig_shared.events.gateway import ListApps, ListJobs, ListManifests
from runrig_shared.events.views import JobsListed, ManifestsListed
from runrig_shared.service.runtime import Runtime
from runrig_shared.units import plural

FIRST_AFTER = 60.0
EVERY = 3600.0
LOGS_EVERY = 10.0
JOURNAL_EVERY = 60.0  # By then the kernel has written most of the files out by itself.
JOBS_AT_ONCE = 1000

log = logging.getLogger("runrig.gateway")


async def keep_deleting_logs(logs: LogFiles, backup: BackupLock, runtime: Runtime) -> None:
    """Look at a slice of the jobs each time."""
    after = 0
    while True:
        await asyncio.sleep(LOGS_EVERY)
        try:
            jobs = await asyncio.to_thread(logs.jobs)
            batch = [job for job in jobs if job > after][:JOBS_AT_ONCE]
            after = batch[-1] if len(batch) == JOBS_AT_ONCE else 0
            await _delete_gone(logs, batch, backup, runtime)
        except (Refused, OSError) as error:
            log.debug("old logs are left for later: %s", error)


async def keep_emptying_journal(store: FileStore) -> None:
    while True:
        await asyncio.sleep(JOURNAL_EVERY)
        try:
            await asyncio.to_thread(store.journal.empty)
        except OSError as error:
            log.warning("the journal of small files is left for later: %s", error)


async def recover(store: FileStore) -> None:
    """A full disk must not keep the gateway down. A spoilt file fails its hash when it is read."""
    try:
        await asyncio.to_thread(store.recover)
    except OSError as error:
        log.error("small files cannot be made again from %s: %s", store.journal.folder, error)


async def keep_sweeping(store: FileStore, checkpoints: Checkpoints, runtime: Runtime) -> None:
    await runtime.active.wait()  # A standby shares the folder, but not the store's lock.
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
    jobs = await asyncio.to_thread(checkpoints.jobs)
    live = await _delete_gone(checkpoints, jobs, store.backup, runtime)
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
    if store.backup.is_held():
        return
    if count := await asyncio.to_thread(store.delete_older_than, old):
        log.info("deleted %s", plural(count, "unused file"))


async def _delete_gone(
    kept: LogFiles | Checkpoints, jobs: list[int], backup: BackupLock, runtime: Runtime
) -> set[int]:
    """Delete what is kept for the jobs that the orchestrator no longer has. Give the others."""
    live = set[int]()
    for start in range(0, len(jobs), JOBS_AT_ONCE):
        request = ListJobs(ids=tuple(jobs[start : start + JOBS_AT_ONCE]))
        live.update(job.id for job in (await runtime.ask(request, JobsListed)).jobs)
    for job in () if backup.is_held() else set(jobs) - live:
        await asyncio.to_thread(kept.delete_job, job)
    return live


def _renew(store: FileStore, listings: Iterable[str]) -> None:
    """Give these manifests' files a fresh time."""
    for digest in manifests.contents(store, listings):
        store.claim(digest, None)


def _delete_abandoned(store: FileStore, old: float) -> None:
    store.records.discard_abandoned(old)
    for each in listed(store.partial):
        with contextlib.suppress(FileNotFoundError):
            if each.stat().st_mtime < old:
                os.unlink(each.path)
