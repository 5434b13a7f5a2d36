"""Reads a pipeline's file into the options of its stages."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from runrig.api.job_selector import names_a_job
from runrig.arguments import PathName
from runrig.client import submit_arguments
from runrig.items.sweep import Items
from runrig.submit.options import OPTIONS, JobOptions
from runrig.textfile import read_text
from runrig_shared import limits
from runrig_shared import stages as rules
from runrig_shared.config.table import Table, suggest
from runrig_shared.errors import BadInput
from runrig_shared.job import value_types

Source = PathName | Mapping[str, Any]

_OF_THE_WHOLE = ("name", "key", "user")
_SETTINGS = (
    "env",
    "require",
    "uses",
)  # A stage's are added to the defaults, and do not replace them.
_KEYWORDS = {each.removesuffix("_"): each for each in (*OPTIONS, "command", "items", "columns")}


@dataclass
class Stage:
    name: str
    table: Table
    options: JobOptions
    items: Items | None

    def named(self, option: str) -> list[str]:
        """The stages and jobs that one of its dependencies names."""
        return [rules.named_in(option, word) for word in getattr(self.options.local, option)]


@dataclass
class PipelineFile:
    path: str  # It is empty for stdin or a dict.
    whole: dict[str, str]  # The pipeline's own name, key and user.
    stages: dict[str, Stage]  # Each comes after those that it depends on.


def read(source: Source, given: Mapping[str, object]) -> PipelineFile:
    """`given` are keywords of `Client.submit`, which are laid over the file's defaults."""
    whole: dict[str, str]
    if isinstance(source, Mapping):
        top, path, whole = Table("", "the pipeline", (), dict(source)), "", {}
    else:
        path = os.fsdecode(source)
        top = Table.load(read_text(path, limits.MAX_COMMAND_BYTES), path)
        stem = os.path.splitext(os.path.basename(path))[0]
        path, whole = ("", {}) if path == "-" else (path, {"name": stem[: limits.MAX_NAME]})
    _check_top(top)
    for key in _OF_THE_WHOLE:
        parse = OPTIONS[key].value_type
        if value := given.get(key) or top.get(key, parse, None):
            whole[key] = parse(value)
    defaults = _keywords(top.table("defaults"), "[defaults]")
    defaults = _over(defaults, {k: v for k, v in given.items() if k not in _OF_THE_WHOLE})
    defaults |= {key: whole[key] for key in ("key", "user") if key in whole}

    tables, stages = top.table("stages"), {}
    for name in tables.values:
        table = tables.table(name)
        keywords = _over(defaults, _keywords(table, f"stage {name}"))
        with blaming(table):
            stages[name] = Stage(name, table, *submit_arguments.parse(keywords, lazily=False))
    parents = {name: [*_parents(stage, stages)] for name, stage in stages.items()}
    try:
        return PipelineFile(path, whole, {name: stages[name] for name in rules.in_order(parents)})
    except BadInput as error:
        raise BadInput(f"{top.source}: {error}") from None


@contextmanager
def blaming(stage: Table) -> Iterator[None]:
    """Have an error say which stage it is about."""
    try:
        yield
    except BadInput as error:
        raise stage.refuse(None, f"stage {stage.name}: {error}") from None


def _check_top(top: Table) -> None:
    for key in top.values:
        if _spelled(key) in _KEYWORDS.keys() - _OF_THE_WHOLE:
            raise top.refuse(key, f"{key} belongs under [defaults], or under a [stages.NAME]")
        if key not in (known := ("stages", "defaults", *_OF_THE_WHOLE)):
            raise top.refuse(key, f"unknown key {key}{suggest(key, known)}")
    if not isinstance(stages := top.values.get("stages"), dict) or not stages:
        raise top.refuse("stages", "give each stage a table of its own, such as [stages.align]")
    try:
        rules.check_names(stages)
    except BadInput as error:
        raise BadInput(f"{top.source}: {error}") from None


def _spelled(key: str) -> str:
    """A key may be written as its flag is, with hyphens."""
    return key.replace("-", "_").removesuffix("_")


def _keywords(table: Table, where: str) -> dict[str, object]:
    """Check each key and value by itself, so that an error can give its line."""
    keywords: dict[str, object] = {}
    for key, value in table.values.items():
        if (keyword := _KEYWORDS.get(_spelled(key))) is None:
            raise table.refuse(key, f"{where}: unknown key {key}{suggest(key, _KEYWORDS)}")
        if keyword in keywords:
            raise table.refuse(key, f"{where}: {key} is given twice, with - and with _")
        if keyword in ("key", "user"):
            raise table.refuse(key, f"{where}: {key} is for the whole pipeline: put it at the top")
        try:
            _check_value(keyword, value)
        except BadInput as error:
            raise table.refuse(key, f"{where}: {error}") from None
        keywords[keyword] = value
    return keywords


def _check_value(keyword: str, value: object) -> None:
    """Python's values are taken loosely: `true` would pass as "True", and a table as its keys."""
    kind = OPTIONS[keyword].value_type if keyword in OPTIONS else value_types.TEXT
    if isinstance(value, Mapping) and "=" not in kind.metavar:
        raise BadInput(f"{keyword} cannot be a table")
    if kind.json is not bool and _holds_a_flag(value):
        raise BadInput(f"{keyword} cannot be true or false. As text, those need quotes")
    if kind.json is bool and not isinstance(value, bool | None):
        raise BadInput(f"{keyword}: {value!r:.80} is not true or false, written without quotes")
    if keyword not in ("items", "columns"):
        submit_arguments.parse({keyword: value}, lazily=False)


def _holds_a_flag(value: object) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return any(map(_holds_a_flag, value)) if isinstance(value, list) else isinstance(value, bool)


def _over(below: Mapping[str, object], above: Mapping[str, object]) -> dict[str, object]:
    merged = {**below, **above}
    for key in below.keys() & above.keys() & set(_SETTINGS):
        both = (*value_types.SETTINGS(below[key] or ()), *value_types.SETTINGS(above[key] or ()))
        merged[key] = list({each.partition("=")[0]: each for each in both}.values())
    return merged


def _parents(stage: Stage, stages: Mapping[str, Stage]) -> Iterator[str]:
    for option in rules.DEPENDENCIES:
        for name in stage.named(option):
            if name in stages:
                yield name
            elif not names_a_job(name):
                key = next((k for k in stage.table.values if _spelled(k) == option), None)
                cause = f"stage {stage.name}: {option}: {rules.unknown(name, stages)}"
                raise stage.table.refuse(key, cause)
