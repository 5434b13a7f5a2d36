"""Models of how long each iteration of a job should take."""
