"""The drawing of a pipeline."""

import re
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from runrig_gateway.dashboard.graph import HEIGHT, WIDTH, lay_out
from runrig_shared.answers.pipelines import Stage


@settings(max_examples=40)
@given(st.lists(st.sets(st.integers(0, 7), max_size=3), min_size=1, max_size=8))
def test_boxes_are_apart_and_arrows_join_them_and_cross_none(parents):
    stages = [
        Stage(str(n), None, [str(each) for each in of if each < n], [], [], [])
        for n, of in enumerate(parents)
    ]
    graph = lay_out(stages)
    at = {box.stage.name: (box.x, box.y) for box in graph.boxes}
    assert all(x + WIDTH <= graph.width and 0 <= y <= graph.height - HEIGHT for x, y in at.values())
    assert all(x != u or abs(y - v) > HEIGHT for (x, y), (u, v) in combinations(at.values(), 2))
    edges = [(at[parent], at[stage.name]) for stage in stages for parent in stage.parents]
    for (source, target), arrow in zip(edges, graph.arrows, strict=True):
        assert arrow.path.startswith(f"M{source[0] + WIDTH},{source[1] + HEIGHT // 2}H")
        *crossed, end = (
            (int(x), int(y)) for y, x in re.findall(r",(\d+)H(\d+)(?=H|$)", arrow.path)
        )
        assert end == (target[0], target[1] + HEIGHT // 2)
        assert not any(x == u and v <= y <= v + HEIGHT for x, y in crossed for u, v in at.values())
