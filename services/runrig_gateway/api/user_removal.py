"""Removes a user, and leaves nothing under their name that a later user could inherit.

Their jobs and files pass to a name that nobody can log in under. Each step can be repeated, and
the old name comes free only in the last, so a removal that stops part-way is simply run again.
"""

import asyncio
import time

from runrig_gateway.auth.accounts import User, retired_name
from runrig_gateway.context import Call
from runrig_gateway.files import marks
from runrig_gateway.files.space import owned
from runrig_gateway.http.errors import disk_errors
from runrig_shared.errors import Refused
from runrig_shared.events.storage import STILL_STOPPING, RetireUser, UserRetired
from runrig_shared.units import plural

WAIT_FOR_JOBS = 40.0
PAUSE = 0.1


async def remove(call: Call, name: str) -> User:
    gateway = call.gateway
    user = gateway.accounts.current(name)
    await _check(call, user)
    gateway.accounts.set_disabled(name, True)
    gateway.sessions.end_all(name)
    await gateway.disabled_users.tell()
    for invite in gateway.enrolment.open_invites(now := time.time()):
        if invite.owner == name:
            gateway.enrolment.revoke(invite.id, now)
    await _take_jobs(call, user)
    with disk_errors():
        old, new = marks.tag(user), marks.tag_of(retired_name(user))
        await asyncio.to_thread(owned.rename, gateway.files, old, new)
        retired = gateway.accounts.retire(user)
        await gateway.disabled_users.tell()
        await gateway.quota.recount()
    return retired


async def _check(call: Call, user: User) -> None:
    """A later user of the name would own these machines, and their jobs would run there."""
    name = user.name
    if user.owns_cluster or name == call.user.name:
        who = "owns the cluster" if user.owns_cluster else "is you"
        raise Refused("conflict", f"{name} {who}, and cannot be removed")
    if nodes := call.gateway.enrolment.nodes_of(name):
        words = f"{name} owns {plural(len(nodes), 'node')}"
        raise Refused("conflict", f"{words}: first run `runrig node remove {nodes[0]}`")
    for provider, settings in (await call.config()).providers.items():
        if settings.owner == name:
            words = f"{name} owns the nodes of the provider {provider}"
            raise Refused("conflict", f"{words}: first change that in the configuration")


async def _take_jobs(call: Call, user: User) -> None:
    gateway, deadline = call.gateway, time.monotonic() + WAIT_FOR_JOBS
    request = RetireUser(user=user.name, new_name=retired_name(user))
    while True:
        is_busy = gateway.files.holds.is_busy(user.name)
        reply = await gateway.runtime.ask(request, UserRetired)
        if reply.done and not is_busy:
            return
        if time.monotonic() > deadline:
            words = f"{user.name} is disabled, but some of their jobs or uploads have yet to stop"
            raise Refused("conflict", f"{words}: run this again soon", STILL_STOPPING)
        if reply.stopping or is_busy:
            await asyncio.sleep(PAUSE)
