"""Works out how many of a provider's nodes the waiting work would fill."""

from functools import lru_cache

from runrig_shared.config import Config
from runrig_shared.config.providers import Provider
from runrig_shared.events.hardware import Gpu
from runrig_shared.events.values import NodeInfo
from runrig_shared.events.views import Unmet
from runrig_shared.limits import MAX_MEMORY
from runrig_shared.scheduling import device_choices, eligibility, lifetimes, requirements
from runrig_shared.units import MILLI

TO_JOIN = 0.1  # This part of a node's working life, up to a minute, passes before it gets work.


def tasks_per_node(provider: Provider, config: Config, owner: str, name: str, work: Unmet) -> int:
    """Count the tasks or ranks that a node of this name would hold.

    What the configuration does not say of its nodes is taken to suit. If it does not, the node is
    left idle, and that counts as a failure.
    """
    needs, info = work.needs, _stand_in(provider).model_copy(update={"name": name, "owner": owner})
    runs_all_users = provider.shared_account or provider.kind != "slurm"
    if config.pools.of_node(name) not in needs.pools or not (runs_all_users or needs.user == owner):
        return 0
    if provider.time:
        working = provider.time - lifetimes.notice(provider.time)
        if work.limit > working - min(60, TO_JOIN * working):
            return 0
    known = ("model",) if provider.gpu_model else ()
    require = tuple(e for e in needs.require if e[0] in known or e[0] not in requirements.OF_GPUS)
    needs = needs.model_copy(update={"require": require, "app": None, "reach": None})
    if needs.owed_by is not None or needs.non_cpu_intensive or needs.nodes > provider.max_nodes:
        return 0
    if eligibility.refusal(info, needs) or device_choices.refusal(info, needs):
        return 0
    if needs.whole and not eligibility.is_the_size_to_reserve(info, needs):
        return 0
    return device_choices.count_fitting(device_choices.for_command(info, needs), info.capacity)[0]


def nodes_for(work: Unmet, tasks: float, per_node: int) -> float:
    """A task's ranks are each on a node of their own."""
    return (work.needs.nodes or 1) * max(tasks / per_node, 1 if work.needs.nodes > 1 else 0)


@lru_cache(100)
def _stand_in(provider: Provider) -> NodeInfo:
    model = provider.gpu_model or "GPU"
    gpus = tuple(
        Gpu(uuid=f"GPU-{n}", vendor="nvidia", name=model, memory=80 << 30)
        for n in range(provider.gpus)
    )
    room = device_choices.capacity(provider.cpus * MILLI, provider.memory or MAX_MEMORY, gpus)
    return NodeInfo(
        id="new",
        name="",
        capacity=room.with_counted(provider.resources),
        labels=dict(provider.labels),
        gpus=gpus,
        container_runtime="any",
    )
