"""The command line with which each runtime starts a container.

Any account can read it, and the runtime may be root. So it holds nothing that the job chose but
the image and the folders. The command and the variables are in the container's script.
"""

import os
import resource
import stat
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from runrig_agent.runner.messages import Image
from runrig_agent.runner.process.launch import MARK, Account, StartFailed
from runrig_agent.system import process_tree

CONTROL = "/.runrig"  # The container finds its script here.

_SEPARATORS = frozenset(':,"\n')  # A runtime would split a mount's argument at these.
_ULIMITS = ("core", "cpu", "data", "fsize", "memlock", "nofile", "nproc", "stack")
_GPU_DEVICES = ("/dev/kfd", "/dev/dri")


class Plan(NamedTuple):
    image: Image
    runner: str
    account: Account
    groups: Sequence[int]
    control: str  # The folder on the node that it sees as CONTROL.
    folder: str
    other_folders: Sequence[str]
    gpus: bool
    nvidia: bool


def container_name(runner: str) -> str:
    """A runner has one container at a time."""
    return f"runrig-{runner}"


def to_start(plan: Plan) -> list[str]:
    if _SEPARATORS & set(plan.control):
        raise StartFailed(f"no container can mount {plan.control}: rename the agent's work folder")
    guarded = not plan.image.rootless and plan.account.is_foreign
    mounts = _mounts([plan.folder], guarded)
    # An image's links can lead root to make mount points in whatever is mounted to be written.
    if guarded and not _may_be_writable(plan.folder, plan.account):
        mounts = {target: f"{mount}:ro" for target, mount in mounts.items()}
    mounts |= _mounts(plan.other_folders, guarded) | {CONTROL: f"{plan.control}:{CONTROL}"}
    options = _apptainer if plan.image.runtime == "apptainer" else _podman_or_docker
    return [
        plan.image.program,
        *options(plan, [mounts[key] for key in sorted(mounts)]),
        f"{CONTROL}/script",
    ]


def to_remove(runtime: str, program: str, runner: str) -> list[str] | None:
    """Apptainer keeps no record of a container, so it has nothing to remove."""
    if runtime == "apptainer":
        return None
    at_once = ["--time=0"] if runtime == "podman" else []
    return [program, "rm", "--force", "--volumes", *at_once, container_name(runner)]


def mount_point(folder: str, guarded: bool) -> str:
    """Choose the folder, or one above it, to mount. `folder` has no links in it.

    Root can mount what the account could not reach, and the account could swap a folder of its own
    for a link at any moment. So a `guarded` path goes only through folders that anyone may pass
    and only root may change. Below that, the account's own permissions apply in the container.
    """
    point = "/"
    for name in filter(None, folder.split("/")):
        if _SEPARATORS & set(name) or (guarded and not _is_public_and_fixed(point)):
            break
        point = os.path.join(point, name)
    return point


def _is_public_and_fixed(folder: str) -> bool:
    found = os.lstat(folder)
    others = found.st_mode & (stat.S_IWGRP | stat.S_IWOTH | stat.S_IXOTH)
    return stat.S_ISDIR(found.st_mode) and found.st_uid == 0 and others == stat.S_IXOTH


def _may_be_writable(folder: str, account: Account) -> bool:
    try:
        found = os.stat(folder)
    except PermissionError:  # A file server may show it to the account, and not to root.
        return True
    return found.st_uid == account.uid or bool(found.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _mounts(folders: Iterable[str], guarded: bool) -> dict[str, str]:
    """Key them by their paths in the container."""
    sources = {}
    for folder in folders:
        if (point := mount_point(real := os.path.realpath(folder), guarded)) == "/":
            raise StartFailed(f"the folder {folder} cannot be mounted in a container")
        sources[point] = point
        if point == real and not _SEPARATORS & set(folder):
            sources[os.path.normpath(folder)] = real  # Variables may name it through a link.
    return {target: f"{source}:{target}" for target, source in sources.items()}


def _apptainer(plan: Plan, mounts: list[str]) -> list[str]:
    return [
        *("--silent", "--nocolor", "exec", "--pid", "--no-init", "--no-privs", "--cleanenv"),
        *("--no-home", "--no-mount=cwd", "--pwd=/"),
        *(f"--bind={mount}" for mount in mounts),
        *(["--nv"] if plan.nvidia else []),
        *(plan.image.id, "/bin/sh"),
    ]


def _podman_or_docker(plan: Plan, mounts: list[str]) -> list[str]:
    account, is_podman = plan.account, plan.image.runtime == "podman"
    options = [
        *("run", "--rm", "--interactive", "--pull=never", f"--name={container_name(plan.runner)}"),
        *("--cap-drop=ALL", "--security-opt=no-new-privileges", "--security-opt=label=disable"),
        *("--network=host", "--volume=/dev/shm:/dev/shm", "--no-healthcheck"),
        "--log-driver=none",  # It would keep a copy of the output, with no secret masked.
        f"--env={MARK}={plan.runner}",
        *(f"--ulimit={_ulimit(name)}" for name in _ULIMITS),
        *(f"--volume={mount}" for mount in mounts),
        *_gpus(plan),
        *("--workdir=/", "--entrypoint=/bin/sh"),
    ]
    # Under cgroup v1, rootless Podman has no such limit, and would say so in the task's stderr.
    if not plan.image.rootless or os.path.exists("/sys/fs/cgroup/cgroup.controllers"):
        options.append("--pids-limit=-1")
    if is_podman:
        options += ("--http-proxy=false", "--image-volume=ignore", "--detach-keys=")
    if not plan.image.rootless:
        options += (
            f"--user={account.uid}:{account.gid}",
            *map("--group-add={}".format, plan.groups),
        )
    elif is_podman:
        options += (f"--user={account.uid}:{account.gid}", "--userns=keep-id")
    else:  # Rootless Docker shows the account as root.
        options.append("--user=0:0")
    return [*options, plan.image.id]


def _ulimit(name: str) -> str:
    soft, hard = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))
    if name == "nproc":  # Podman lowers its own limit to this, and may be unable to raise it.
        most = int(process_tree.read("sys", "kernel/pid_max"))
        soft, hard = (most if each < 0 else min(each, most) for each in (soft, hard))
    return f"{name}={soft}:{hard}"


def _gpus(plan: Plan) -> list[str]:
    """As for a plain task, variables say which of the node's devices are the task's."""
    if plan.nvidia:
        return ["--device=nvidia.com/gpu=all" if plan.image.runtime == "podman" else "--gpus=all"]
    devices = filter(os.path.exists, _GPU_DEVICES if plan.gpus else ())
    # An image can ask for NVIDIA's cards by this variable.
    return ["--env=NVIDIA_VISIBLE_DEVICES=void", *map("--device={}".format, devices)]
