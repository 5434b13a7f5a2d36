"""The manual is complete, up to date, and linked together."""

import re

import pytest

from benchmarks import chart
from runrig_gateway.api.routes import ROUTERS
from tests.docs.pages import DOCS, FENCE, PAGES, name
from tests.support.paths import ROOT
from tools import manual


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    """Yield the file and the anchor of each link within the repository."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^#)]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", manual.PAGES, ids=name)
def test_a_generated_page_is_up_to_date(page):
    assert page.read_text() == manual.render(page), "run `make docs`"


def test_every_route_is_described():
    text = (DOCS / "reference/http.md").read_text()
    routes = (route for router in ROUTERS for route in router.routes)
    names = (f"{m} {route.path}" for route in routes for m in getattr(route, "methods", ["WS"]))
    assert not [each for each in names if f"`{each}`" not in text]


def test_links_and_anchors_resolve():
    broken = [
        f"{name(page)}: {target}#{anchor}"
        for page in {*ROOT.glob("*.md"), *PAGES}
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    assert set(DOCS.rglob("*.md")) - {target for target, _ in links(index)} == {index}


def test_the_chart_shows_the_table_and_each_miss_is_in_bold():
    rows = chart.ratios(page := chart.PAGE.read_text())
    assert chart.CHART.read_text() == chart.draw(rows), "run `python -m benchmarks.chart`"
    misses = [f"{ratio:g}" for _, ratio, target in rows if ratio < target]
    assert re.findall(r"\| \*\*([\d.]+)\*\* \|", page) == misses
