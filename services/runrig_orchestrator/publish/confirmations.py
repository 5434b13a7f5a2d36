"""Holds back an order that only confirms results, as the allocation's next order would do that."""

from runrig_orchestrator.state import ClusterState
from runrig_orchestrator.state.batch import OrderDraft, PendingEvents

HOLD_BACK = 0.02  # An agent sends results again only after a second.


class Confirmations:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._owed: dict[int, None] = {}  # The ids of allocations.
        self.due_at: float | None = None

    def add_those_due(self, pending: PendingEvents) -> None:
        mono = self._state.now.mono
        self._owed |= pending.confirmed
        if self.due_at is not None and self.due_at <= mono:
            for allocation in filter(None, map(self._state.allocations.get, self._owed)):
                pending.orders[allocation.node].setdefault(allocation.id, OrderDraft())
            self._owed.clear()
        for drafts in pending.orders.values():
            for ident in drafts:
                self._owed.pop(ident, None)
        self.due_at = (self.due_at or mono + HOLD_BACK) if self._owed else None
