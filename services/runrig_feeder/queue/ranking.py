"""Ranks the waiting jobs by their tickets, weighted toward small, short tasks."""

import math
from collections.abc import Sequence

from runrig_feeder.fairshare.claim import Claim, Shape
from runrig_feeder.fairshare.share_tree import Entry, ShareTargets
from runrig_feeder.usage.run_time_prediction import Predictor
from runrig_shared.config.share_tree import Path
from runrig_shared.config.shares import Queue
from runrig_shared.units import MILLI


def predict(claim: Claim, predictor: Predictor, queue: Queue) -> None:
    demand = claim.demand
    claim.seconds = predictor.seconds(demand) if queue.predict else demand.time_limit
    seconds = predictor.ranking_seconds(demand, claim.seconds)
    claim.handicap = queue.small_first * math.log(claim.shape.unit * seconds**2)


def set_ranks(shapes: Sequence[Shape], targets: ShareTargets) -> None:
    """The shapes must include all that share tickets with any of them."""
    by_leaf: dict[Path, list[Entry]] = {}
    for shape in shapes:
        if shape.leaf is not None:
            entries, key = by_leaf.setdefault(shape.leaf, []), shape.group.key
            cpus, order = key.needs.millicpus / MILLI, -key.priority
            for claim in shape.holding:
                entries.append((False, order, claim.job, cpus * claim.demand.held))
            for claim in shape.claims:
                if claim.unmet > 0:
                    entries.append((True, order, claim.job, cpus))
    tickets = targets.tickets(by_leaf)

    waiting = [claim for shape in shapes for claim in shape.claims if claim.unmet > 0]
    for claim in waiting:
        if claim.shape.job_class.policy != "fair-share":
            score = float(-claim.demand.priority)
        elif own := tickets.get(claim.job):
            score, claim.has_shares = round((claim.handicap - math.log(own)) * 1e9) / 1e9, True
        else:
            score, claim.has_shares = math.inf, False
        claim.rank = score, claim.job

    # The weighting must not put a user's own jobs out of the order of their priorities.
    if any(shape.group.key.priority for shape in shapes):
        by_user: dict[object, list[Claim]] = {}
        for claim in sorted(waiting, key=lambda claim: claim.rank):
            by_user.setdefault((claim.demand.needs.user, claim.shape.leaf), []).append(claim)
        for jobs in by_user.values():
            by_priority = sorted(jobs, key=lambda claim: -claim.demand.priority)
            for claim, rank in zip(by_priority, [each.rank for each in jobs], strict=True):
                claim.rank = rank
