"""Fair share: how many tasks each job may run at once. No node is looked at, only sums of room.

1. `claims` says what each job holds and could use, and which pools and caps bound it.
2. `share_tree` gives each user and group a target: its shares, corrected for past usage.
3. `hierarchy` arranges the claims of each priority in a tree: classes, share tree, jobs.
4. `entitlements` divides the room down that tree as a fluid, by `water_fill` (max-min fairness).
5. `rounding` turns each job's entitlement into whole tasks. The odd ones go first to whoever is
   least in debt (`odd_tasks`): `deficits` keeps count of who has lately held more than their part.
6. `pool_spill` says in which pools each job's tasks should lie.

The result of one such division is each claim's `granted`. `recalculation` runs the steps. Each
keeps its result, and redoes only what has changed.
"""
