"""Formats figures, times and users' text for pages."""

import re
import shlex
import time
from collections.abc import Callable
from typing import Any

from markupsafe import Markup, escape

from runrig_shared.answers import reservations
from runrig_shared.units import format_size, format_time, plural

# Controls, the marks that reorder text, and bytes that were not UTF-8.
_HIDDEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURING = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def visible(text: str) -> str:
    """Escape the characters that would hide or reorder text."""
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text)


def as_a_terminal_shows(data: bytes) -> str:
    """Drop colours, and all but the last state of a progress bar."""
    text = _COLOURING.sub("", data.decode(errors="replace"))
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


def words(text: str) -> Markup:
    """Escape a service's message, and mark what is between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def number(value: float) -> str:
    if value == int(value) or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.2g}" if 0.001 <= abs(value) < 1 else f"{value:.1f}".removesuffix(".0")


def short(value: float) -> str:
    """Shorten a number for an axis."""
    for size, letter in ((1e9, "bn"), (1e6, "M"), (1e4, "k")):
        if value >= size:
            return number(value / (1e3 if letter == "k" else size)) + letter
    return number(value)


def size(value: float) -> str:
    return format_size(int(value)) if value >= 1 else "0"


def percent(part: float, whole: float = 1.0) -> str:
    value = 100 * part / whole if whole else 0.0
    if 0 < value < 0.05:
        return "<0.1%"
    return f"{value:.1f}%" if 0 < value < 9.95 or 99.5 <= value < 99.95 else f"{value:.0f}%"


def ago(moment: float) -> Markup:
    seconds = time.time() - moment
    coarse = format_time(round(abs(seconds)) if abs(seconds) < 60 else abs(seconds) // 60 * 60)
    text = "now" if abs(seconds) < 1 else f"{coarse} ago" if seconds > 0 else f"in {coarse}"
    return Markup('<time datetime="{}">{}</time>').format(_iso(moment), text)


def clock(moment: float) -> Markup:
    """Show a moment in UTC, which the script then changes to the reader's own zone."""
    text = _iso(moment)[:19].replace("T", " ")
    return Markup('<time class="clock" datetime="{}">{} UTC</time>').format(_iso(moment), text)


def took(began: float | None, ended: float | None = None) -> str:
    if not began:
        return ""
    return format_time(max(0, ended - began if ended else round(time.time() - began)))


def _iso(moment: float) -> str:
    """The moment is clamped, since a node's clock may say anything."""
    moment = min(max(moment, 0), 2**35)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment)) + f".{int(moment % 1 * 1e3):03}Z"


FILTERS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (words, number, size, percent, ago, clock, took, plural)},
    "duration": format_time,
    "command": shlex.join,
    "reservation": lambda each: reservations.in_words(each, time.time()),
    "reserved_nodes": reservations.names,
}
