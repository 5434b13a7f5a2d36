"""The plot of a job's results."""

from hypothesis import given, settings
from hypothesis import strategies as st

from runrig_gateway.dashboard import scatter
from runrig_shared.answers.table import Table


def plotted(points, failed=()):
    rows = [
        {"index": n, "x": x, "state": "failed" if n in failed else "succeeded", "y": y}
        for n, (x, y) in enumerate(points)
    ]
    return scatter.scatter(Table(list(rows[0]), ["x"], ["y"], rows, len(rows), []), "x", "y")


def test_only_successes_with_numbers_count_toward_a_mean():
    plot = plotted([("b", 0), ("a", 6), ("a", 10), ("a", None), ("a", "n/a"), ("b", 9)], failed=[5])
    assert plot.across == [(25, "a"), (75, "b")]
    assert (plot.up[0], plot.up[-1]) == ((100, "0"), (0, "10"))
    assert (plot.means, plot.tasks) == ([(25, 20), (75, 100)], 3)


def test_a_random_search_over_powers_of_ten_gets_a_log_scale():
    plot = plotted([(10 ** (-n / 4), n) for n in range(17)])
    assert [words for _, words in plot.across] == ["0.0001", "0.001", "0.01", "0.1", "1"]
    assert not plotted([(n + 1, n) for n in range(500)]).is_log


def test_a_large_sweep_has_few_dots():
    assert 900 < len(plotted([(n % 101, n % 97) for n in range(9000)]).dots) < 1100


NUMBERS = st.floats() | st.integers(-(10**15), 10**15)
PARAMETERS = st.floats(-1e200, 1e200) | st.integers(0, 99)


@settings(max_examples=100)
@given(st.lists(st.tuples(PARAMETERS, NUMBERS), min_size=1, max_size=15))
def test_every_dot_is_inside_the_box(points):
    for dot in plot.dots if (plot := plotted(points)) else ():
        assert 0 <= dot.x <= 100
        assert 0 <= dot.y <= 100
