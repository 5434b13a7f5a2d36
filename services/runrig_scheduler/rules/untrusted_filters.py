"""The filters for jobs and nodes that are bound by trust, `--assign` or replication."""

from collections.abc import Iterator

from runrig_scheduler.nodes.view import NodeView
from runrig_scheduler.rules import deadlines
from runrig_shared.events.untrusted import ReplicaConstraint
from runrig_shared.events.values import Needs
from runrig_shared.scheduling import eligibility
from runrig_shared.scheduling.device_choices import DeviceChoice


def is_eligible(node: NodeView, needs: Needs) -> str | None:
    applies = node.info.volunteer or needs.reach or needs.assign or needs.container
    return eligibility.refusal(node.info, needs) if applies or needs.on or needs.not_on else None


def may_have_a_task(node: NodeView, needs: Needs) -> str | None:
    if needs.owed_by is not None and needs.owed_by not in node.owed:
        return "has-its-task"
    if needs.reach is None:
        return None
    if node.quota_left == 0:
        return "quota"
    if not any(_is_in_time(node, needs, choice) for choice in node.choices(needs)):
        return "deadline"
    return None if any(usable_choices(node, needs)) else "replicas"


def usable_choices(node: NodeView, needs: Needs) -> Iterator[DeviceChoice]:
    """Those that meet the deadline and suit a waiting replica, best first."""
    timely = (choice for choice in node.choices(needs) if _is_in_time(node, needs, choice))
    return (choice for choice in timely if constraints_met(node, needs, choice))


def constraints_met(node: NodeView, needs: Needs, choice: DeviceChoice) -> list[ReplicaConstraint]:
    """The constraints of those of the job's waiting replicas that the node may take."""
    if needs.reach is None or not needs.reach.lanes:
        return [ReplicaConstraint()]
    info, kind = node.info, eligibility.machine_class(node.info.host, needs.reach.homogeneous)
    return [c for c in needs.reach.lanes if eligibility.admits(c, info, kind, choice.version_id)]


def _is_in_time(node: NodeView, needs: Needs, choice: DeviceChoice) -> bool:
    """A sure miss is never sent. Work that is not CPU-intensive does not go by speed."""
    if not (node.info.volunteer and needs.reach) or needs.non_cpu_intensive:
        return True
    seconds = deadlines.expected_seconds(node.info, choice, needs.reach.flops, needs.reach.stated)
    return seconds <= needs.reach.deadline
