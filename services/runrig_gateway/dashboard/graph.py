"""Lays a pipeline's stages out in columns, each to the right of those that it depends on."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from runrig_shared.answers.pipelines import Stage

WIDTH, HEIGHT = 208, 84  # of a stage's box, in pixels
GAP, ROW_GAP = 56, 16
LANE = 8  # the height that an arrow takes in a column that it only crosses


class Box(NamedTuple):
    stage: Stage
    x: int
    y: int


class Arrow(NamedTuple):
    path: str
    style: str
    words: str


class Graph(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    arrows: list[Arrow]


# A stage and a column. In a later column than the stage's own, it is where its arrows cross.
Place = tuple[str, int]


def lay_out(stages: Sequence[Stage]) -> Graph:
    """Each stage must come after its parents. No arrow passes behind a box."""
    column: dict[str, int] = {}
    sources: dict[int, dict[Place, list[Place]]] = defaultdict(dict)
    for stage in stages:
        own = column[stage.name] = max((column[each] + 1 for each in stage.parents), default=0)
        sources[own][stage.name, own] = [(each, own - 1) for each in stage.parents]
        for parent in stage.parents:
            for crossed in range(column[parent] + 1, own):
                sources[crossed][parent, crossed] = [(parent, crossed - 1)]

    middle: dict[Place, float] = {}  # Each column is centred on 0.
    height = 0
    for number in sorted(sources):
        # Going by where its arrows come from keeps most of them from crossing.
        pull = {p: fmean([middle[e] for e in of] or [0]) for p, of in sources[number].items()}
        sizes = {
            p: HEIGHT if column[p[0]] == number else LANE
            for p in sorted(pull, key=pull.__getitem__)
        }
        total = sum(sizes.values()) + ROW_GAP * (len(sizes) - 1)
        height, top = max(height, total), -total / 2
        for place, size in sizes.items():
            middle[place], top = top + size / 2, top + size + ROW_GAP
    y = {place: round(at + height / 2) for place, at in middle.items()}

    boxes = [Box(s, _left(column[s.name]), y[s.name, column[s.name]] - HEIGHT // 2) for s in stages]
    arrows = []
    for stage in stages:
        own = column[stage.name]
        for parent in stage.parents:
            places = [*((parent, each) for each in range(column[parent], own)), (stage.name, own)]
            path = _path([(_left(place[1]), y[place]) for place in places])
            arrows.append(Arrow(path, *_meaning(stage, parent)))
    return Graph(_left(len(sources)) - GAP, height, boxes, arrows)


def _left(column: int) -> int:
    return column * (WIDTH + GAP)


def _path(points: Sequence[tuple[int, int]]) -> str:
    """Join the left edges of these places, from the right edge of the first."""
    (x, y), *rest = points
    path = f"M{x + WIDTH},{y}"
    for x, to in rest:
        path += f"H{x - GAP}C{x - GAP // 2},{y} {x - GAP // 2},{to} {x - 6},{to}H{x}"
        y = to
    return path


def _meaning(stage: Stage, parent: str) -> tuple[str, str]:
    files = ", and takes its outputs" if parent in stage.input_from else ""
    if parent in stage.after_each and parent not in stage.after:
        return "each", f"Each task of {stage.name} waits for its counterpart in {parent}{files}"
    if parent in stage.after or files:
        return "all", f"{stage.name} waits for all of {parent} to succeed{files}"
    return "any", f"{stage.name} waits for {parent} to end"
