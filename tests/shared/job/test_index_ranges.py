import pytest
from hypothesis import given
from hypothesis import strategies as st

from runrig_shared.errors import BadInput
from runrig_shared.job.index_ranges import IndexSet

runs = st.lists(
    st.tuples(st.integers(0, 80), st.integers(0, 20), st.integers(1, 5)), min_size=1, max_size=8
)


def both(parts):
    text = ",".join(f"{first}-{first + length}:{step}" for first, length, step in parts)
    plain = {n for first, length, step in parts for n in range(first, first + length + 1, step)}
    return IndexSet.parse(text), plain


@given(runs, st.integers(0, 110), st.integers(0, 30))
def test_it_behaves_as_a_sorted_set(parts, start, count):
    indices, plain = both(parts)
    assert (list(indices), len(indices)) == (sorted(plain), len(plain))
    assert (start in indices) == (start in plain)
    assert indices.head(count, start) == [n for n in sorted(plain) if n >= start][:count]
    page = IndexSet.page(indices.to_runs(), start, count)
    assert page.head(count, start) == indices.head(count, start)
    assert (
        list(IndexSet.parse(str(indices)))
        == list(IndexSet.from_runs(indices.to_runs()))
        == sorted(plain)
    )


@given(runs, runs)
def test_it_splits_and_joins_again(parts, other):
    (indices, plain), (cut, cut_plain) = both(parts), both(other)
    inside, outside = indices.within(cut.spelled_out()), indices.without(cut.spelled_out())
    assert (set(inside), set(outside)) == (plain & cut_plain, plain - cut_plain)
    assert set(indices.without(inside)) == set(outside)
    assert sorted(indices.among(cut_plain)) == sorted(plain & cut_plain)
    assert list(inside.joined(outside)) == sorted(plain)


def test_a_huge_range_is_never_spelled_out():
    indices = IndexSet.parse("0-999999999999:3").without(IndexSet.parse("10-500000000000"))
    assert indices.head(3, 6) == [6, 9, 500000000001]
    assert len(indices.to_runs()) == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("10-1", "runs backward: write 1-10"),
        ("1-5:0", "step of 0"),
        ("1..5", "not a range"),
        ("-3", "not a range"),
        ("1,", "not a range"),
        ("1-900000,5-800000", "overlap"),
    ],
)
def test_a_wrong_range_is_refused(text, cause):
    with pytest.raises(BadInput, match=cause):
        IndexSet.parse(text)
