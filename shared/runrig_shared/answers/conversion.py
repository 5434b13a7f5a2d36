"""Makes answers, and converts them to and from the dicts that JSON and msgpack carry."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypeVar, cast, get_args

T = TypeVar("T")


def from_json(kind: type[T], fields: Mapping[str, Any]) -> T:
    """Make an answer from its fields, which are not checked.

    Fields that the class does not declare are kept, so `--json` prints all that the gateway sent.
    """
    answer = object.__new__(kind)
    values = vars(answer)
    values.update(fields)
    for name, inner in _nested_answers(cast(type, kind)):
        value = values.get(name)
        if isinstance(value, dict):
            values[name] = from_json(inner, value)
        elif isinstance(value, list | tuple):
            values[name] = [from_json(inner, each) for each in value]
    return answer


def from_columns(kind: type[T], columns: Mapping[str, Sequence[Any]]) -> list[T]:
    """Make answers that hold no others, from the values of each field in all of them."""
    common, varied = dict.fromkeys(columns), {}
    for name, cells in columns.items():
        # Most fields are the same in all, and to copy a dict is quicker than to fill one.
        if cells and not isinstance(cells[0], list | dict) and cells.count(cells[0]) == len(cells):
            common[name] = cells[0]
        else:
            varied[name] = cells
    answers = [object.__new__(kind) for _ in next(iter(columns.values()), ())]
    each = [common.copy() for _ in answers]
    for name, cells in varied.items():
        for fields, cell in zip(each, cells, strict=True):
            fields[name] = cell
    for answer, fields in zip(answers, each, strict=True):
        object.__setattr__(answer, "__dict__", fields)
    return answers


def from_attributes(kind: type[T], source: object, **given: Any) -> T:
    """Make an answer whose fields, unless given, are the source's attributes of the same names."""
    names = (name for name in _required_fields(cast(type, kind)) if name not in given)
    return kind(**{name: getattr(source, name) for name in names}, **given)


def to_json(answer: object) -> dict[str, Any]:
    """Give an answer's fields, one level deep. It suits the `default` of `json.dumps`."""
    fields = vars(answer)
    if optional := _optional_fields(cast(type, type(answer))):
        return {k: v for k, v in fields.items() if v is not None or k not in optional}
    return fields


@cache
def _nested_answers(kind: type) -> list[tuple[str, Any]]:
    """List the fields that hold an answer or a list of answers, each with that answer's class."""
    return [(field.name, inner) for field in _fields(kind) if (inner := _answer_in(field.type))]


def _answer_in(annotation: Any) -> Any:
    if _fields(annotation):
        return annotation
    return next(filter(None, map(_answer_in, get_args(annotation))), None)


@cache
def _optional_fields(kind: type) -> set[str]:
    return {field.name for field in _fields(kind) if field.default is None}


@cache
def _required_fields(kind: type) -> list[str]:
    return [field.name for field in _fields(kind) if field.default is not None]


def _fields(kind: Any) -> list[Any]:
    """List a dataclass's fields. `runrig jobs` loads this module, but not `dataclasses`."""
    return list(getattr(kind, "__dataclass_fields__", {}).values())
