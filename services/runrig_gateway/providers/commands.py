"""The commands that start, list and stop a provider's nodes. An invitation is never an argument."""

import math
import shlex
import sys
from typing import NamedTuple

from runrig_gateway.providers.provisioner import ProvidedNode
from runrig_shared.config.providers import Provider

_NOT_YET_RUNNING = ("PENDING", "CONFIGURING", "REQUEUED", "SUSPENDED")
_SCRIPT = """#!/bin/bash -l
{setup}
export RUNRIG_JOIN={token}{no_gpus}
work=$(mktemp -d "${{TMPDIR:-/tmp}}/runrig-{name}.XXXXXXXX") && chmod 711 "$work" || exit 1
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
trap : TERM
{program} agent --work-dir "$work"
"""


class Command(NamedTuple):
    argv: list[str]
    stdin: str = ""


def to_start(node: ProvidedNode, cluster: str, token: str) -> Command:
    provider = node.provider
    if provider.kind == "command":
        return Command([word.replace("{name}", node.name) for word in provider.start])
    options = {
        "job-name": _job_name(cluster, node.name),
        "output": f"runrig-{node.name}.log",
        "nodes": 1,
        "ntasks": 1,
        "cpus-per-task": provider.cpus,
        "mem": provider.memory and f"{math.ceil(provider.memory / (1 << 20))}M",
        "gres": provider.gpus and f"gpu:{provider.gpus}",
        "time": math.ceil((provider.time or 0) / 60),
        "partition": provider.partition,
        "account": provider.account,
    }
    flags = [f"--{name}={value}" for name, value in options.items() if value]
    own = ("runrig",) if provider.ssh else (sys.executable, "-m", "runrig")
    program = shlex.join(provider.program or own)
    # A site may not hide the GPUs that a job was not given.
    no_gpus = "" if provider.gpus else " CUDA_VISIBLE_DEVICES="
    script = _SCRIPT.format(
        setup=provider.setup, no_gpus=no_gpus, token=token, name=node.name, program=program
    )
    argv = ["sbatch", "--parsable", "--no-requeue", *flags, *provider.options]
    return Command(_at_its_site(provider, argv), script)


def to_stop(node: ProvidedNode, cluster: str) -> Command | None:
    """A job goes by its name, which is known even if its start was cut off."""
    provider = node.provider
    if provider.kind == "slurm":
        argv = ["scancel", "--me", f"--name={_job_name(cluster, node.name)}"]
        return Command(_at_its_site(provider, argv))
    words = provider.stop
    if not any("{name}" in word or "{handle}" in word for word in words):
        words = (*words, "{handle}") if words else ()
    handle = node.handle or ""  # A start that failed and printed nothing has left none.
    if not words or (not handle and any("{handle}" in word for word in words)):
        return None
    return Command(
        [word.replace("{name}", node.name).replace("{handle}", handle) for word in words]
    )


def to_list(provider: Provider) -> Command:
    return Command(_at_its_site(provider, ["squeue", "--me", "--noheader", "--format=%T %j"]))


def read_list(text: str, cluster: str) -> dict[str, bool]:
    """Give the nodes that have a job, and whether each job is running."""
    jobs, prefix = (line.partition(" ") for line in text.splitlines()), _job_name(cluster, "")
    own = ((name.removeprefix(prefix), state) for state, _, name in jobs if name.startswith(prefix))
    return {name: state not in _NOT_YET_RUNNING for name, state in own}


def _job_name(cluster: str, node: str) -> str:
    return f"runrig-{cluster}-{node}"


def _at_its_site(provider: Provider, argv: list[str]) -> list[str]:
    """A login shell has the site's commands on its PATH."""
    if not provider.ssh:
        return argv
    remote = shlex.join(["bash", "-lc", shlex.join(argv)])
    return ["ssh", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30", *provider.ssh, remote]
