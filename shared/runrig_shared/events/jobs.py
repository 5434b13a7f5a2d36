"""How a `JobSpec` and a `Grant`, which know nothing of pydantic, are held in events and stores.

A spec is one flat map of the options that do not have their defaults. An unknown option is refused,
since to ignore it would run the job wrongly.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

from pydantic import Field, GetCoreSchemaHandler, GetPydanticSchema
from pydantic_core import core_schema

from runrig_shared import limits
from runrig_shared.events import values
from runrig_shared.events.base import Count, Digest
from runrig_shared.job.grant import Grant
from runrig_shared.job.process import rlimits
from runrig_shared.job.spec import SPEC_OPTIONS, JobSpec

# In a batch, -N stands for the batch's Nth job.
_Parent = Annotated[int, Field(ge=-limits.MAX_BATCH, lt=1 << 63)]
# Beyond their annotations, these are bounded as the events and files that they go on to require.
_NARROWER: dict[str, Any] = {
    **dict.fromkeys(("memory", "gpu_memory"), values.Memory | None),
    **dict.fromkeys(("inputs", "app_files"), Digest | None),
    **dict.fromkeys(("after", "after_any", "after_each"), tuple[_Parent, ...]),
    "input_from": tuple[tuple[_Parent, str], ...],
    **dict.fromkeys(("after_failure", "after_start"), tuple[_Parent, ...]),
    "job": Count,
    "millicpus": values.Millicpus,
    "time": values.TimeLimit | None,
    "priority": values.Priority,
    "indices": values.Indices,
    "large_inputs": values.LargeFiles,
    "nodes": Annotated[int, Field(ge=0, le=limits.MAX_RANKS)],
    "umask": Annotated[int, Field(ge=0, le=0o777)],
    "rlimits": dict[rlimits.Name, Annotated[int, Field(ge=rlimits.UNLIMITED, lt=1 << 63)]],
}


def _as_map(
    kind: type,
    annotations: Mapping[str, Any],
    required: Collection[str],
    build: Callable[..., object],
    dump: Callable[[Any], object],
) -> GetPydanticSchema:
    """Have pydantic validate a map of these fields, and give them to `build`."""

    def load(value: object, validate: Callable[[object], dict[str, Any]]) -> object:
        return value if isinstance(value, kind) else build(**validate(value))

    def schema(_: object, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        fields = {
            name: core_schema.typed_dict_field(
                handler.generate_schema(_NARROWER.get(name, annotation)), required=name in required
            )
            for name, annotation in annotations.items()
        }
        return core_schema.no_info_wrap_validator_function(
            load,
            core_schema.typed_dict_schema(fields, extra_behavior="forbid"),
            serialization=core_schema.plain_serializer_function_ser_schema(dump),
        )

    return GetPydanticSchema(schema)


_OPTIONS = {name: each.annotation for name, each in SPEC_OPTIONS.items()}
EncodedSpec = Annotated[JobSpec, _as_map(JobSpec, _OPTIONS, (), JobSpec.build, JobSpec.to_fields)]

_GRANT = {each.name: each.type for each in dataclasses.fields(Grant)} | {"spec": EncodedSpec}
_REQUIRED = ("job", "identity", "room", "spec")
EncodedGrant = Annotated[Grant, _as_map(Grant, _GRANT, _REQUIRED, Grant, Grant.to_plain)]
