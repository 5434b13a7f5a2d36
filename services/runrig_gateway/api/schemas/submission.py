"""The bodies that ask for a job. The table of options gives them their fields."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field, SkipValidation, create_model

from runrig_gateway.api.schemas.parameters import Body
from runrig_shared import limits, units
from runrig_shared.config import table
from runrig_shared.errors import BadInput
from runrig_shared.events.gateway import ItemPage
from runrig_shared.events.values import Item
from runrig_shared.job import value_types
from runrig_shared.job.index_ranges import IndexSet
from runrig_shared.job.option import Option, parse_options
from runrig_shared.job.request import REQUEST_OPTIONS, JobRequest, make_request
from runrig_shared.job.states import Outcome

PAGE_ITEMS = 1000
PAGE_BYTES = 256 << 10

Key = Annotated[str, Field(min_length=1, max_length=limits.MAX_NAME)]
Name = Annotated[str, AfterValidator(table.name)]
UploadId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{8,64}$")]


class OptionsBody(Body):
    def given(self) -> dict[str, Any]:
        """Parse the options that the body has."""
        names = sorted(self.model_fields_set & REQUEST_OPTIONS.keys())
        values = ((REQUEST_OPTIONS[name], getattr(self, name)) for name in names)
        return parse_options(values, lambda each: each.field)


B = TypeVar("B", bound=OptionsBody)


def with_options(*names: str) -> Callable[[type[B]], type[B]]:
    """Give a body a field for each of these options."""
    fields: dict[str, Any] = {name: _field(REQUEST_OPTIONS[name]) for name in names}
    return lambda body: create_model(body.__name__, __base__=body, **fields)


def _field(option: Option) -> object:
    kind, bounds = option.value_type.json, option.value_type.bounds
    about = Field(
        default=None,
        alias=option.field,
        description=option.help,
        json_schema_extra={"minimum": bounds[0], "maximum": bounds[1]} if bounds else None,
    )
    if kind in (int, float, int | str, float | str):  # Pydantic would take true for the number 1.
        return Annotated[kind | None, SkipValidation, about]
    return Annotated[kind | None, about]


@with_options(*(name for name in REQUEST_OPTIONS if name not in ("env", "key")))
class CommonOptions(OptionsBody):
    pass


@with_options(*REQUEST_OPTIONS)
class Submission(OptionsBody):
    items: list[Item] | None = Field(default=None, min_length=1)
    upload: UploadId | None = Field(default=None, description="Items that were sent ahead.")
    count: int | None = Field(default=None, ge=1, le=limits.MAX_TASKS, description="Of `upload`.")

    def request(self, upload: str, common: Mapping[str, Any]) -> JobRequest:
        """`upload` names the items, whether they are in this body or were sent ahead of it.

        `common` has parsed options, for those that this body does not name.
        """
        given = {k: v for k, v in common.items() if k not in self.model_fields_set} | self.given()
        if self.items and self.upload:
            raise BadInput("give only one of items and upload")
        if (self.upload is None) != (self.count is None):
            raise BadInput("upload and count go together")
        if count := self.count or len(self.items or ()):
            if given.get("open"):
                raise BadInput("an open job gets its items afterwards: give no items or upload")
            given |= {"items": upload, "indices": ((1, count, 1),)}
        request = make_request(given)
        return (
            replace(request, spec=request.spec.replace(items=upload)) if request.grid else request
        )


@with_options("millicpus", "memory", "time", "begin", "name", "job_class", "project", "key", "user")
class Reservation(OptionsBody):
    node: Key | list[Key] | None = Field(default=None, description="One name, or several.")
    count: int = Field(default=1, ge=1, le=10_000)
    maintenance: bool = Field(default=False, description="Keep the nodes empty. Default: all.")

    def request(self) -> JobRequest:
        """Its task only waits, so that the node's loss and a cancel work as for any job."""
        names, given = value_types.NAMES(self.node or ()), self.given()
        if names and self.count > 1:
            raise BadInput("--node names each node, so it cannot go with --count")
        if self.maintenance and (self.count > 1 or given.keys() & {"millicpus", "memory"}):
            raise BadInput("--maintenance is for all nodes, or for those that --node names")
        count = 1 if self.maintenance else len(names) or self.count
        own = {
            "command": ("sleep", str(limits.MAX_SECONDS)),
            "name": "maintenance" if self.maintenance else "reservation",
            "reservation": True,
            "array": IndexSet([range(1, count + 1)]) if count > 1 else None,
            **({"node": names[0]} if len(names) == 1 else {"on": names}),
            **({"maintenance": True} if self.maintenance else {}),
        }
        return make_request(own | given)


@with_options("millicpus", "memory", "time", "gpus", "gpu_memory", "key", "secrets")
class Retry(OptionsBody):
    only: list[Outcome] = Field(default_factory=list)
    dependents: bool = False


def pages(items: Sequence[Item], first: int) -> Iterator[ItemPage]:
    """Check items, and cut them into the pages that the orchestrator stores."""
    limits.check_tasks(first + len(items) - 1)
    start = page_bytes = 0
    for end, item in enumerate(items, 1):
        size = value_types.byte_length([item] if isinstance(item, str) else item)
        if size > limits.MAX_ITEM_BYTES:
            limit = units.format_size(limits.MAX_ITEM_BYTES)
            raise BadInput(f"item {first + end - 1:,} is past the limit of {limit}")
        page_bytes += size
        if end - start == PAGE_ITEMS or page_bytes >= PAGE_BYTES or end == len(items):
            yield ItemPage(first=first + start, items=tuple(items[start:end]))
            start, page_bytes = end, 0
