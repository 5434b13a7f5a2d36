"""The names, types and order of a table of results."""

import json
import math

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runrig_gateway.api import table
from runrig_shared import limits
from runrig_shared.errors import BadInput
from runrig_shared.events.views import TaskView


def made(columns, *tasks, sort=(), failed=()):
    """Each task is its item and the object that it printed."""
    builder = table.Builder(columns)
    for index, (item, printed) in enumerate(tasks, 1):
        view = TaskView(index, "failed" if index in failed else "succeeded", item, duration=1.0)
        builder.add(view, table.fields_in(json.dumps(printed).encode()))
    return builder.table(sort, None, [])


def column(found, name):
    return [row[name] for row in found.rows]


def test_a_field_never_takes_another_columns_place():
    found = made(
        ("lr", "seed", "state"),
        (("0.1", "1", "Ohio"), {"lr": 0.05, "seed": 1, "index": "x", "result.lr": 7}),
        (("0.2", "2", "Iowa"), {"lr": 0.2, "seed": "2", "state": "done"}),
    )
    assert found.parameters == ["lr", "seed", "item.state"]
    assert found.fields == ["result.result.lr", "result.index", "result.lr", "result.state"]
    assert list(found.rows[0].values()) == [1, 0.1, 1, "Ohio", "succeeded", 1.0, 0.05, "x", 7, None]


@pytest.mark.parametrize(
    ("texts", "cells"),
    [
        (["1", "-2", "1e-3", ".5", "2."], [1, -2, 0.001, 0.5, 2.0]),
        (["3", "none"], None),
        (["007", "8"], None),
        (["1.1", "1.10"], None),
        (["12345678901234567890"], None),
        (["nan", "1"], None),
        (["1e999"], None),
        (["1_000"], None),
    ],
)
def test_a_parameter_is_numbers_only_if_nothing_is_lost(texts, cells):
    found = made(("p",), *(((text,), {}) for text in texts))
    assert repr(column(found, "p")) == repr(cells or texts)


def test_nested_objects_are_flattened_unless_that_would_lose_a_field():
    assert table.fields_in(b'{"a": {"b": {"c": 1}, "d": [1, "x"]}}') == {
        "a.b.c": 1,
        "a.d": '[1, "x"]',
    }
    assert table.fields_in(b'{"a.b": 1, "a": {"b": 2}}') == {"a.b": 1, "a": '{"b": 2}'}


@pytest.mark.parametrize(
    "line", [b"", b"0.9", b"[{}]", b"{'a': 1}", b'{"a": "\xff"}', b'{"a":' * 10**5], ids=len
)
def test_a_line_that_is_not_an_object_has_no_fields(line):
    assert table.fields_in(line) is None


def test_what_cannot_be_ranked_comes_last_in_either_direction():
    scores = [math.nan, 10, None, "n/a", -math.inf, 9.5, 99]
    tasks = [(None, {"score": score}) for score in scores]
    assert column(made((), *tasks, sort=["score"], failed=[7]), "index") == [5, 6, 2, 4, 1, 3, 7]
    assert column(made((), *tasks, sort=["-score"], failed=[7]), "index") == [2, 6, 5, 4, 1, 3, 7]


def test_later_columns_break_ties():
    tasks = [((a, b), {}) for a in ("10", "9", "none") for b in ("1", "2")]
    for sort in (["a", "-b"], ["a,-b"]):
        assert column(made(("a", "b"), *tasks, sort=sort), "index") == [4, 3, 2, 1, 6, 5]
    with pytest.raises(BadInput, match="no column 'stat' to sort by: did you mean state"):
        made(("a", "b"), *tasks, sort=["-stat"])


def test_a_table_is_bounded_though_each_task_has_fields_of_its_own(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_CELLS", 1000)
    with pytest.raises(BadInput, match="choose fewer tasks"):
        made((), *((None, {f"field{n}": n}) for n in range(40)))


NAMES = st.sampled_from(["a", "b", "a.b", "index", "result.a", "", "\ud800"])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.just(10**400) | NAMES
VALUES = st.recursive(LEAVES, lambda x: st.lists(x) | st.dictionaries(NAMES, x), max_leaves=6)


@settings(max_examples=60)
@given(st.lists(st.dictionaries(NAMES, VALUES), max_size=4))
def test_whatever_tasks_print_gives_flat_rows_that_can_be_sorted_and_sent(printed):
    tasks = [((str(n),), each) for n, each in enumerate(printed)]
    names = made(("a",), *tasks).columns
    found = made(("a",), *tasks, sort=names[::-1])
    assert sorted(column(found, "a")) == list(range(len(printed)))
    for row in msgpack.unpackb(msgpack.packb(found.rows)):
        assert list(row) == names
        assert not any(isinstance(cell, list | dict) for cell in row.values())
