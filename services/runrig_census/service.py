"""The census, as the runtime runs it, and its store."""

from collections.abc import Sequence

import sqlalchemy as sa

from runrig_census.core import CensusCore, NodeForgotten, NodeSaved, SettingsSaved
from runrig_census.node import NodeRecord
from runrig_census.paces import Kept, Key, Paces, PacesSaved
from runrig_shared.codec import pack, unpack
from runrig_shared.core import Change
from runrig_shared.database import Location, SqlStore, define_schema
from runrig_shared.engine import Service
from runrig_shared.events.apps import Pace

schema = define_schema()
nodes = sa.Table(
    "nodes",
    schema,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("node", sa.LargeBinary, nullable=False),
)
paces = sa.Table(
    "paces",
    schema,
    sa.Column("node", sa.Text, primary_key=True),
    sa.Column("version", sa.Text, primary_key=True),
    sa.Column("device", sa.LargeBinary, primary_key=True),  # a driver's text may hold anything
    sa.Column("pace", sa.LargeBinary, nullable=False),
)
figures = sa.Table(
    "figures",
    schema,
    sa.Column("app", sa.Text, primary_key=True),
    sa.Column("flops", sa.LargeBinary, nullable=False),
)


class CensusStore(SqlStore):
    SERVICE = "census"
    SCHEMA = schema
    FORMAT = "0001"

    def load(self) -> tuple[list[NodeRecord], str, Paces]:
        with self.guarded():
            found = self.sql.scalars(sa.select(nodes.c.node).order_by(nodes.c.id))
            records = [NodeRecord.model_validate(unpack(node)) for node in found]
            return records, self.fact("config", ""), self._load_paces()

    def apply(self, changes: Sequence[Change]) -> None:
        for change in changes:
            match change:
                case NodeSaved(node):
                    self.put(nodes, [{"id": node.id, "node": pack(node.model_dump())}])
                case NodeForgotten(ident):
                    self.sql.execute(nodes.delete().where(nodes.c.id == ident))
                case SettingsSaved(text):
                    self.set_fact("config", text)
                case PacesSaved():
                    self._save_paces(change)

    def _load_paces(self) -> Paces:
        kept = {}
        for node, version, device, blob in self.sql.execute(paces.select()):
            app, pace, at = unpack(blob)
            kept[Key(node, version, unpack(device))] = Kept(app, Pace(*pace), at)
        return Paces(kept, {app: unpack(blob) for app, blob in self.sql.execute(figures.select())})

    def _save_paces(self, change: PacesSaved) -> None:
        for key, kept in change.paces.items():
            row = {**key._asdict(), "device": pack(key.device)}
            if kept is None:
                self.sql.execute(paces.delete().filter_by(**row))
            else:
                self.put(paces, [{**row, "pace": pack(kept)}])
        for app, flops in change.figures.items():
            if flops is None:
                self.sql.execute(figures.delete().filter_by(app=app))
            else:
                self.put(figures, [{"app": app, "flops": pack(flops)}])


def service(database: Location) -> Service:
    store = CensusStore(database)
    return Service(
        name="census",
        sender="census",
        build=lambda now: CensusCore(*store.load()),
        store=store,
        follows=("feeder",),
    )
