"""A node as a scheduler sees it. A view never changes, so a plan can try things out on copies."""

import math
from collections.abc import Container
from typing import NamedTuple

from runrig_scheduler.nodes.app_versions import NodeChoices
from runrig_shared.config.pools import reserved_pool
from runrig_shared.events.orchestrator import Earmark, Holding, NodeLoad
from runrig_shared.events.values import NodeInfo
from runrig_shared.scheduling.resources import NO_RESOURCES, Resources, total


class NodeView(NamedTuple):
    info: NodeInfo
    pool: str
    free: Resources
    holdings: tuple[Holding, ...]
    non_cpu_intensive: tuple[Holding, ...]  # These take no room, and are not among `holdings`.
    earmarks: tuple[Earmark, ...]
    missing_folders: tuple[str, ...]
    reserved_for: str | None
    free_for: float  # seconds, until a reservation begins
    lives_for: float  # likewise, until its lifetime ends
    choices: NodeChoices
    sent_today: int  # attempts, for an untrusted node's quota
    owed: tuple[int, ...]  # jobs with a task that waits for this node alone

    @classmethod
    def build(
        cls, info: NodeInfo, load: NodeLoad, choices: NodeChoices | None = None
    ) -> "NodeView":
        return cls(
            info=info,
            pool=reserved_pool(load.reserved_for) if load.reserved_for else info.pool,
            free=info.capacity.minus(total(held.room for held in load.holdings)),
            holdings=tuple(held for held in load.holdings if not held.beside),
            non_cpu_intensive=tuple(held for held in load.holdings if held.beside),
            earmarks=load.earmarks,
            missing_folders=load.missing_folders,
            reserved_for=load.reserved_for,
            free_for=math.inf if load.free_for is None else load.free_for,
            lives_for=math.inf if load.lives_for is None else load.lives_for,
            choices=choices or NodeChoices(info),
            sent_today=load.sent,
            owed=load.owed,
        )

    @property
    def quota_left(self) -> int | None:
        quota = self.info.volunteer.quota if self.info.volunteer else None
        return None if quota is None else max(0, quota - self.sent_today)

    @property
    def unmarked(self) -> Resources:
        """What is free, and earmarked for nobody."""
        free = self.free
        for earmark in self.earmarks:
            free = free.minus(earmark.room)
        return free

    def is_filtered_like(self, other: "NodeView") -> bool:
        """Whether the two agree in all that any filter reads."""
        same = (self.pool, self.missing_folders) == (other.pool, other.missing_folders)
        same &= self.owed == other.owed and (self.quota_left == 0) == (other.quota_left == 0)
        same &= self.choices.catalogue is other.choices.catalogue
        same &= (self.free_for, self.lives_for) == (other.free_for, other.lives_for)
        return same and self.info is other.info

    def earmark_of(self, job: int) -> Earmark:
        found = next((each for each in self.earmarks if each.job == job), None)
        return found or Earmark(job, NO_RESOURCES, tasks=0)

    def with_earmark(self, earmark: Earmark, evicted: Container[int] = ()) -> "NodeView":
        others = tuple(each for each in self.earmarks if each.job != earmark.job)
        earmarks = (*others, earmark) if earmark.tasks else others
        held = (h._replace(leaving=True) if h.allocation in evicted else h for h in self.holdings)
        return self._replace(earmarks=earmarks, holdings=tuple(held))

    def with_holding(self, new: Holding) -> "NodeView":
        view = self._replace(free=self.free.minus(new.room), holdings=(*self.holdings, new))
        if new.job in self.owed:
            view = view._replace(owed=tuple(job for job in self.owed if job != new.job))
        if self.earmarks and (own := self.earmark_of(new.job)).tasks:
            return view.with_earmark(own.less_one(new.room))
        return view
