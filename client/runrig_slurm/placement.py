"""Turns the options that choose nodes and counted resources into arguments of `Client.submit`."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import TypedDict

import runrig
from runrig.answers import JobDetails, Node
from runrig_slurm import layout, messages, units
from runrig_slurm.layout import Layout
from runrig_slurm.options import Given, listed

OPTIONS = "nodelist,w= exclude,x= nodefile,F= constraint,C= licenses,L= reservation= exclusive?"


class Placement(TypedDict, total=False):
    on: list[str]
    not_on: list[str]
    require: dict[str, str]
    uses: dict[str, int]
    exclusive: bool
    reserved: bool


class Cluster:
    """What a submission is checked against. Each part is asked for only if it is needed."""

    def __init__(self, client: runrig.Client) -> None:
        self.client = client

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {node.name: node for node in self.client.nodes() if node.trusted}

    @cached_property
    def tables(self) -> dict[str, dict[str, object]]:
        return self.client.config().config

    def reservations(self) -> list[JobDetails]:
        live = self.client.jobs(("waiting", "held", "running"), all_users=True)
        return [each.job for each in self.client.describe(live) if each.job.reservation]

    def nodes_of(self, reservation: JobDetails) -> list[str]:
        tasks = self.client.job(reservation.id).tasks("running")
        return reservation.on or [task.node for task in tasks if task.node]


def of(cluster: Cluster, given: Given, shape: Layout, causes: messages.Causes) -> Placement:
    found = Placement(exclusive=layout.takes_whole_nodes(given), require={})
    limits: list[list[str]] = []  # Each is a list of nodes that the job must stay within.
    with causes:
        if wanted := _known(cluster, layout.listed_nodes(given)):
            if len(wanted) < len(shape.tasks):
                raise messages.unsupported("--nodelist with fewer names than --nodes", "name all")
            limits.append(wanted)
    with causes:
        found["not_on"] = _known(cluster, layout.hosts(given, "exclude"))
    with causes:
        found["require"], either = _constraints(cluster, given.get("constraint", ""), shape)
        limits += either
    with causes:
        found["uses"] = _licences(cluster, given) | _of_nodes(cluster, shape)
    with causes:
        if name := given.get("reservation"):
            found["reserved"] = True
            limits += filter(None, [_reserved(cluster, name)])
    if limits:
        allowed = set.intersection(*map(set, limits)).difference(found.get("not_on", ()))
        found["on"], found["not_on"] = sorted(allowed), []
        if len(allowed) < len(shape.tasks):
            causes.add(unavailable())
    return found


def unavailable() -> messages.Failure:
    return _failed("Requested node configuration is not available")


def has_features(node: Node, require: dict[str, str]) -> bool:
    return all(node.labels.get(key) == text for key, text in require.items() if key != "model")


def _failed(cause: str) -> messages.Failure:
    return messages.error(f"Batch job submission failed: {cause}")


def _known(cluster: Cluster, names: Iterable[str]) -> list[str]:
    """A script may give a node's host name, with its domain."""
    found = []
    for name in names:
        alike = (each for each in cluster.nodes if each.split(".")[0] == name.split(".")[0])
        if (known := name if name in cluster.nodes else next(alike, None)) is None:
            raise _failed("Invalid node name specified")
        found.append(known)
    return found


def _constraints(
    cluster: Cluster, text: str, shape: Layout
) -> tuple[dict[str, str], list[list[str]]]:
    """A feature is a label: KEY=VALUE, or KEY alone for KEY=true. A|B becomes a list of nodes."""
    if "|" not in text or len(shape.tasks) == 1:  # Then the nodes are alike without brackets.
        text = re.sub(r"^\[(.*)\]$", r"\1", text)
    if re.search(r"[][()*]", text) or ("|" in text and re.search("[&,]", text)):
        raise messages.unsupported(f"--constraint={text}", "it has only A&B and A|B")
    parts = (word.partition("=") for word in re.split("[&,|]", text) if word)
    labels = [(key, wanted or "true") for key, _, wanted in parts]
    model = {"model": shape.model} if shape.model else {}
    if "|" not in text:
        return dict(labels) | model, []
    nodes = cluster.nodes.values()
    return model, [[node.name for node in nodes if not node.labels.items().isdisjoint(labels)]]


def _licences(cluster: Cluster, given: Given) -> dict[str, int]:
    found = dict[str, int]()
    for word in listed(given, "licenses"):
        parts = re.fullmatch(r"([^:*|]+)(?:[:*](\d{1,9}))?", word, re.ASCII)
        there_are = cluster.tables.get("resources", {}).get(parts[1]) if parts else None
        if not parts or not isinstance(there_are, int) or int(parts[2] or 1) > there_are:
            raise _failed("Invalid license specification")
        found[parts[1]] = found.get(parts[1], 0) + int(parts[2] or 1)
    return {name: count for name, count in found.items() if count}


def _of_nodes(cluster: Cluster, shape: Layout) -> dict[str, int]:
    for name in shape.others:
        if all(name not in node.resources for node in cluster.nodes.values()):
            raise messages.error("Invalid generic resource (gres) specification")
    return shape.others


def _reserved(cluster: Cluster, name: str) -> list[str]:
    user = cluster.client.me().name
    named = [each for each in cluster.reservations() if name in (each.name, str(each.id))]
    if not named:
        raise _failed("Requested reservation is invalid")
    if not (own := [each for each in named if each.user == user and not each.maintenance]):
        raise _failed("Access denied to requested reservation")
    return [node for each in own for node in cluster.nodes_of(each)]


def forecast(cluster: Cluster, shape: Layout, placed: Placement, pools: frozenset[str]) -> str:
    """Name nodes that could hold the job, for --test-only. Those with most CPUs free go first."""

    def fits(node: Node) -> bool:
        is_named = node.name in (placed.get("on") or [node.name])
        is_big = shape.cpus <= node.cpus and (shape.memory or 0) <= node.memory
        is_allowed = node.pool in pools and node.name not in placed.get("not_on", ())
        has_all = shape.gpus <= len(node.gpus) and has_features(node, placed["require"])
        counts = ((name, n) for name, n in placed["uses"].items() if name in shape.others)
        has_all &= all(n <= node.resources.get(name, 0) for name, n in counts)
        return is_named and is_big and is_allowed and has_all

    nodes = [node for node in cluster.client.nodes(used=True) if node.trusted and fits(node)]
    if len(nodes) < len(shape.tasks):
        raise messages.Failure("allocation failure: Requested node configuration is not available")
    nodes.sort(
        key=lambda node: (node.state != "up", (node.used.cpus if node.used else 0) - node.cpus)
    )
    return units.show_hosts(sorted(node.name for node in nodes[: len(shape.tasks)]))
