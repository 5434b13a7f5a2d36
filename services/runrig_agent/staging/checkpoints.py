"""An attempt's checkpoint: restored before it, and uploaded while it runs and when it stops."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from runrig_agent.runner.containers import container
from runrig_agent.runner.messages import WriteToStderr
from runrig_agent.runner.process import slots
from runrig_agent.staging.context import Context
from runrig_agent.staging.record import Record
from runrig_agent.staging.slot.copies import copy
from runrig_agent.staging.slot.file_leases import has_writer
from runrig_agent.staging.storage.disk import on_disk
from runrig_agent.staging.storage.gateway import GaveUp
from runrig_agent.staging.storage.stamps import Stamp, stamp
from runrig_agent.system import process_tree
from runrig_agent.system.threads import Halt, in_thread
from runrig_shared.errors import Refused
from runrig_shared.files import manifest
from runrig_shared.files.manifest import Entry
from runrig_shared.files.trees import Contents, Found, Source, walk_inside
from runrig_shared.files.trees.root import open_file
from runrig_shared.job import template
from runrig_shared.job.grant import Grant
from runrig_shared.net.transfer import Changed, Checkpoint, Transfer

FIRST_PAUSE, LONGEST_PAUSE = 0.02, 5.0  # They separate looks at a checkpoint that is being written.
WARN_AFTER = 10.0  # A whole interval is allowed, if that is longer.
MOST_WARNINGS = 10

State = dict[Entry, Stamp]

log = logging.getLogger("runrig.agent")


class _BeingWritten(Exception):
    """Its argument, if any, is the path of a file that is open for writing."""


def path_of(grant: Grant, record: Record) -> str:
    path = grant.spec.files.checkpoint or ""
    if grant.spec.tasks.sweep:
        (path,) = template.fill([path], record.task, record.item, grant.spec.tasks.columns)
    return manifest.slot_path("--checkpoint", path) if grant.spec.files.checkpoint else ""


async def latest(context: Context, record: Record) -> tuple[Entry, ...]:
    """Find the task's checkpoint or, failing that, its last in a job that this one retries."""

    def look(transfer: Transfer) -> tuple[Entry, ...]:
        for job in jobs:
            if found := transfer.get_checkpoint(job, record.task):
                return manifest.decode(transfer.read(found.manifest)).entries
        return ()

    grant = context.grant
    jobs = (grant.job, *grant.earlier) if record.attempt > 1 else grant.earlier
    return await context.stores.gateway.use(look) if jobs else ()


def over(inputs: list[Entry], path: str, checkpoint: tuple[Entry, ...]) -> list[Entry]:
    """A checkpoint takes the place of the input that was its first state."""

    def is_inside(entry: Entry) -> bool:
        return (entry.path + b"/").startswith(os.fsencode(path) + b"/")

    if not checkpoint:
        return inputs
    return [*(each for each in inputs if not is_inside(each)), *filter(is_inside, checkpoint)]


class CheckpointSaver:
    def __init__(self, context: Context, record: Record) -> None:
        self._grant, self._task, self._attempt = context.grant, record.task, record.attempt
        self._slot, self._path = context.slot(record), os.fsencode(record.checkpoint)
        self._context, self._gateway = context, context.stores.gateway
        self._saved: State = {}
        self._lock = asyncio.Lock()
        self._problem, self._obstacle = "", ""
        self._warned: set[str] = set()
        self._logs: set[bytes] = set()

    async def take_as_saved(self) -> None:
        with suppress(OSError, Refused, _BeingWritten):
            self._saved, _ = await in_thread(lambda _: self._look())

    async def save_at_rest(self, timeout: float | None = None) -> None:
        """Save while the task runs. A copy is sent, so the task may go on writing."""
        runner, pause, waited = self._context.reader.runner, FIRST_PAUSE, 0.0
        while not await self._save(runner) and (timeout is None or waited < timeout):
            await asyncio.sleep(pause)
            waited += pause
            if waited > max(WARN_AFTER, self._grant.spec.files.checkpoint_every):
                self._warn(f"its checkpoint is not being saved, as {self._obstacle}")
            pause = min(LONGEST_PAUSE, self._grant.spec.files.checkpoint_every, 1.5 * pause)

    async def save_last(self, give_up: Callable[[], bool]) -> str:
        """Save once the task's processes are gone. Return what went wrong, if anything did."""
        self._problem, self._logs = "", set()
        await self._save(None, give_up)
        return self._problem

    async def _save(self, runner: int | None, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Return False if the checkpoint is being written."""
        try:
            async with self._lock, AsyncExitStack() as stack:
                state, found = await in_thread(lambda _: self._look(runner))
                if not state or state == self._saved:
                    return True
                copies = None if runner is None else await self._place_for_copies(stack, found)
                digest, sources = await in_thread(partial(self._read, state, found, copies))
                use = partial(self._gateway.use, user=self._grant.identity.user, give_up=give_up)
                await use(lambda transfer: transfer.upload(sources))
                where = (self._grant.job, self._task, Checkpoint(digest, self._attempt))
                # Not left to linger, or it might land after a newer one.
                await use(lambda transfer: transfer.put_checkpoint(*where), linger=False)
                self._saved = state
        except (_BeingWritten, Changed, FileNotFoundError) as error:
            self._obstacle = "it keeps changing"
            if isinstance(error, _BeingWritten) and error.args:
                self._obstacle = f"{manifest.display_path(error.args[0])} is open for writing"
            return False
        except (OSError, Refused, GaveUp) as error:
            self._warn(f"its checkpoint was not saved: {getattr(error, 'strerror', error)}")
        return True

    def _warn(self, problem: str) -> None:
        if problem not in self._warned and len(self._warned) < MOST_WARNINGS:
            self._warned.add(problem)
            log.warning("job %d, task %d: %s", self._grant.job, self._task, problem)
            self._context.send(WriteToStderr(self._task, problem))
        self._problem = problem

    async def _place_for_copies(self, stack: AsyncExitStack, found: list[Found]) -> Path | None:
        """With no room for copies, the originals are sent, and their hashes show any change."""
        folder, size = self._context.folder, sum(on_disk(each.entry.size) for each in found)
        if not self._context.stores.disk.has(str(folder), size):
            return None
        copies = folder / f"checkpoint.{os.urandom(4).hex()}"
        os.mkdir(copies, 0o700)
        stack.push_async_callback(in_thread, lambda _: slots.remove(str(copies)))
        return copies

    def _look(self, runner: int | None = None) -> tuple[State, list[Found]]:
        try:
            found = list(walk_inside(self._slot, self._path))
        except (FileNotFoundError, NotADirectoryError):
            return {}, []
        manifest.check_count(len(found))
        if runner:
            self._logs = {path for path, is_log in self._open_to_write(runner).items() if is_log}
        state: State = {}
        for each in found:
            if each.entry.path in self._logs:  # A log may grow, and is taken as far as it has got.
                state[each.entry._replace(size=0)] = ()
                continue
            state[each.entry] = ()
            if each.open:
                with each.open() as file:
                    state[each.entry] = stamp(os.fstat(file.fileno()))
                    if runner and has_writer(file, os.path.dirname(os.fsdecode(self._slot.path))):
                        raise _BeingWritten(each.entry.path)
        if runner and state != self._saved:
            for path, is_log in self._open_to_write(runner).items():
                if not is_log:
                    raise _BeingWritten(path)
        return state, found

    def _open_to_write(self, runner: int) -> dict[bytes, bool]:
        slot = os.path.realpath(self._slot.path)
        path = os.fsdecode(os.path.join(slot, self._path))
        pids = container.processes_of(str(self._context.folder)) or process_tree.descendants(runner)
        found = process_tree.open_to_write(pids, path)
        return {os.path.relpath(os.fsencode(file), slot): is_log for file, is_log in found.items()}

    def _read(
        self, state: State, found: list[Found], copies: Path | None, halt: Halt
    ) -> tuple[str, list[Source]]:
        """Nobody was writing when `state` was taken, so if it still holds, the copy is whole."""
        contents = Contents(halt.check)
        if copies:
            found = [_copied(each, copies / str(n), halt) for n, each in enumerate(found)]
            if self._look()[0] != state:
                raise _BeingWritten
        entries = list(map(contents.entry, found))
        pairs = zip(entries, found, strict=True)
        sizes_differ = any(a.size != b.entry.size and a.path not in self._logs for a, b in pairs)
        if sizes_differ or (not copies and self._look()[0] != state):
            raise _BeingWritten
        digest = contents.add(manifest.encode(entries))
        return digest, list(contents.sources.values())


def _copied(found: Found, path: Path, halt: Halt) -> Found:
    if found.open is None:
        return found
    halt.check()
    with found.open() as file:
        copy(file, path, halt)
    return found._replace(open=partial(open_file, os.fsencode(path)))
