"""What passes from job to job: each task's turn, its outputs, and results that are cached."""
