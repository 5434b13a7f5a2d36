"""The feeder, as the runtime runs it, and its store."""

from collections.abc import Sequence

from runrig_feeder.core import ConfigSaved, FeederCore
from runrig_shared.core import Change
from runrig_shared.database import Location, SqlStore, define_schema
from runrig_shared.engine import Service


class FeederStore(SqlStore):
    SERVICE = "feeder"
    SCHEMA = define_schema()
    FORMAT = "0001"

    def load(self, given: str | None, given_id: str) -> str:
        with self.guarded():
            if given is not None and self.fact("given_id") != given_id:
                self.set_fact("given_id", given_id)
                self.set_fact("config", given)
            return str(self.fact("config", ""))

    def apply(self, changes: Sequence[Change]) -> None:
        for change in changes:
            if isinstance(change, ConfigSaved):
                self.set_fact("config", change.text)


def service(database: Location, config: str | None = None, config_id: str = "") -> Service:
    """A `config` is applied once for each `config_id`, so a restart undoes no later change."""
    store = FeederStore(database)
    return Service(
        name="feeder",
        sender="feeder",
        build=lambda now: FeederCore(store.load(config, config_id), now),
        store=store,
        follows=("orchestrator", "scheduler"),
    )
