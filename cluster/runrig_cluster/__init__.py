"""Puts the services together: in one process, or in many under a supervisor. Internal."""
