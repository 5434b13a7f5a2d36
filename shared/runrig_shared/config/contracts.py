"""The settings for migrating a job that has broken its contract."""

from dataclasses import dataclass

from runrig_shared.config import table as values
from runrig_shared.config.table import Table

DEFAULTS = {"grace": "5m", "migration_cost": "30s", "max_migrations": 3}


@dataclass(frozen=True)
class Contracts:
    grace: float  # from the warning signal to the kill
    migration_cost: float  # of stopping and starting again, until a job's own has been seen
    max_migrations: int  # of one task


def read_contracts(table: Table) -> Contracts:
    table.only(DEFAULTS)
    return Contracts(
        grace=table.get("grace", values.time_from("0s"), 0.0),
        migration_cost=table.get("migration_cost", values.time_from("0s"), 0.0),
        max_migrations=table.get("max_migrations", values.whole, 0),
    )
