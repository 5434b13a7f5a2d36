"""What a task's process is given: its variables, limits, streams, signals and image."""
