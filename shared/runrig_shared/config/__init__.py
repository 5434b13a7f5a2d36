"""The configuration file. It is read into dataclasses, since the client loads no pydantic."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from runrig_shared import limits
from runrig_shared.config import allotments, drivers, notify, shares, untrusted
from runrig_shared.config.allotments import Allotment
from runrig_shared.config.classes import Classes
from runrig_shared.config.drivers import Drivers
from runrig_shared.config.plan_classes import PlanClasses
from runrig_shared.config.pools import Pools
from runrig_shared.config.providers import Provider, read_providers
from runrig_shared.config.shares import Queue, Shares
from runrig_shared.config.table import (
    Table,
    by_name,
    defaults,
    setting,
    size,
    suggest,
    time_from,
    whole,
)
from runrig_shared.config.untrusted import AppRules, Untrusted
from runrig_shared.errors import BadInput
from runrig_shared.units import format_size


@dataclass(frozen=True)
class Contracts:
    """The settings for migrating a job that has broken its contract."""

    grace: float = setting(time_from("0s"), "5m")  # from the warning signal to the kill
    migration_cost: float = setting(time_from("0s"), "30s")  # until a job's own has been seen
    max_migrations: int = setting(whole, 3)  # of one task


@dataclass(frozen=True)
class Storage:
    per_user: int | None = setting(size)  # of logs and files together


_DEFAULTS: dict[str, dict[str, Any]] = {
    "cluster": {"node_timeout": "60s", "reserved_memory": "1G", "keep_finished": "30d"},
    "pools": {},
    "classes": {},
    "allotments": {},
    "drivers": drivers.DEFAULTS,
    "shares": shares.SHARES_DEFAULTS,
    "queue": defaults(Queue),
    "plan_classes": {},
    "min_gpu_memory": {},
    "untrusted": defaults(Untrusted),
    "apps": {},
    "contracts": defaults(Contracts),
    "resources": {},
    "notify": {},
    "providers": {},
    "storage": {},
}


@dataclass(frozen=True)
class Config:
    node_timeout: float
    reserved_memory: int
    keep_finished: float
    pools: Pools
    classes: Classes
    allotments: dict[str, Allotment]  # over all fixed-share and reserve classes; or `default`
    drivers: Drivers
    shares: Shares
    queue: Queue
    plan_classes: PlanClasses
    untrusted: Untrusted
    apps: dict[str, AppRules]
    contracts: Contracts
    resources: dict[str, int]  # how many there are of each, in the whole cluster
    notify: dict[str, str]
    providers: dict[str, Provider]
    storage: Storage
    written: dict[str, dict[str, Any]]  # as the file spells it, with the defaults

    def as_toml(self) -> str:
        import tomli_w

        return tomli_w.dumps(self.written)


def parse_config(text: str, source: str = "configuration", besides: Collection[str] = ()) -> Config:
    """`besides` names tables that the caller reads for itself."""
    if len(text) > limits.MAX_CONFIG_BYTES:
        raise BadInput(f"{source} is past the limit of {format_size(limits.MAX_CONFIG_BYTES)}")
    document = Table.load(text, source)
    for name in document.values:
        if home := next((table for table, keys in _DEFAULTS.items() if name in keys), None):
            raise document.refuse(name, f"{name} belongs under [{home}]")
        if name not in _DEFAULTS and name not in besides:
            known = [*_DEFAULTS, *besides]
            raise document.refuse(name, f"unknown table [{name}]{suggest(name, known)}")
    tables = {name: document.table(name) for name in _DEFAULTS}
    for name, table in tables.items():
        table.values = _DEFAULTS[name] | table.values

    cluster, pools = tables["cluster"].only(_DEFAULTS["cluster"]), Pools(tables["pools"])
    slices = drivers.read_drivers(tables["drivers"], pools)
    classes = Classes(tables["classes"], pools, slices.job_class)
    return Config(
        node_timeout=cluster.get("node_timeout", time_from("1s"), 0.0),
        reserved_memory=cluster.get("reserved_memory", size, 0),
        keep_finished=cluster.get("keep_finished", time_from("1s"), 0.0),
        pools=pools,
        classes=classes,
        allotments=allotments.read_each(tables["allotments"]),
        drivers=slices,
        shares=shares.read_shares(tables["shares"]),
        queue=shares.read_queue(tables["queue"]),
        plan_classes=PlanClasses(tables["plan_classes"], tables["min_gpu_memory"]),
        untrusted=untrusted.read_untrusted(tables["untrusted"], pools, classes),
        apps=untrusted.read_apps(tables["apps"]),
        contracts=tables["contracts"].read(Contracts),
        resources=by_name(tables["resources"], whole),
        notify=notify.read_destinations(tables["notify"]),
        providers=read_providers(tables["providers"]),
        storage=tables["storage"].read(Storage),
        written={name: table.values for name, table in tables.items() if table.values},
    )
