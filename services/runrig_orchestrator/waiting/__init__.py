"""What may keep a job from starting, besides room: the time, other jobs, and counted resources."""
