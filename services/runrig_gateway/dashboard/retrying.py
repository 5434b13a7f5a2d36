"""Finds out whether a retry would be accepted, so that a page offers only one that would."""

from collections.abc import Sequence

from runrig_gateway.api import job_secrets
from runrig_gateway.context import Call
from runrig_gateway.dashboard.visit import Unanswered, Visit
from runrig_shared.errors import Refused
from runrig_shared.events.gateway import CheckRetry
from runrig_shared.events.runtime import Done


async def refusal(visit: Visit, ident: int, stages: Sequence[int] = ()) -> str:
    """Say why not, or give nothing. With the jobs of its `stages`, the id is a pipeline's."""
    try:
        await visit.required("orchestrator", _check(visit.call, ident, stages))
    except Unanswered:
        raise
    except Refused as error:
        return str(error)
    return ""


async def _check(call: Call, ident: int, stages: Sequence[int]) -> None:
    request = CheckRetry(caller=call.user.caller, job=ident, is_pipeline=bool(stages))
    await call.gateway.runtime.ask(request, Done)
    await job_secrets.renew(call, f"p{ident}" if stages else str(ident), stages or [ident], {})
