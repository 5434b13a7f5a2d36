"""One recalculation: from demand and room to what each job is due, and the order of the window."""

from collections.abc import Iterable

from runrig_feeder.fairshare.claim import BY_HOLDINGS, BY_SHARES, BY_USAGE, Claim, Shape
from runrig_feeder.fairshare.claims import Changes, Claims
from runrig_feeder.fairshare.deficits import Deficits
from runrig_feeder.fairshare.hierarchy import Level, Tree
from runrig_feeder.fairshare.pool_spill import granted_by_pool
from runrig_feeder.fairshare.rounding import Division
from runrig_feeder.fairshare.share_tree import ShareTargets
from runrig_feeder.inputs.demand import Demands
from runrig_feeder.inputs.schedulers import Reports
from runrig_feeder.preemption.eviction_budget import EvictionBudget
from runrig_feeder.preemption.shrink_targets import set_limits
from runrig_feeder.queue import ranking
from runrig_feeder.queue.permits import Permits
from runrig_feeder.usage.decay import Usage
from runrig_feeder.usage.run_time_prediction import Predictor
from runrig_shared.config import Config
from runrig_shared.config.share_tree import Path
from runrig_shared.service.core import Now

# About how many seconds a recalculation takes for each claim, and for one that it has to redo.
PER_CLAIM = 3e-6
PER_CLAIM_REDONE = 2e-5

FOR_EVICTION = (BY_SHARES, BY_HOLDINGS, BY_USAGE)


class Sharing:
    """Holds the latest result. The next recalculation redoes only what has changed since."""

    def __init__(self, config: Config, predictor: Predictor) -> None:
        self.claims = Claims(config, Reports(()))
        self.targets: ShareTargets | None = None  # None while there is nothing to divide.
        self.permits = Permits()
        self.evictions = EvictionBudget()
        self.pause = 0.0  # about how long the last recalculation took
        self._predictor, self._deficits = predictor, Deficits()
        self._won_turns: set[int] = set()
        self._divider: _Divider | None = None

    @property
    def long_pause(self) -> float:
        """How long to leave between changes that affect every claim, such as a new turn."""
        return 10 * PER_CLAIM_REDONE * len(self.claims.by_job)

    def next_turn(self, now: float) -> None:
        self._deficits.next_turn(now)
        self.evictions.renew(now)
        if self._divider:
            self._divider.targets = None

    def recalculate(
        self, config: Config, demands: Demands, reports: Reports, usage: Usage, now: Now
    ) -> None:
        changes = self._update_claims(config, demands, reports)
        claims, self.targets, redone = self.claims, None, len(changes.claims)
        for claim in changes.gone:
            if claim.job not in claims.by_job:
                self._won_turns.discard(claim.job)
        for claim in changes.claims:
            claim.won_turn = claim.job in self._won_turns
            if claim.unmet > 0:
                ranking.predict(claim, self._predictor, config.queue)
        if config.queue.order == "arrival":
            for claim in changes.claims:
                if claim.unmet > 0:
                    claim.rank, claim.shortfall, claim.due = (
                        (0, claim.job),
                        claim.unmet,
                        claim.unmet,
                    )
        elif claims.waiting or claims.capped:
            divider = self._divider = self._divider or _Divider(claims)
            divider.note(changes)
            is_new_turn = divider.targets is None
            self.targets = divider.read_usage(usage, now, self.long_pause)
            # A job must stay owed the room that was cleared for it, though no victim is left.
            rules = FOR_EVICTION if claims.evictable or self.permits.are_evicting else (BY_USAGE,)
            changed = divider.divide(self.targets, rules, self._deficits, self._won_turns, now.mono)
            redone = max(redone, divider.redone)
            changed += divider.lacking if is_new_turn else claims.capped  # Their budgets may move.
            for claim in changed:
                self._set_shortfall(claim, divider.lacking.get(claim, 0), now.mono)
        else:
            self._deficits.clear()
            if self._divider and self._divider.note(changes) > len(claims.by_job):
                self._divider = None  # To start again is now cheaper than to catch up.
        for claim in claims.capped:
            if claim.unmet > 0:
                shape, headroom = claim.shape, claims.cap_usage.headroom
                claim.headroom = min([headroom(cap, shape.size) for cap in shape.allowances])
                claim.due = min(claim.shortfall, claim.headroom)
                self.evictions.charge_for_cap(claim)
        self.permits.renew(claims, self.targets, now)
        self.pause = PER_CLAIM * len(claims.by_job) + PER_CLAIM_REDONE * redone

    def _update_claims(self, config: Config, demands: Demands, reports: Reports) -> Changes:
        groups, reported = demands.take_changed(), reports.take_changed()
        users = self._predictor.take_changed()
        if self.claims.can_update(config, reports, demands, groups):
            return self.claims.update(reports, groups, reported, users)
        gone, every = self.claims.all, demands.groups.values()
        self.claims, self._divider = Claims(config, reports, every), None
        changes = self.claims.update(reports, every, (), ())
        changes.gone = gone
        return changes

    def _set_shortfall(self, claim: Claim, lacking: int, now: float) -> None:
        share = claim.counts[BY_SHARES]
        claim.owed = lacking and min(lacking, self.evictions.tasks_left(claim, share, now))
        claim.due = claim.shortfall = max(claim.owed, min(claim.unmet, claim.granted - claim.held))


class _Divider:
    """The division of the cluster among one set of claims."""

    def __init__(self, claims: Claims) -> None:
        self.targets: ShareTargets | None = None
        self.lacking: dict[Claim, int] = {}  # the tasks that both rules for eviction would add
        self.redone = 0  # how many claims the last division looked at
        self._claims, self._tree = claims, Tree()
        self._divisions: dict[tuple[Level, int], Division] = {}
        self._changes = Changes(dict.fromkeys(claims.shapes.values()), dict.fromkeys(claims.all))
        self._ranked_by: ShareTargets | None = None
        self._leaves: set[Path | None] = set()
        self._usage_version, self._usage_due_at = 0, 0.0
        self._rules: tuple[int, ...] = ()
        self._had_spills = False

    def note(self, changes: Changes) -> int:
        """Return how many claims or shapes have changed since the last division."""
        self._changes.shapes.update(changes.shapes)
        self._changes.claims.update(changes.claims)
        self._changes.gone += changes.gone
        return max(len(self._changes.claims), len(self._changes.shapes), len(self._changes.gone))

    def read_usage(self, usage: Usage, now: Now, pause: float) -> ShareTargets:
        """New usage moves every weight, so with many claims it waits for the next turn."""
        leaves = self._claims.by_leaf.keys()
        is_due = usage.version != self._usage_version and now.mono >= self._usage_due_at
        if self.targets is None or is_due or leaves != self._leaves:
            self.targets = ShareTargets(usage, sorted(filter(None, leaves)), now.wall)
            self._leaves, self._usage_version = set(leaves), usage.version
            self._usage_due_at = now.mono + pause
        return self.targets

    def divide(
        self,
        targets: ShareTargets,
        rules: tuple[int, ...],
        deficits: Deficits,
        won_turns: set[int],
        now: float,
    ) -> list[Claim]:
        """Return the claims that are new, or whose counts have changed."""
        claims, tree, changes, self._changes = self._claims, self._tree, self._changes, Changes()
        tree.update(changes.shapes, self._rank(changes.shapes, targets), targets)
        deficits.set_debts(tree)
        changed, before, self._divisions = changes.claims, self._divisions, {}
        for rule in rules:
            for budget in claims.budgets.values():
                budget.restore(budget.start)
            for level in tree.levels.values():
                division = before.get((level, rule)) or Division(level, rule)
                self._divisions[level, rule] = division
                changed.update(dict.fromkeys(division.run(claims.budgets.values())))
                for claim, parent in division.turns_won() if rule != BY_SHARES else ():
                    claim.won_turn = True
                    won_turns.add(claim.job)
                    tree.to_touch.append(parent)
        by_usage = [self._divisions[level, BY_USAGE] for level in tree.levels.values()]
        deficits.track(tree, by_usage, now)
        self.redone = sum([len(division.jobs) for division in by_usage])
        for claim in changes.gone:
            self.lacking.pop(claim, None)
        # Where work spills, one job's count can move another's tasks to a different pool.
        redo_all = rules != self._rules or claims.any_spills or self._had_spills
        self._rules, self._had_spills = rules, claims.any_spills
        current = claims.all if redo_all else [claim for claim in changed if claim.is_current]
        self._set_limits(current)
        return current

    def _rank(self, changed: Iterable[Shape], targets: ShareTargets) -> list[Shape]:
        """Rank the jobs whose tickets may have changed, and return their shapes."""
        by_leaf = self._claims.by_leaf
        if targets is not self._ranked_by:
            self._ranked_by, shapes = targets, list(self._claims.shapes.values())
        elif leaves := {shape.leaf for shape in changed if shape.leaf in by_leaf}:
            related = targets.sharing_tickets_with(filter(None, leaves))
            shapes = [shape for leaf in (*related, *leaves & {None}) for shape in by_leaf[leaf]]
        else:
            return []
        ranking.set_ranks(shapes, targets)
        return shapes

    def _set_limits(self, changed: list[Claim]) -> None:
        """Of its two counts for eviction, a job keeps the greater and is owed the lesser."""
        claims, holding = self._claims, [claim for claim in changed if claim.demand.held]
        by_usage = granted_by_pool(claims, holding, BY_USAGE)
        if self._rules != FOR_EVICTION:
            self.lacking = {}
            for claim in holding:
                set_limits(claim, by_usage[claim], None)
            return
        by_shares = granted_by_pool(claims, holding, BY_SHARES)
        by_holdings = granted_by_pool(claims, holding, BY_HOLDINGS)
        for claim in holding:
            one, other = by_shares[claim], by_holdings[claim]
            floors = {pool: max(one.get(pool, 0), other.get(pool, 0)) for pool in one | other}
            set_limits(claim, by_usage[claim], floors if claim.shape.job_class.preempt else None)
        for claim in changed:
            least = min(claim.counts[BY_SHARES], claim.counts[BY_HOLDINGS])
            if (tasks := min(claim.unmet, least - claim.held)) > 0:
                self.lacking[claim] = tasks
            else:
                self.lacking.pop(claim, None)
