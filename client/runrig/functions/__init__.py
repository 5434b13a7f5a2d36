"""Python functions on the cluster. Only `Executor` is public."""

from runrig.functions.executor import Executor

__all__ = ["Executor"]
