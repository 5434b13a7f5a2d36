"""Where a job's tasks stand, from fresh to their results."""
