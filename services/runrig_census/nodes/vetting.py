"""Decides what is believed of an untrusted node's description of itself."""

from runrig_census.speeds.fleet import Caps
from runrig_shared.config.untrusted import Untrusted
from runrig_shared.events.agent import Machine
from runrig_shared.units import MILLI, printable

ABSURD = 10  # times the cap
# How often a node may change its description: a rate a second, and a burst. Each change costs a
# commit, and work for every scheduler.
CHANGES = (0.2, 20)


def printable_copy(machine: Machine) -> Machine:
    """Remove control characters, since a node's texts reach terminals and logs."""
    host = machine.host
    cleaned = {name: printable(getattr(host, name)) for name in ("os", "cpu", "cpu_flags")}
    host = host.model_copy(update={"platforms": tuple(map(printable, host.platforms)), **cleaned})
    texts = ("uuid", "vendor", "name", "driver", "opencl_platform")
    gpus = (g.model_copy(update={n: printable(getattr(g, n)) for n in texts}) for g in machine.gpus)
    return machine.model_copy(
        update={
            "host": host,
            "gpus": tuple({gpu.uuid: gpu for gpu in gpus}.values()),
            "labels": {printable(key): printable(text) for key, text in machine.labels.items()},
            "disk_full": tuple((job, printable(text)) for job, text in machine.disk_full),
            "enforcement": printable(machine.enforcement),
            "trouble": printable(machine.trouble),
        }
    )


def capped(machine: Machine, rules: Untrusted, caps: Caps) -> Machine:
    gpus = machine.gpus[: rules.max_gpus]
    return machine.model_copy(
        update={
            "millicpus": min(machine.millicpus, rules.max_cpus * MILLI),
            "takes_all_users": True,
            "host": machine.host.model_copy(update={"flops": caps.of_cpu(machine.host.flops)}),
            "gpus": tuple(g.model_copy(update={"flops": min(g.flops, caps.gpu)}) for g in gpus),
        }
    )


def is_absurd(machine: Machine, caps: Caps) -> bool:
    return machine.host.flops > ABSURD * caps.cpu or any(
        gpu.flops > ABSURD * max(caps.gpu, Caps().gpu) for gpu in machine.gpus
    )
