"""A scheduler replica, as the runtime runs it."""

from runrig_scheduler.core import SchedulerCore
from runrig_shared.engine import Service


def service(suffix: str) -> Service:
    """`suffix` tells this replica from the others, and from its own earlier lives."""
    name = f"scheduler-{suffix}"
    return Service(
        name="scheduler",
        sender=name,
        build=lambda now: SchedulerCore(name),
        follows=("feeder", "census", "orchestrator"),
    )
