"""Submits the next run of a job with `--every`, in the commit that ends the last one.

So two runs never overlap, none is lost in a crash, and an outage is followed by only one.
"""

from dataclasses import replace

from runrig_orchestrator.jobs import admission
from runrig_orchestrator.state import ClusterState
from runrig_shared.errors import BadInput
from runrig_shared.job.recurrence import next_due
from runrig_shared.service.core import Effects


def settle(state: ClusterState) -> Effects:
    for summary in state.batch.events.ended:
        job = state.jobs[summary.id]
        policy = job.spec.policy
        if not policy.every or job.progress.end_state == "cancelled":
            continue
        try:
            begin = next_due(policy.every, policy.timezone, policy.begin or 0, state.now.wall)
        except BadInput:  # Its expression has no later date.
            continue
        spec = job.spec.replace(begin=begin, recurs=job.spec.role.recurs or job.id)
        yield from admission.admit(state, replace(job.definition, spec=spec), f"\tafter {job.id}")
