"""The metrics of the gateway's providers, and of its object store."""

from collections import Counter
from typing import get_args

from runrig_gateway.files.store import FileStore
from runrig_gateway.providers.keeper import Keeper
from runrig_gateway.providers.provisioner import Phase
from runrig_shared.service.metrics import Samples


def of_providers(keeper: Keeper) -> Samples:
    """One that has left the configuration is reported for as long as it has nodes."""
    found: Samples = {}
    provisioner, configured = keeper.provisioner, keeper.config.providers
    for name in {*configured, *(node.provider.name for node in provisioner.state.nodes.values())}:
        nodes, standing = provisioner.of(name), provisioner.standing(name)
        phases = Counter(node.phase for node in nodes)
        found |= {f"provider_nodes:{name}:{phase}": phases[phase] for phase in get_args(Phase)}
        found[f"provider_max_nodes:{name}"] = (
            configured[name].max_nodes if name in configured else 0
        )
        problems = (keeper.problem, standing.problem, *(node.problem for node in nodes))
        found[f"provider_healthy:{name}"] = float(not any(problems))
    return found


def of_object_store(files: FileStore) -> Samples:
    if files.bucket is None:
        return {}
    healthy = float(not files.bucket.problem)
    return {"object_store_healthy": healthy, "object_store_unmoved": len(files.unmoved)}
