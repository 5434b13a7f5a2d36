"""Derives the options that `JobDetails` shows from the table of options."""

from typing import Any

from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.option import Trait
from runrig_shared.job.spec import SPEC_OPTIONS, JobSpec, names_with

# The job's summary has its name, and whether it is still open.
SHOWN = {
    each.field: each
    for each in SPEC_OPTIONS.values()
    if each.field
    and Trait.UNSHOWN not in each.traits
    and each.part != "replication"
    and each.name not in ("name", "open")
}
PUBLIC = frozenset(SPEC_OPTIONS[name].field or name for name in names_with(Trait.PUBLIC))


def shown_options(spec: JobSpec) -> dict[str, Any]:
    """An option that does not apply to this job is None."""
    tasks, rules = spec.tasks, spec.replication
    shown = {field: each.to_json(spec.get(each.name)) for field, each in SHOWN.items()}
    applies = {
        "project": spec.policy.project,
        "nodes": spec.ranks.nodes,
        "checkpoint_every": spec.files.checkpoint,
        "init_time": tasks.worker,
        "backlog": tasks.open,
        "close_after": tasks.open and not tasks.driver,
        "on_violation": spec.ranks.contract,
        "migrate_gain": spec.ranks.contract,
    }
    named = {"validator": rules.validator or None, "homogeneous": rules.homogeneous or None}
    return shown | {
        **{field: None for field, used in applies.items() if not used},
        "indices": str(IndexSet.from_runs(tasks.indices)) if tasks.sweep else None,
        "replication": vars(rules) | named if spec.policy.untrusted else None,
        "secrets": list(spec.execution.secret_names),
        "reservation": spec.role.reservation,
        "maintenance": spec.role.maintenance,
        "recurs": spec.role.recurs,
        "validates": spec.role.validates,
        "rechecks": spec.role.rechecks,
    }
