"""`runrig shares`: the share tree as it now stands."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from runrig_feeder.fairshare.share_tree import ShareTargets
from runrig_feeder.inputs.demand import Demands
from runrig_feeder.usage.decay import Account, Usage
from runrig_shared.answers.cluster import Branch
from runrig_shared.config.share_tree import Path

OUTSIDE = "(outside the tree)"  # No branch can have this name.


def branch_views(usage: Usage, demands: Demands, now: float) -> Iterator[Branch]:
    """Users that `default` stands for are shown if they have jobs or past usage.

    So are users with no place in the tree, under a last branch that has no shares.
    """
    tree, running, waiting = usage.settings.tree, Counter[Path](), Counter[Path]()
    active: dict[Path, None] = {}
    alike = Counter(
        (d.needs.user, d.project, d.held, d.wanted > d.held) for d in demands.by_job.values()
    )
    alike.update({(*account, 0, True): jobs for account, jobs in demands.unlisted.items()})
    outsiders = defaultdict[str, list[Account]](list)
    for account in (each for each in usage.records if not tree.place(*each)):
        outsiders[account.user].append(account)
    for (user, project, held, waits), jobs in alike.items():
        if leaf := tree.place(user, project):
            active[leaf] = None
        else:
            leaf = (OUTSIDE, user)
            outsiders.setdefault(user, [])
        for depth in range(1, len(leaf) + 1):
            running[leaf[:depth]] += held * jobs
            waiting[leaf[:depth]] += jobs if waits else 0
    past = [leaf for account in usage.records if (leaf := tree.place(*account))]
    targets, with_past = ShareTargets(usage, active, now), ShareTargets(usage, active, now, past)
    unplaced = [account for own in outsiders.values() for account in own]
    # A project in the tree already counts the usage of its users who have no place in it.
    uncounted = (account for account in unplaced if not tree.project_path(account.project))
    all_usage = with_past.usage_at(()) + usage.of(uncounted, now) or 1.0

    def below(parent: Path, parent_part: float) -> Iterator[Branch]:
        paths = [child.path for child in tree.branches[parent].children.values()]
        if parent in with_past.unlisted:  # They take the place of `default`.
            paths = [path for path in paths if tree.branches[path].kind != "default"]
            paths += sorted(with_past.unlisted[parent])
        all_shares = sum(map(tree.shares_of, paths)) or 1
        for path in paths:
            branch, used = targets.by_path.get(path), with_past.usage_at(path)
            configured = parent_part * tree.shares_of(path) / all_shares
            yield Branch(
                path="/".join(path),
                name=path[-1],
                depth=len(path),
                kind=tree.branches[path].kind if path in tree.branches else "user",
                shares=tree.shares_of(path),
                configured=configured,
                long_target=branch.long_target if branch else 0.0,
                short_target=branch.short_target if branch else 0.0,
                actual=used / all_usage,
                usage=used,
                running=running[path],
                waiting=waiting[path],
            )
            if path in tree.branches:
                yield from below(path, configured)

    def outside(path: Path, accounts: list[Account]) -> Branch:
        used = usage.of(accounts, now)
        return Branch(
            path="/".join(path),
            name=path[-1],
            depth=len(path),
            kind="user" if path[1:] else "outside",
            shares=0,
            configured=0.0,
            long_target=0.0,
            short_target=0.0,
            actual=used / all_usage,
            usage=used,
            running=running[path],
            waiting=waiting[path],
        )

    yield from below((), 1.0)
    if outsiders:
        yield outside((OUTSIDE,), unplaced)
        yield from (outside((OUTSIDE, user), own) for user, own in sorted(outsiders.items()))
