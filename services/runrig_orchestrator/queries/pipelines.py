"""Reads a pipeline from the tables. It has no record of its own: its stages' jobs name it."""

import sqlalchemy as sa

from runrig_orchestrator.storage import lookups, rows
from runrig_orchestrator.storage.tables import definitions, jobs
from runrig_shared.errors import Refused
from runrig_shared.events.gateway import ShowPipeline
from runrig_shared.events.views import PipelineShown, StageView


def show(sql: sa.Connection, request: ShowPipeline) -> PipelineShown:
    query = rows.WHOLE_JOBS.where(jobs.c.pipeline == request.pipeline).order_by(jobs.c.id)
    found = list(map(rows.past_from, sql.execute(query.where(definitions.c.retry_of.is_(None)))))
    specs = {each.summary.id: each.definition.spec for each in found}
    places = {each.summary.id: each.definition.stage for each in found if each.definition.stage}
    if not places:
        raise Refused("not-found", f"there is no pipeline p{request.pipeline}")
    first = next(iter(places.values()))
    if len(places) < first.stages:  # It would seem to have succeeded without the rest.
        raise Refused("not-found", f"some stages of pipeline p{request.pipeline} are gone")
    retried = set(sql.scalars(query.with_only_columns(definitions.c.retry_of)))
    latest = {each: lookups.latest_retry(sql, each) if each in retried else each for each in specs}
    summaries = lookups.summaries(sql, list(latest.values()))

    def names(*parents: int) -> tuple[str, ...]:
        return tuple(places[each].name for each in dict.fromkeys(parents) if each in places)

    stages = (
        StageView(
            name=places[ident].name,
            job=summaries[latest[ident]],
            after=names(*spec.policy.after),
            after_any=names(*spec.policy.after_any),
            after_each=names(*spec.policy.after_each),
            input_from=names(*(parent for parent, _ in spec.files.input_from)),
        )
        for ident, spec in specs.items()
    )
    submitted = found[0].summary.submitted
    return PipelineShown(
        ask=request.ask, name=first.pipeline_name, submitted=submitted, stages=tuple(stages)
    )
