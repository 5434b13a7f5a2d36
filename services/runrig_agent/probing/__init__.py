"""What a machine has to compute with: its GPUs, its platforms and the speed of its CPUs."""

from runrig_agent.probing.finding import Found, find
from runrig_agent.probing.watching import Watcher

__all__ = ["Found", "Watcher", "find"]
