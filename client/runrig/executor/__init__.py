"""Runs Python functions on the cluster. Only `Executor` is public."""
