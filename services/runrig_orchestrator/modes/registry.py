"""Chooses each job's mode. To add one, subclass `Mode` and list it here."""

from runrig_orchestrator.modes.base import Mode
from runrig_orchestrator.modes.driver import DriverMode
from runrig_orchestrator.modes.durable import DurableMode
from runrig_orchestrator.modes.gang.mode import GangMode
from runrig_orchestrator.modes.replicated.mode import BroadcastMode, ReplicatedMode
from runrig_orchestrator.modes.replicated.validators import ValidatorMode
from runrig_orchestrator.modes.reservation import MaintenanceMode, ReservationMode
from runrig_orchestrator.modes.worker import FunctionMode, WorkerMode
from runrig_orchestrator.state import ClusterState, Job


def mode_for(state: ClusterState, job: Job) -> Mode:
    """A job gets the first mode that its spec calls for."""
    spec = job.spec
    modes: dict[type[Mode], object] = {
        BroadcastMode: spec.is_broadcast,
        ReplicatedMode: spec.policy.untrusted,
        GangMode: spec.ranks.nodes,
        DurableMode: spec.tasks.executor_key,
        FunctionMode: spec.tasks.function,
        WorkerMode: spec.tasks.worker,
        DriverMode: spec.role.drives,
        ValidatorMode: spec.role.validates,
        MaintenanceMode: spec.role.maintenance,
        ReservationMode: spec.role.reservation,
    }
    return next(filter(modes.get, modes), Mode)(state, job)
