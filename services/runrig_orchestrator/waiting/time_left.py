"""Follows how long nodes have left, before a booking or the end of a lifetime."""

import math

from runrig_orchestrator.state import ClusterState, Node
from runrig_orchestrator.waiting import bookings

REVIEW_EVERY = 0.5


def follow(state: ClusterState, node: Node) -> None:
    """Take in a change to the node, or to the bookings."""
    node.booked_from = bookings.booked_from(state, node)
    node.tell_time_left(state.now.wall + REVIEW_EVERY)
    if min(node.booked_from, node.retires_at) < math.inf:
        state.nodes.timed[node.id] = node
        state.let_lengths_matter()
    else:
        state.nodes.timed.pop(node.id, None)


def settle(state: ClusterState) -> None:
    jobs, (mono, wall) = state.jobs, state.now
    if is_due := state.review_time_at <= mono:
        state.review_time_at = mono + REVIEW_EVERY
        bookings.end_due(state)
    if jobs.bookings_changed or (jobs.bookings and jobs.bookings.keys() & state.batch.events.jobs):
        jobs.bookings_changed = False
        for node in state.nodes.values():
            follow(state, node)
    for node in state.nodes.timed.values() if is_due else ():
        node.tell_time_left(wall + REVIEW_EVERY)
        for allocation in state.allocations_of(node) if node.retires_at <= wall else ():
            if not allocation.evicted:  # As for a cap, its task is warned and can save its state.
                jobs[allocation.job].mode.evict(allocation, 0)


def wake_at(state: ClusterState) -> float | None:
    if state.jobs.bookings_changed:
        return state.now.mono
    return state.review_time_at if state.jobs.bookings or state.nodes.timed else None
