"""The file in an allocation's folder from which a later agent, of any release, adopts it."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from runrig_agent.runner.messages import RankRelay
from runrig_shared.events.jobs import EncodedGrant
from runrig_shared.job.grant import Grant
from runrig_shared.messaging.codec import pack, unpack

FORMAT = 2  # Of an allocation's folder.

_GRANT: TypeAdapter[Grant] = TypeAdapter(EncodedGrant)


class GrantFile(NamedTuple):
    grant: Grant
    runner: str
    devices: dict[str, str]  # The variables that select its GPUs.
    staged: bool  # The agent fills its slots.
    relay: RankRelay | None
    keeps_gpu_limit: bool = True  # The runners of earlier releases know no such message.

    def write(self, folder: Path) -> None:
        record = self._asdict() | {"format": FORMAT, "grant": self.grant.to_plain()}
        (folder / "grant").write_bytes(pack(record))

    @staticmethod
    def read(folder: Path) -> "GrantFile":
        record = unpack((folder / "grant").read_bytes())
        plain, relay = record["grant"], record.get("relay")
        if record["format"] == 1:
            old = record.get("launching")
            plain, relay = _from_format_1(plain), old and (old["socket"], old["key"])
        grant, relay = _GRANT.validate_python(plain), relay and RankRelay(*relay)
        devices, is_kept = record["devices"], record.get("keeps_gpu_limit", False)
        return GrantFile(grant, record["runner"], devices, record["staged"], relay, is_kept)


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had the job's options among the grant's own fields, some under other names."""
    spec = dict(old)
    own = ("job", "identity", "room", "memory_limit", "gpus", "gpu_memory", "app_files")
    grant = {name: spec.pop(name) for name in (*own, "max_output", "earlier", "rank")}
    spec |= spec.pop("redirection") or {}
    warn = spec["warn"]
    renamed = {
        "time": spec.pop("time_limit"),
        "requeue": not spec.pop("at_most_once"),
        "nodes": spec.pop("ranks"),
        "first_rank_only": spec.pop("idle"),
        "warn": warn and (warn["signal"], warn["before"], warn["to"]),
        # A node asks only whether a job has these two, and format 1 kept no more than that.
        "contract": "learned" if spec.pop("reports") else None,
        "validates": 0 if spec.pop("item_inputs") else None,
    }
    return grant | {"spec": {k: v for k, v in (spec | renamed).items() if v is not None}}
