"""What users store: the report of it, the cap on it, and freeing it when jobs are deleted."""
