"""The page of what users and their jobs have stored."""

import time

from fastapi import APIRouter, Response

from runrig_gateway.api.routes import storage
from runrig_gateway.api.schemas.parameters import Text
from runrig_gateway.dashboard.visit import Visiting

JOBS = 100
SLOW = 5.0  # A report that takes longer is not made again unasked.

router = APIRouter()


@router.get("/storage")
async def storage_page(visit: Visiting, user: Text = "") -> Response:
    began = time.time()
    # The gateway lists its own files for this, and the time that takes is no service's fault.
    report = storage.storage(visit.call, user or None, JOBS)
    found = await visit.required("orchestrator", report, within=None)
    is_slow = time.time() - began > SLOW
    return visit.page("storage.html", found=found, user=user, made=began, is_slow=is_slow)
