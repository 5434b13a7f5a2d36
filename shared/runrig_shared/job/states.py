"""The states of jobs, tasks and nodes, and the ways in which an attempt can end."""

from typing import Literal

State = Literal["waiting", "held", "running", "succeeded", "failed", "cancelled"]
Outcome = Literal[
    "ok",
    "exit",
    "signal",
    "out-of-memory",
    "timeout",
    "output-lost",
    "start-failed",
    "lost",
    "cancelled",
    "dependency-failed",
    "no-consensus",
]
NodeState = Literal["up", "draining", "unapproved", "quarantined", "lost", "removed"]
Stream = Literal["stdout", "stderr"]

LIVE: tuple[State, ...] = ("waiting", "held", "running")
ENDED: tuple[State, ...] = ("succeeded", "failed", "cancelled")
NODE_STATES: tuple[NodeState, ...] = ("up", "draining", "unapproved", "quarantined", "lost")
STREAMS: tuple[Stream, ...] = ("stdout", "stderr")
