"""Whether a task may start on a node that has earmarks, and on what terms."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from runrig_scheduler import outlook
from runrig_scheduler.view import NodeView
from runrig_shared.events.feeder import WindowEntry
from runrig_shared.events.orchestrator import Earmark
from runrig_shared.room import Room, total

LEND_FOR = 60.0  # room that will be wanted sooner is not worth an eviction
MARGIN = 4  # on a job's own run times, once the holder is overdue
UNKNOWN = 12 * 3600.0
SLACK = 1e-3  # times that were equal differ after a trip through the clocks


class Terms(NamedTuple):
    uses: tuple[int, ...] = ()
    lease: float = 0.0
    lent: bool = False


PLAIN = Terms()


class Precedence:
    """Whose earmarks bind whom. A job may take room that is kept for a later one."""

    def __init__(self, window: Mapping[int, WindowEntry], backfill: bool) -> None:
        self._window, self._backfill = window, backfill
        self._places = {job: place for place, job in enumerate(window)}

    def binding(self, node: NodeView, job: int) -> list[Earmark]:
        """Room that work was evicted from binds all, but for an earlier job that evicted too."""
        place, cleared = self._places[job], node.earmark_of(job).clearing
        found = []
        for earmark in node.earmarks:
            holder = self._window.get(earmark.job)
            earlier = bool(holder and holder.permit) and self._places[earmark.job] < place
            if earmark.job != job and (earlier or (earmark.clearing and not cleared)):
                found.append(earmark)
        return found

    def terms(self, node: NodeView, entry: WindowEntry, room: Room, now: float) -> Terms | None:
        if not node.free.holds(room):
            return None
        if not node.earmarks:
            return PLAIN
        binding = self.binding(node, entry.job)
        uses = tuple(earmark.job for earmark in node.earmarks if earmark.job != entry.job)
        kept = total(earmark.room for earmark in binding)
        if node.free.minus(kept).holds(room):
            return Terms(uses)
        if not self._backfill or any(earmark.clearing for earmark in binding):
            return None
        holders = [earmark.job for earmark in binding]
        wait, spare, known = outlook.when_free(node, kept, holders, now, to_limit=True)
        permits = (self._window[job].permit for job in holders)
        seconds = _length(entry, known, any(permit and permit.overdue for permit in permits))
        if spare.holds(room) or seconds <= wait + SLACK:
            return Terms(uses, min(wait, outlook.FOR_EVER))
        if entry.evictable and wait > LEND_FOR:
            return Terms(uses, min(wait, outlook.FOR_EVER), lent=True)
        return None


def _length(entry: WindowEntry, known: bool, overdue: bool) -> float:
    """How long to reckon on. A guess is not set against a guess, nor against an overdue job."""
    sure = math.inf if entry.sure_seconds is None else entry.sure_seconds
    if overdue:
        return min(MARGIN * sure, entry.limit or math.inf)
    if known:
        return math.inf if entry.seconds is None else entry.seconds
    return UNKNOWN if math.isinf(sure) else sure  # or a node could stand idle for weeks
