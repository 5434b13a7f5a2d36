"""Draws the ratios in docs/explanation/performance.md: `python -m benchmarks.chart`."""

import math
import re
from html import escape
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs/explanation/performance.md"
CHART = PAGE.with_suffix(".svg")
WIDTH, LABELS, ROW, TOP = 760, 330, 26, 34
TICKS = (0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200)
MET, MISSED, INK = "#2b7bba", "#d9822b", "#24292f"


def ratios(page):
    """(words, Runrig's speed over the peer's, the target) for each row of the first table."""
    table = re.search(r"^\|.*?\n\n", page, re.MULTILINE | re.DOTALL)[0]
    rows = [[cell.strip(" *") for cell in row.split("|")[1:-1]] for row in table.splitlines()[2:-1]]
    return [
        (f"{work} / {peer}".replace("`", ""), float(ratio), float(target))
        for work, peer, ratio, target in rows
    ]


def across(ratio):
    part = math.log(ratio / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return round(LABELS + 20 + part * (WIDTH - LABELS - 70), 1)


def text(x, y, words, anchor):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def line(x, top, bottom, colour, width=1):
    return f'<path d="M{x} {top}V{bottom}" stroke="{colour}" stroke-width="{width}"/>'


def draw(rows):
    bottom = TOP + ROW * len(rows)
    title = "Runrig's speed over the peer's. A black mark is the target, and orange is a miss."
    parts = [text(WIDTH / 2, 20, title, "middle")]
    for tick in TICKS:
        parts.append(line(across(tick), TOP, bottom, "#8c959f" if tick == 1 else "#e1e4e8"))
        parts.append(text(across(tick), bottom + 16, f"{tick:g}", "middle"))
    for number, (words, ratio, target) in enumerate(rows):
        y, (left, right) = TOP + ROW * number, sorted((across(1), across(ratio)))
        parts += [
            text(LABELS, y + 17, words, "end"),
            f'<rect x="{left}" y="{y + 6}" width="{max(2, right - left):.1f}" height="14" '
            f'fill="{MET if ratio >= target else MISSED}"/>',
            line(across(target), y + 3, y + 23, INK, 2),
            text(max(right, across(target)) + 6, y + 17, f"{ratio:g}", "start"),
        ]
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 26}" '
        f'font-family="sans-serif" font-size="13" fill="{INK}">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(draw(ratios(PAGE.read_text())))
