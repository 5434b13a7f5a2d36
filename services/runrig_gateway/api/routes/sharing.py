"""Routes that show the share tree and report usage."""

from datetime import date, timedelta
from typing import Annotated, Literal

from fastapi import Query

from runrig_gateway.api.routing import new_router
from runrig_gateway.api.schemas.parameters import Authenticated
from runrig_gateway.context import Call
from runrig_shared.answers.cluster import Shares, Usage, UsageReport
from runrig_shared.errors import BadInput
from runrig_shared.events.feeder import SharesShown, UsageShown
from runrig_shared.events.gateway import ShowShares, ShowUsage

HOUR = 3600

EPOCH = date(1970, 1, 1)
_FORMATS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}

router = new_router()


@router.get("/shares")
async def shares(call: Authenticated) -> Shares:
    """Show the share tree."""
    shown = await call.gateway.runtime.ask(ShowShares(), SharesShown)
    return Shares(shown.version, shown.half_life, list(shown.branches))


@router.get("/usage")
async def usage(
    call: Authenticated,
    since: date = EPOCH,
    until: date = date.max,
    period: Literal["day", "week", "month", "all"] = "all",
    by: Annotated[list[Literal["user", "project"]] | None, Query()] = None,
    user: str | None = None,
    project: Annotated[str | None, Query(pattern=r"^[^\x00]*$")] = None,
) -> UsageReport:
    """Report what was used."""
    check_report(call, since, until, user)
    request = ShowUsage(
        since=(since - EPOCH).days,
        until=(until - EPOCH).days,
        period=period,
        by=tuple(by or ("user", "project")),
        user=user,
        project=project,
    )
    shown = await call.gateway.runtime.ask(request, UsageShown)
    rows = [
        Usage(
            period=None if day is None else (EPOCH + timedelta(day)).strftime(_FORMATS[period]),
            user=row_user,
            project=row_project or None,
            cpu_hours=used.cpu / HOUR,
            memory_gb_hours=used.memory / HOUR,
            gpu_hours=used.gpu / HOUR,
            io_gb=used.io,
        )
        for day, row_user, row_project, used in shown.rows
    ]
    return UsageReport(rows)


def check_report(call: Call, since: date, until: date, user: str | None) -> None:
    if since > until:
        raise BadInput(f"the period starts on {since}, which is after its end, {until}")
    if user is not None:
        call.gateway.accounts.user(user)  # a misspelt name must not pass for one with no usage
