"""How much of a card's memory is held by processes outside Runrig."""

from collections.abc import Callable, Mapping

STEP = 256 << 20
TINY = 128 << 20  # A display server takes this much on a card that shows nothing.
LOOKS_TO_FALL = 4


def measure(
    used: int,
    processes: Mapping[int, int],
    reserved: int,
    before: int,
    ours: Callable[[int], bool],
    exists: Callable[[int], bool],
) -> int:
    """Memory with no known owner, as in a container, is foreign beyond what tasks reserved.

    What was foreign `before` stays so while it may still be there. Otherwise a task that has yet to
    fill its reservation would hide a stranger, whose memory would then be offered to the next task.
    """
    own = foreign = 0
    for pid, size in processes.items():
        if ours(pid):
            own += size
        elif exists(pid):  # Asked second, so that a task that ends meanwhile is not foreign.
            foreign += size
    return max(foreign, used - max(own, reserved), min(before, used - own))


def rounded(size: int) -> int:
    return 0 if size < TINY else -(-size // STEP) * STEP


class Smoothed:
    """A figure that rises at once, but falls by a single step only when that has lasted."""

    def __init__(self) -> None:
        self._shown = self._looks_lower = 0

    def take(self, size: int) -> int:
        size = rounded(size)
        self._looks_lower = self._looks_lower + 1 if size == self._shown - STEP else 0
        if self._looks_lower in (0, LOOKS_TO_FALL):
            self._shown, self._looks_lower = size, 0
        return self._shown
