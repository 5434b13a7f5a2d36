"""Makes the orders for a node, and the grants in them, which are all that it is told of a job."""

from collections.abc import Mapping
from typing import Any

from runrig_orchestrator.dataflow import inputs
from runrig_orchestrator.dataflow.task_graph import InlineValues
from runrig_orchestrator.state import Allocation, ClusterState, Job
from runrig_orchestrator.state.batch import OrderDraft
from runrig_orchestrator.state.transitions import AttemptState
from runrig_shared.events.orchestrator import Eviction, Order, OrdersGiven
from runrig_shared.job.grant import Grant, Identity, OwnOptions
from runrig_shared.limits import MAX_SECONDS
from runrig_shared.service.core import Steps


def snapshot(state: ClusterState, node: str) -> Steps[OrdersGiven]:
    held = state.nodes[node].allocations if node in state.nodes else {}
    drafts = {
        ident: OrderDraft(True, list(each.attempts), each.queue.positions_in(AttemptState.RECALLED))
        for ident, each in held.items()
    }
    return for_node(state, node, drafts, snapshot=True)


def for_node(
    state: ClusterState, node: str, drafts: Mapping[int, OrderDraft], snapshot: bool = False
) -> Steps[OrdersGiven]:
    orders, values = [], InlineValues()
    for ident in sorted(drafts):  # An agent takes allocations in the order of their ids.
        if allocation := state.allocations.get(ident):
            orders.append((yield from _order(state, allocation, drafts[ident], values)))
        else:
            orders.append(Order(allocation=ident, gone=True))
    return OrdersGiven(node=node, orders=tuple(orders), snapshot=snapshot)


def _order(
    state: ClusterState, allocation: Allocation, draft: OrderDraft, values: InlineValues
) -> Steps[Order]:
    job, queue, held = state.jobs[allocation.job], allocation.queue, allocation.attempts
    positions = tuple(position for position in draft.positions if position in held)
    attempts = [held[position] for position in positions]
    tasks = tuple(attempt.task for attempt in attempts)
    stopped = queue.positions_in(AttemptState.HALTED, AttemptState.CANCELLED)
    more: dict[str, Any] = {}
    if allocation.evicted_for is not None and allocation.is_being_evicted:
        more["eviction"] = Eviction(warning=job.job_class.warning, grace=job.job_class.grace)
    if allocation.serves_line:
        jobs = [state.jobs[allocation.job_at(position)] for position in positions]
        more["jobs"] = tuple(_own_options(each, allocation) for each in jobs)
    if job.progress.time_changed and not queue.jobs:  # It would be the next job's limit too.
        more["time_limit"] = job.spec.resources.time or MAX_SECONDS
    return Order(
        allocation=allocation.id,
        grant=(yield from _grant(state, job, allocation)) if draft.grant else None,
        positions=positions,
        tasks=tuple(map(allocation.number_on_node, positions)) if allocation.serves_line else tasks,
        attempts=tuple(attempt.tries.attempts for attempt in attempts),
        items=(yield from values.add(job, tasks, (yield from inputs.items(job, tasks)))),
        sources=(yield from inputs.of_counterparts(job, tasks)),
        recall=tuple(draft.recall),
        stop=tuple(held if allocation.evicted else stopped),
        signals=tuple(each for each in queue.signals if each.position in held),
        close=allocation.closed,
        confirmed=queue.reported,
        **more | job.mode.order_fields(allocation),
    )


def _grant(state: ClusterState, job: Job, allocation: Allocation) -> Steps[Grant]:
    spec, room, tenancy = job.spec.for_node(trusted=True), allocation.occupies, allocation.tenancy
    driven = state.jobs.get(job.spec.role.drives or 0, job)  # A driver has its job's inputs.
    if driven.spec.files.input_from:
        spec = spec.replace(gathered=(yield from inputs.gathered(driven)))
    if job.outputs_wanted:
        spec = spec.replace(outputs_wanted=True)
    if version := tenancy.choice.version if tenancy.choice else None:
        own = {"RUNRIG_APP_VERSION": str(version.number), "RUNRIG_PLAN_CLASS": version.plan_class}
        command = (f"./{version.main}", *spec.execution.command)
        spec = spec.replace(command=command, env=spec.execution.env | own)
    room = room.with_parts(room.gpu_parts) if room.parts else room
    gpu_memory = (
        0 if job.needs.takes_node else min((memory for *_, memory in room.parts), default=0)
    )
    whole = Grant(
        job=job.id,
        identity=_anonymous(job) if allocation.untrusted else job.definition.identity,
        room=room,
        spec=spec,
        memory_limit=None if allocation.reserves else tenancy.memory_limit,
        gpus=tuple(uuid for uuid, *_ in room.parts),
        gpu_memory=gpu_memory or None,
        app_files=version.files if version else None,
        max_output=state.config.untrusted.max_output if allocation.untrusted else None,
        earlier=job.definition.earlier if spec.files.checkpoint else (),
        rank=tenancy.rank,
        line=allocation.serves_line,
    )
    return whole.for_untrusted_node() if allocation.untrusted else whole


def _own_options(job: Job, allocation: Allocation) -> OwnOptions:
    own, files = job.spec.execution, job.spec.files
    is_known = allocation.reuse and (
        own.env is allocation.reuse.env or own.env == allocation.reuse.env
    )
    env, streams = None if is_known else own.env, (own.stdin, own.stdout, own.stderr)
    return OwnOptions(own.command, env, *streams, files.inputs, files.outputs)


def _anonymous(job: Job) -> Identity:
    """An untrusted node is not told whose a job is, but must keep users' setups apart."""
    uid = job.definition.identity.uid
    return Identity(user=f"user {uid}" if uid else f"job {job.id}", account="nobody")
