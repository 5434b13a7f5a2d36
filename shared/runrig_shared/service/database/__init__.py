"""A service's own SQL database: SQLite or PostgreSQL, its lock, and its format's version."""

from runrig_shared.service.database.backends import Backend, Location
from runrig_shared.service.database.sql_store import SqlStore, define_schema, select

__all__ = ["Backend", "Location", "SqlStore", "define_schema", "select"]
