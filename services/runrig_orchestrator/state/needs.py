"""Works out what a job needs of a node, from its spec and the configuration."""

from functools import lru_cache

from runrig_shared.config import Config
from runrig_shared.config.classes import JobClass
from runrig_shared.config.pools import reserved_pool
from runrig_shared.events.values import Needs
from runrig_shared.job.spec import JobSpec
from runrig_shared.limits import MAX_MEMORY
from runrig_shared.units import GIGABYTE

_shared = lru_cache(256)(Needs)  # Like jobs then have one object.


def needs_of(
    user: str, spec: JobSpec, memory: int | None, job_class: JobClass, config: Config
) -> Needs:
    resources, policy, pool = spec.resources, spec.policy, config.pools[job_class.pool]
    usable = pool.subtree if job_class.policy == "fair-share" else (pool.name,)
    quantum = pool.quantum if pool.quantum > 1 else GIGABYTE
    return _shared(
        user=user,
        millicpus=resources.millicpus,
        memory=memory and min(MAX_MEMORY, -(-memory // pool.quantum) * pool.quantum),
        folder=spec.execution.folder,
        origin=spec.execution.origin,
        pools=(reserved_pool(user),) if policy.only_reserved else usable,
        whole=quantum if job_class.policy == "reserve" else None,
        exclusive=resources.exclusive,
        on=(spec.role.node,) if spec.role.node else resources.on,
        not_on=resources.not_on,
        uses=tuple(each for each in resources.uses if each[0] not in config.resources),
        gpus=resources.gpus,
        gpu_memory=resources.gpu_memory,
        require=resources.require,
        app=resources.app,
        assign=policy.assign,
        non_cpu_intensive=resources.non_cpu_intensive,
        nodes=spec.ranks.nodes,
        container=spec.execution.image is not None,
    )
