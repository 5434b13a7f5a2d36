"""Takes secrets out of requests, and into the gateway's store."""

import asyncio
from collections.abc import Mapping, Sequence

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


async def renew(call: Call, word: str, jobs: Sequence[int], given: Mapping[str, str]) -> None:
    """Before a retry, store the values that it gives, and check that none is missing.

    `word` names what is retried: a job, or the pipeline that these are the stages of.
    """
    ask, kept = call.gateway.runtime.ask, call.gateway.secrets
    found = [await ask(ShowJob(caller=call.user.caller, job=job), JobShown) for job in jobs]
    if not call.user.admin and any(each.job.user != call.user.name for each in found):
        return  # The orchestrator refuses the retry.
    what = f"job {word}" if word.isdigit() else f"pipeline {word}"
    names = {name for each in found for name in each.spec.execution.secret_names}
    if unknown := sorted(given.keys() - names):
        raise BadInput(f"{what} has no secret {unknown[0]}, and a retry cannot add one")
    if not names or not all(each.job.ended for each in found):
        return
    missing, updates = set[str](), {}
    with disk_errors():
        for each in found:
            ident, own = each.spec.execution.secrets_id, set(each.spec.execution.secret_names)
            if own and each.job.state != "succeeded":
                missing |= own.difference(given, await asyncio.to_thread(kept.get, ident))
            if values := {name: given[name] for name in own & given.keys()}:
                updates[ident] = values
        if missing:
            flags = " ".join(f"--secret {name}" for name in sorted(missing))
            cause = f"the cluster no longer has the secret {min(missing)} of {what}"
            raise Refused("conflict", f"{cause}: give it again with `runrig retry {word} {flags}`")
        for ident, values in updates.items():
            await asyncio.to_thread(kept.update, ident, values)
