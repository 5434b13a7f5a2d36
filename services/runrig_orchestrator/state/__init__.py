"""What the orchestrator holds in memory. Its methods record what must be stored and published."""

from runrig_orchestrator.state.allocation import Allocation
from runrig_orchestrator.state.cluster import ClusterState
from runrig_orchestrator.state.job import Job
from runrig_orchestrator.state.nodes import Node
from runrig_orchestrator.state.notes import Wording
from runrig_orchestrator.state.progress import Definition, Progress
from runrig_orchestrator.state.tasks.attempts import FIRST, Attempt, EndedAttempt, Tries
from runrig_orchestrator.state.tasks.result import Result

__all__ = [
    "FIRST",
    "Allocation",
    "Attempt",
    "ClusterState",
    "Definition",
    "EndedAttempt",
    "Job",
    "Node",
    "Progress",
    "Result",
    "Tries",
    "Wording",
]
