"""Decides what is true: owns jobs, tasks, attempts, allocations and earmarks."""
