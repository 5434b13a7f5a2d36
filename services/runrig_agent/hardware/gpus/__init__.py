"""Finds GPUs through NVML, sysfs and OpenCL, and shows a task only those that it was given."""
