"""Probes a machine, and starts, limits and watches the processes on it."""
