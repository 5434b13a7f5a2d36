"""The words for a job that cannot start, which `submit` and `why` both give."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from runrig_shared.events.untrusted import ReplicaConstraint
from runrig_shared.events.values import Needs, NodeInfo, Reason
from runrig_shared.scheduling import requirements
from runrig_shared.scheduling.caps import UNLIMITED, Allowance
from runrig_shared.scheduling.resources import Resources, format_gpus
from runrig_shared.units import format_cpus, format_size, plural

NO_NODES = Reason.public("no-nodes", "No node is up: start one with `runrig agent`.")

# The words for each filter's refusal, in the order in which they are given. Each follows a number
# of nodes. Other users see them too, so they must quote nothing private. Only "folder" does.
REFUSALS = {
    "folder": "without the folder {needs.folder}, or not known to share it with the submitter: "
    "send the files with --input, name a folder that any node may use with --chdir, or start the "
    "agent with --shared-path if it is the same folder",
    "account": "that will run only its owner's tasks, as its agent is not root and has no "
    "--shared-account",
    "no-runtime": "with no Podman, Docker or Apptainer for --image: install one, and restart the "
    "agent",
    "size": "too small for a task of {needs}",
    "exact-size": "not of exactly the size that it would reserve: `runrig nodes` shows their sizes",
    "app": "that can run no current version of the app {needs.app}",
    "failed-there": "avoided for now, as its tasks failed there or its files did not fit",
    "quota": "with no quota left today",
    "deadline": "too slow, or too seldom on, to finish a task within its --deadline",
    "replicas": "unfit for its waiting replicas, each of which needs {constraints}",
    "has-its-task": "with no task of it waiting",
    "draining": "draining: `runrig nodes` says why",
    "unapproved": "waiting for `runrig node approve`",
    "quarantined": "in quarantine",
    "lost": "lost",
    "reserved": "reserved",
    "booked": "with a reservation that begins before a task would end: a shorter --time may fit",
    "lifetime": "whose lifetime ends before a task's --time would",
    "name": "not named {names}",
    "not-on": "ruled out by --not-on",
    "resources": "that declared less than {uses}",
    "pool": "outside {pool}",
    "label": "without the labels {labels}",
    "gpus": "{few}",
    "gpu-kind": "{few} of {kind}",
    "gpu-memory": "whose GPUs have less than {memory} (a card has a little under its nominal size)",
    "gpu-outsiders": "whose GPU memory is held by processes outside Runrig",
    "gpu-mix": "whose GPUs cannot serve one task together, being MIG instances or of two vendors",
    "untrusted": "untrusted, which only jobs with --untrusted reach",
    "apps-only": "whose owner allows only registered apps, with no --setup",
    "not-assigned": "outside --assign {needs.assign}",
    "unclassified": "whose kind of machine cannot be told, as --homogeneous needs",
}

# Any other refusal may hide a node that is big enough, so the task's size is not the whole cause.
_BESIDE_SIZE = {"size", "exact-size", "name", "not-on", "failed-there", "has-its-task"}
_BESIDE_SIZE |= {"busy", "earmark", "draining", "unapproved", "quarantined", "lost"}


def impossible(
    needs: Needs, refusals: Mapping[str, int], nodes: Sequence[tuple[str, Resources]], usable: int
) -> Iterator[Reason]:
    """Why a task would not fit even if all nodes were empty.

    `nodes` has the largest of those that are up, and `usable` counts those that could take a rank.
    """
    fits_none = not any(size.holds(needs.room_on(size)) for _, size in nodes)
    if usable:
        yield too_few(needs.nodes, usable)
        yield from lasting(needs, refusals)
    elif not refusals:
        yield NO_NODES
    elif nodes and (fits_none or ("size" in refusals and refusals.keys() <= _BESIDE_SIZE)):
        yield too_big(needs, nodes)
        yield from lasting(needs, refusals, skip="size")
    else:
        lead = "No node can take it. "
        for each in lasting(needs, refusals):
            yield Reason(code=each.code, text=lead + each.text, public_text=lead + each.public_text)
            lead = ""


def lasting(needs: Needs, refusals: Mapping[str, int], skip: str = "") -> Iterator[Reason]:
    """The refusals that no task's end would lift."""
    for code in REFUSALS:
        if (nodes := refusals.get(code)) and code != skip:
            yield refused(code, nodes, needs)


def refused(code: str, nodes: int, needs: Needs) -> Reason:
    pool, constraints = needs.pools[0], needs.reach.lanes if needs.reach else ()
    words = REFUSALS[code].format(
        needs=needs,
        pool=f"the reservations of {pool[1:]}" if pool.startswith("@") else f"the pool {pool}",
        constraints=" or ".join(dict.fromkeys(map(_describe_constraint, constraints))),
        names=some_of(needs.on[:5], len(needs.on)),
        uses=" and ".join(f"{name}={count}" for name, count in needs.uses),
        labels=requirements.describe(needs.require, of_gpus=False),
        kind=requirements.describe(needs.require, of_gpus=True),
        few="with no GPU" if needs.gpus == 1 else f"with fewer than {needs.gpus} GPUs",
        memory=format_size(needs.gpu_memory or 0),
    )
    there_are = f"There {'is' if nodes == 1 else 'are'} {plural(nodes, 'node')}"
    text = f"{there_are} {words}."
    public = f"{there_are} without the folder." if code == "folder" else text
    return Reason(code=code, text=text, public_text=public)


def _describe_constraint(constraint: ReplicaConstraint) -> str:
    text = f"a {constraint.wants} node" if constraint.wants else "a node"
    text += f" of the kind {constraint.kind}" if constraint.kind else ""
    return f"{text} of another owner" if constraint.owners else text


def some_of(names: Sequence[str], count: int) -> str:
    """A list that shows only some of `count` names."""
    return ", ".join(names) + (f" and {count - len(names):,} more" if count > len(names) else "")


def state_of(node: NodeInfo) -> str:
    return f"The node {node.name} is {node.state}: {node.reason}."


def largest(nodes: Iterable[tuple[str, Resources]]) -> tuple[tuple[str, Resources], ...]:
    """The node with most CPUs, and the node with most memory if that is another."""
    nodes = sorted((name, room.amounts) for name, room in nodes)
    if not nodes:
        return ()
    by_cpus = max(nodes, key=lambda node: node[1])
    by_memory = max(nodes, key=lambda node: (node[1].memory, node[1].millicpus))
    return (by_cpus,) if by_cpus == by_memory else (by_cpus, by_memory)


def too_big(needs: Needs, nodes: Iterable[tuple[str, Resources]]) -> Reason:
    (name, room), *others = largest(nodes)
    text = f"No node can hold a task of {needs}. The largest node, {name}, has {room}"
    for name, room in others:
        text += f"; {name} has {room}"
    return Reason.public("too-big", f"{text}.")


def too_few(nodes: int, usable: int) -> Reason:
    text = f"It needs {nodes:,} nodes, and only {usable:,} could take one of its ranks."
    return Reason.public("too-few-nodes", text)


def describe_allowance(allowance: Allowance) -> str:
    (name, user), tasks, (millicpus, memory, milligpus, _) = allowance
    words = [plural(tasks, "task")] if tasks < UNLIMITED else []
    words += [format_cpus(millicpus)] if millicpus < UNLIMITED else []
    words += [f"{format_size(memory)} of memory"] if memory < UNLIMITED else []
    words += [format_gpus(milligpus)] if milligpus < UNLIMITED and (user or milligpus) else []
    if not user:
        return f"The class {name} has a cap of {' and '.join(words)}"
    where = f"the class {name}" if name else "fixed-share and reserve classes"
    return f"The allotment of {user} in {where} is {' and '.join(words)}"
