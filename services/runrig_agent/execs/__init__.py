"""Commands that run in a task's room: those that come to this node, and those that ranks send."""
