"""Whether a node may take a task. A filter returns the code of its refusal, or None."""

from collections.abc import Callable

from runrig_scheduler.view import NodeView
from runrig_shared.events.values import Needs

Filter = Callable[[NodeView, Needs], str | None]


def is_up(node: NodeView, needs: Needs) -> str | None:
    return None if node.info.state == "up" else node.info.state


def is_big_enough(node: NodeView, needs: Needs) -> str | None:
    capacity = node.info.capacity
    return None if capacity.holds(needs.room_on(capacity)) else "size"


def serves_the_user(node: NodeView, needs: Needs) -> str | None:
    return None if node.info.only_for in (None, needs.user) else "account"


def has_the_folder(node: NodeView, needs: Needs) -> str | None:
    return "folder" if needs.folder in node.load.missing_folders else None


def is_not_avoided(node: NodeView, needs: Needs) -> str | None:
    return "failed-there" if node.info.id in needs.avoid else None


FILTERS: tuple[Filter, ...] = (
    is_up,
    is_big_enough,
    serves_the_user,
    has_the_folder,
    is_not_avoided,
)


def refusal(node: NodeView, needs: Needs) -> str | None:
    """Why the node could not take the task even if it were empty."""
    for check in FILTERS:
        if code := check(node, needs):
            return code
    return None
