"""Counts requests and the tables that they read, and logs those that change something."""

import logging
from collections import defaultdict

from starlette.types import Scope

from runrig_shared.service.metrics import Samples

# These are too frequent to log, and the orchestrator logs the jobs anyway.
_UNLOGGED = ("/v1/files", "/v1/checkpoints", "/v1/uploads", "/v1/pause")
_UNLOGGED_ROUTES = ("submit", "submit_batch", "add_items", "withdraw")

log = logging.getLogger("runrig.gateway")


class RequestMetrics:
    def __init__(self) -> None:
        self.samples: Samples = defaultdict(float)
        self.count_tables(0, readable=0, unreadable=0)  # A rate needs the zero before the first.

    def count_tables(self, tables: int, *, readable: int, unreadable: int) -> None:
        self.samples["result_tables"] += tables
        self.samples["results_read:ok"] += readable
        self.samples["results_read:unreadable"] += unreadable

    def count(self, scope: Scope, status: int, seconds: float) -> None:
        if scope["type"] != "http":
            return
        name = getattr(scope.get("endpoint"), "__name__", "none")  # A path could be anything.
        self.samples[f"http_requests:{name}:{status}"] += 1
        self.samples[f"http_seconds:{name}"] += seconds
        user, path = scope.get("runrig.user"), scope["path"]
        is_work = name in _UNLOGGED_ROUTES or path.startswith(_UNLOGGED)
        if user and scope["method"] != "GET" and 0 < status < 400 and not is_work:
            fields = {"user": user.name, "method": scope["method"], "path": path[:200]}
            log.info("change made", extra={"fields": fields})
