"""Puts a call's value among the stored files, so that nodes fetch and cache it as they do those."""

import asyncio
import functools
import os
import secrets

from runrig_gateway.api.output_reader import lost
from runrig_gateway.auth.accounts import User
from runrig_gateway.context import Gateway
from runrig_gateway.core import Log
from runrig_shared import limits
from runrig_shared.errors import Refused
from runrig_shared.events.gateway import ListTasks
from runrig_shared.events.views import TasksListed
from runrig_shared.files import manifest
from runrig_shared.files.trees.reading import hash_file


async def make(gateway: Gateway, user: User, job: int, task: int) -> tuple[str, int]:
    """Return the file's digest and size. A worker may ask for any task, so rights are checked."""
    request = ListTasks(caller=user.caller, job=job, first=task, limit=1, output=True)
    views = (await gateway.runtime.ask(request, TasksListed)).tasks
    view = next((each for each in views if each.task == task and each.state == "succeeded"), None)
    if view is None or view.node_id is None or (size := view.stdout_size) is None:
        raise Refused("not-found", f"task {task} of job {job} has no value")
    data = view.stdout
    if size > limits.INLINE_OUTPUT:
        log = Log(view.job or job, view.ran_as, view.attempts, view.node_id, "stdout")
        if gateway.logs.size(log) != size:
            raise lost(job, task, "stdout", size)
        if path := gateway.logs.path(log):
            return await asyncio.to_thread(_link, gateway, user, path, view.started), size
        if len(data := gateway.logs.read(log, 0, size)) != size:
            raise lost(job, task, "stdout", size)
    digest = manifest.digest_of(data)
    await asyncio.to_thread(gateway.files.add, [(digest, data)], user)
    return digest, size


def _link(gateway: Gateway, user: User, path: str, started: float | None) -> str:
    """A hard link takes no more disk, and the file goes a day after a node last asked for it."""
    files = gateway.files
    if files.claim(digest := _digest(path, started), user) is None:
        files.make_room(0)
        os.link(path, draft := files.partial / f"{digest}.{secrets.token_hex(8)}")
        try:
            files.adopt({digest: draft}, user)
        finally:
            draft.unlink(missing_ok=True)
    return digest


@functools.lru_cache(maxsize=4096)
def _digest(path: str, started: float | None) -> str:
    """`started` is in the key because a restored cluster gives its jobs' ids out again."""
    with open(path, "rb") as file:
        return hash_file(file)[0]
