"""Decides which jobs must give up room. None does unless another job lacks it."""

from runrig_feeder.fairshare.claim import Claim
from runrig_feeder.fairshare.claims import Claims
from runrig_feeder.queue.permits import Permits
from runrig_shared.events.feeder import Target, TargetsChanged
from runrig_shared.scheduling.caps import Scope


def set_limits(claim: Claim, targets: dict[str, int], floors: dict[str, int] | None) -> None:
    """Note each pool in which the job holds more than its target, or than its floor."""
    job, claim.targets, claim.floors = claim.job, (), ()
    for pool, tasks, _ in () if claim.pinned else claim.demand.staying:
        if pool and tasks > (target := targets.get(pool, 0)):
            claim.targets += (Target(job, pool, target),)
        if pool and floors is not None and tasks > (floor := floors.get(pool, 0)):
            claim.floors += ((Target(job, pool, floor), Target(job, pool, tasks - floor)),)


def shrink_targets(claims: Claims, permits: Permits) -> tuple[TargetsChanged, tuple[Target, ...]]:
    """Return the orchestrator's targets and, for the schedulers, what each job can spare."""
    if not (permits.order or claims.capped):
        return TargetsChanged(), ()
    contested_pools = _contested_pools(claims)
    tight_caps: set[Scope] = set()  # They keep a job from its share, or have been lowered.
    urgent_caps: set[Scope] = set()  # They alone keep a job from room that it is owed.
    for claim in claims.capped:
        for cap in claim.shape.allowances:
            tasks, room = claims.cap_usage.held.get(cap.scope, (0, cap.room))
            headroom = claims.cap_usage.headroom(cap, claim.shape.size)
            if claim.shortfall > headroom or tasks > cap.tasks or not cap.room.holds(room):
                tight_caps.add(cap.scope)
            if min(claim.owed, claim.shape.free) > headroom:
                urgent_caps.add(cap.scope)

    given = tuple(permits.given.values())
    evicting = any(permit.evicts for permit in given)
    targets, floors, shed, surplus = [], [], [], []
    for claim in claims.holding if contested_pools or tight_caps or urgent_caps or evicting else ():
        caps = {each.scope for each in claim.shape.allowances} if claim.shape.allowances else None
        for target in claim.targets:
            if target.pool in contested_pools or (caps and caps & tight_caps):
                targets.append(target)
        for floor, spare in claim.floors:
            if caps and caps & urgent_caps:
                shed.append(floor)
            elif evicting:
                floors.append(floor)
                surplus.append(spare)
    event = TargetsChanged(
        targets=tuple(targets), floors=tuple(floors), shed=tuple(shed), permits=given
    )
    return event, tuple(surplus)


def _contested_pools(claims: Claims) -> set[str]:
    """Those in which a job lacks room that it is due."""
    found, every = set[str](), {pool for pools, _ in claims.earmark_groups for pool in pools}
    for claim in claims.waiting:
        if claim.due > claim.shape.unmarked:
            found.update(claim.shape.pools)
            if found == every:
                break
    return found
