"""Whether a node may take a task. A filter returns the code of its refusal, or None.

To add one, list it in `FILTERS`, and give its code words in `runrig_shared.scheduling.explain`.
"""

from runrig_scheduler.nodes.view import NodeView
from runrig_scheduler.rules import untrusted_filters
from runrig_shared.events.values import Needs
from runrig_shared.scheduling import device_choices, eligibility


def is_up(node: NodeView, needs: Needs) -> str | None:
    return None if node.info.state == "up" else node.info.state


def is_in_the_pools(node: NodeView, needs: Needs) -> str | None:
    if node.pool in needs.pools:
        return None
    if not node.reserved_for:
        return "pool"
    return None if node.reserved_for == needs.user and not needs.whole else "reserved"


def is_free_for_long_enough(node: NodeView, needs: Needs) -> str | None:
    if needs.limit > node.lives_for:
        return "lifetime"
    return "booked" if needs.seconds > node.free_for else None


def has_the_hardware(node: NodeView, needs: Needs) -> str | None:
    if (needs.gpus or needs.require or needs.uses) and (
        code := device_choices.refusal(node.info, needs)
    ):
        return code
    return "app" if needs.app and not node.choices(needs) else None


def is_big_enough(node: NodeView, needs: Needs) -> str | None:
    capacity = node.info.capacity
    return None if capacity.holds(needs.room_on(capacity)) else "size"


def is_the_size_to_reserve(node: NodeView, needs: Needs) -> str | None:
    fits = not needs.whole or eligibility.is_the_size_to_reserve(node.info, needs)
    return None if fits else "exact-size"


def serves_the_user(node: NodeView, needs: Needs) -> str | None:
    return None if node.info.only_for in (None, needs.user) else "account"


def has_the_folder(node: NodeView, needs: Needs) -> str | None:
    return "folder" if node.missing_folders and needs.folder_key in node.missing_folders else None


def is_not_avoided(node: NodeView, needs: Needs) -> str | None:
    return "failed-there" if node.info.id in needs.avoid else None


# The first refusal is the one that `runrig why` gives.
FILTERS = (
    is_in_the_pools,
    untrusted_filters.is_eligible,
    is_up,
    has_the_hardware,
    is_big_enough,
    is_the_size_to_reserve,
    serves_the_user,
    has_the_folder,
    is_not_avoided,
    is_free_for_long_enough,
    untrusted_filters.may_have_a_task,
)


def refusal(node: NodeView, needs: Needs) -> str | None:
    """Why the node could not take the task even if it were empty."""
    for check in FILTERS:
        if code := check(node, needs):
            return code
    return None
