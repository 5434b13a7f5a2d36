"""Sends the outputs of a task that is still running to the gateway, for `fetch --running`."""

import itertools
import json
import os
from functools import partial
from pathlib import Path

from runrig_agent.runner.process import slots
from runrig_agent.staging import record, stage_out
from runrig_agent.staging.context import Context
from runrig_agent.staging.slot.copies import copy
from runrig_agent.staging.slot.file_leases import has_writer
from runrig_agent.staging.storage.disk import on_disk
from runrig_agent.staging.storage.gateway import GaveUp
from runrig_agent.staging.storage.stamps import stamp
from runrig_agent.supervisor.allocations import OpenAllocation
from runrig_agent.system import process_tree
from runrig_agent.system.threads import Halt, in_thread
from runrig_shared.answers.output import PARTIAL, STILL_OPEN_NAMED
from runrig_shared.errors import Refused
from runrig_shared.files.manifest import display_path
from runrig_shared.files.trees import Found
from runrig_shared.files.trees.root import open_file

SNIFFED = 8 << 10  # A file is text if this much of it has no NUL, as for git.


async def send(allocation: OpenAllocation, task: int) -> str:
    """Return the node's reply, once the gateway has the files."""
    position = allocation.reader.running
    attempt = None if position is None else record.read(allocation.folder, position)
    if not (allocation.staging and attempt and attempt.task == task and attempt.given):
        raise Refused("conflict", f"the command of task {task} is not running yet, or has ended")
    context = allocation.staging.context
    wanted, slot = await context.outputs_of(attempt), context.slot(attempt)
    folder = context.folder / f"outputs.{os.urandom(4).hex()}"

    def collect(halt: Halt) -> tuple[stage_out.Collected, list[bytes]]:
        copier = _Copier(context, attempt.slot, folder, halt)
        return stage_out.collect(slot, wanted, halt, False, copier.copied), copier.still_open

    folder.mkdir(mode=0o700)
    try:
        found, still_open = await in_thread(collect)
        if allocation.reader.running != position:  # Its slot may have been half emptied.
            raise Refused("conflict", f"task {task} has just ended")
        upload = partial(stage_out.upload, sources=found.sources)
        await context.stores.gateway.use(upload, context.grant.identity.user, give_up=lambda: True)
    except GaveUp as error:
        raise Refused("unavailable", f"its node could not send the files: {error}") from None
    finally:
        await in_thread(lambda _: slots.remove(str(folder)))
    named = [display_path(path) for path in still_open[:STILL_OPEN_NAMED]]
    return json.dumps({"manifest": found.manifest, "still_open": named, "problem": found.problem})


class _Copier:
    """Copies are hashed and sent, so that the task may go on writing."""

    def __init__(self, context: Context, slot: str, folder: Path, halt: Halt) -> None:
        self._disk, self._halt = context.stores.disk, halt
        self._slot, self._folder, self._numbers = os.path.realpath(slot), folder, itertools.count()
        processes = process_tree.descendants(context.reader.runner)
        self._appended_to = process_tree.open_to_write(processes, self._slot)
        self.still_open: list[bytes] = []

    def copied(self, found: Found) -> Found:
        """The start of a log is of use. Part of another file is not, and gets another name."""
        if found.open is None:
            return found
        entry, path = found.entry, self._folder / str(next(self._numbers))
        if not self._disk.has(str(self._folder), on_disk(entry.size)):
            raise Refused("conflict", f"its node has no room to copy {display_path(entry.path)}")
        is_appended = self._appended_to.get(os.path.join(self._slot, os.fsdecode(entry.path)))
        with found.open() as file:
            before = stamp(os.fstat(file.fileno()))
            is_open = is_appended is not None or has_writer(file, os.path.dirname(self._slot))
            copy(file, path, self._halt)
            if is_open or stamp(os.fstat(file.fileno())) != before:
                if not is_appended and b"\0" in os.pread(file.fileno(), SNIFFED, 0):
                    entry = entry._replace(path=entry.path + PARTIAL)
                self.still_open.append(entry.path)
        return Found(entry, partial(open_file, os.fsencode(path)))
