"""The census, as the runtime runs it, and its store."""

from collections.abc import Sequence

import sqlalchemy as sa

from runrig_census.core import CensusCore, NodeForgotten, NodeSaved, SettingsSaved
from runrig_census.node import NodeRecord
from runrig_shared.codec import pack, unpack
from runrig_shared.core import Change
from runrig_shared.database import Location, SqlStore, define_schema
from runrig_shared.engine import Service

schema = define_schema()
nodes = sa.Table(
    "nodes",
    schema,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("node", sa.LargeBinary, nullable=False),
)


class CensusStore(SqlStore):
    SERVICE = "census"
    SCHEMA = schema
    FORMAT = "0001"

    def load(self) -> tuple[list[NodeRecord], str]:
        with self.guarded():
            found = self.sql.scalars(sa.select(nodes.c.node).order_by(nodes.c.id))
            records = [NodeRecord.model_validate(unpack(node)) for node in found]
            return records, self.fact("config", "")

    def apply(self, changes: Sequence[Change]) -> None:
        for change in changes:
            match change:
                case NodeSaved(node):
                    self.put(nodes, [{"id": node.id, "node": pack(node.model_dump())}])
                case NodeForgotten(ident):
                    self.sql.execute(nodes.delete().where(nodes.c.id == ident))
                case SettingsSaved(text):
                    self.set_fact("config", text)


def service(database: Location) -> Service:
    store = CensusStore(database)
    return Service(
        name="census",
        sender="census",
        build=lambda now: CensusCore(*store.load()),
        store=store,
        follows=("feeder",),
    )
