"""Sets up each new connection to PostgreSQL, in statements, since a pooler passes on no options."""

from contextlib import closing
from typing import Any

SETTINGS = {
    "synchronous_commit": "on",
    # A plan is kept, though a queue's table may go from one row to 100,000 in a second.
    "enable_seqscan": "off",
    "jit": "off",  # A scan that cannot be avoided now looks costly enough to compile.
    "tcp_keepalives_idle": "5",  # These free the lock of a machine that has vanished.
    "tcp_keepalives_interval": "2",
    "tcp_keepalives_count": "3",
}

# What a URL's own options set is left alone, except for the two on which the state depends.
_SET = """
SELECT set_config(name, value, false)
FROM unnest(%s::text[], %s::text[]) AS wanted (name, value) JOIN pg_settings USING (name)
WHERE source <> 'client' OR name IN ('search_path', 'synchronous_commit')
"""


def prepare(connection: Any, schema: str) -> None:
    settings = SETTINGS | {"search_path": schema}
    connection.execute(_SET, (list(settings), list(settings.values())))
    connection.commit()


def is_shared(connection: Any, connect: Any) -> bool:
    """Whether a pooler lends this connection's session to others between its transactions."""
    first = _session(connection)
    connection.commit()
    if first == connection.info.backend_pid:  # A pooler makes up the number that it announces.
        return False
    with closing(connect()) as other:
        is_lent = _session(other) == first or _session(connection) != first
        other.rollback()
    connection.commit()
    return is_lent


def _session(connection: Any) -> int:
    pid: int = connection.execute("SELECT pg_backend_pid()").fetchone()[0]
    return pid
