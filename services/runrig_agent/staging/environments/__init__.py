"""Building a shipped project's environment. Only `builds` runs in the agent: the other files are
copied into the environment's folder, and run under the task's account."""
