"""A node with `--lifetime` stops taking and running work a little before its end."""

LONGEST_NOTICE = 120.0


def notice(lifetime: float) -> float:
    """How long its tasks have to save their checkpoints."""
    return min(LONGEST_NOTICE, lifetime / 5)
