"""`--grid`, in each of the forms that it can be given in."""

import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runrig_shared.errors import BadInput
from runrig_shared.job import grid
from runrig_shared.job.grid import GRID

VALUES = st.lists(
    st.text('a1.,"= {}é', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=4
)


@settings(max_examples=60)
@given(st.dictionaries(st.sampled_from(["lr", "a.b", "max-depth", "é"]), VALUES, min_size=1))
def test_text_and_a_mapping_give_every_combination(parameters):
    def quoted(value):
        return '"{}"'.format(value.replace('"', '""'))

    words = [f"{name}={', '.join(map(quoted, values))}" for name, values in parameters.items()]
    parsed = GRID(words)
    assert parsed == GRID(parameters) == GRID(GRID.to_json(parsed))
    expected = [[]]
    for values in parameters.values():
        expected = [[*row, value] for row in expected for value in values]
    assert list(grid.rows(parsed)) == expected
    assert (grid.count(parsed), grid.names(parsed)) == (len(expected), tuple(parameters))


def test_pythons_own_values_become_text():
    parsed = GRID({"lr": (0.1, 1e-5), "seed": range(2), "net": "a,b", "on": iter([True])})
    assert dict(parsed) == {
        "lr": ("0.1", "1e-05"),
        "seed": ("0", "1"),
        "net": ("a,b",),
        "on": ("True",),
    }


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("lr", "write NAME=A,B,C"),
        ("lr=", "lr has no values"),
        ("lr=1,,2", "an empty value"),
        ("=1", "cannot be a parameter's name"),
        ("{lr}=1", "cannot be a parameter's name"),
        ("index=1", "has {index} already"),
        (["lr=1", "lr=2"], "lr is given twice"),
        ('lr="1', "check the quotes"),
        ({"lr": [[1, 2]]}, "is not text"),
        ({"lr": ["a\0"]}, "NUL"),
        ({"lr": ["a" * 70_000]}, "limited to 64K"),
        ({"a": ["a" * 60_000], "b": range(20_000)}, "limited to 1G"),
        ({"seed": range(10**30)}, "past the limit of 10,000,000"),
        ({f"p{n}": range(10) for n in range(1000)}, "past the limit of 10,000,000"),
    ],
)
def test_a_bad_grid_is_refused_with_its_cause(given, cause):
    with pytest.raises(BadInput, match=re.escape(cause)):
        GRID(given)


def test_an_endless_iterator_is_refused(monkeypatch):
    monkeypatch.setattr("runrig_shared.limits.MAX_LINES", 100)
    with pytest.raises(BadInput, match="past the limit of 100 "):
        GRID({"seed": itertools.count()})
