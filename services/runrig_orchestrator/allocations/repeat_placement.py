"""Places a job where a scheduler has just placed one like it, while no other job waits.

With no rival the feeder has no order to decide, and on the same nodes a scheduler would choose as
before. So the job starts in the commit that admits it. Its room and caps are checked as usual.
"""

from runrig_orchestrator.allocations import placement
from runrig_orchestrator.state import ClusterState


def place_lone_job(state: ClusterState) -> None:
    last = state.allocations.last_placement
    if last is None or last.until <= state.now.mono or state.lines:
        return
    waiting = [job for job in state.batch.events.jobs.values() if job.wanted > job.held]
    if len(waiting) != 1:
        return
    job, node = waiting[0], state.nodes[last.proposal.node]
    is_new = job.wanted == 1 and not job.progress.placed
    if is_new and job.likeness == last.likeness and any(state.nodes.usable_by(job, [node])):
        placement.carry_out(state, job, last.proposal)
        state.allocations.last_placement = last
