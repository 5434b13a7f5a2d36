"""Takes secrets out of requests, and into the gateway's store."""

import asyncio
from collections.abc import Mapping

from runrig_gateway.context import Call
from runrig_gateway.http.errors import disk_errors
from runrig_shared.errors import BadInput, Refused
from runrig_shared.events.gateway import ShowJob
from runrig_shared.events.views import JobShown


async def store(call: Call, secrets: Mapping[str, str]) -> str:
    """Return their id. The jobs of one request share it, if they have the same secrets."""
    if (key := frozenset(secrets.items())) not in call.secrets_ids:
        call.gateway.low_disk.check()
        with disk_errors():
            call.secrets_ids[key] = await asyncio.to_thread(call.gateway.secrets.add, secrets)
    return call.secrets_ids[key]


async def renew(call: Call, job: int, given: Mapping[str, str]) -> None:
    """Before a retry, store the values that it gives, and check that none is missing."""
    shown = await call.gateway.runtime.ask(ShowJob(caller=call.user.caller, job=job), JobShown)
    if not call.user.admin and shown.job.user != call.user.name:
        return  # The orchestrator refuses the retry.
    execution, kept = shown.spec.execution, call.gateway.secrets
    if unknown := sorted(given.keys() - set(execution.secret_names)):
        raise BadInput(f"job {job} has no secret {unknown[0]}, and a retry cannot add one")
    if not execution.secret_names or not shown.job.ended:
        return
    with disk_errors():
        have = given.keys() | await asyncio.to_thread(kept.get, execution.secrets_id)
        missing = [name for name in execution.secret_names if name not in have]
        if missing and shown.job.state != "succeeded":
            flags = " ".join(f"--secret {name}" for name in missing)
            cause = f"the cluster no longer has the secret {missing[0]} of job {job}"
            raise Refused("conflict", f"{cause}: give it again with `runrig retry {job} {flags}`")
        if given:
            await asyncio.to_thread(kept.update, execution.secrets_id, given)
