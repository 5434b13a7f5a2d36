"""Reads and writes times, sizes and lists as Slurm does. Bad text raises ValueError."""

import functools
import itertools
import os
import re
import signal
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta

MEGABYTE = 1 << 20
MOST_HOSTS = 65_536

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DAYS = {"today": 0, "yesterday": -1, "tomorrow": 1}
_CLOCKS = {
    "midnight": "0:0",
    "elevenses": "11:0",
    "noon": "12:0",
    "fika": "15:0",
    "teatime": "16:0",
}
_MOMENT = re.compile(
    rf"""(?P<day> {"|".join(_DAYS)} | \d{{4}}-\d\d?-\d\d?
    | \d\d?[/.]\d\d?(?:[/.]\d\d)? | (?:\d\d){{2,3}} )?
    [-t\ ]? (?P<clock> {"|".join(_CLOCKS)} | \d\d?:\d\d(?::\d\d)? | \d\d?(?=\ ?[ap]m) )?
    \ ? (?P<half> [ap]m )?""",
    re.ASCII | re.VERBOSE,
)


def time_limit(text: str) -> int | None:
    """Return seconds, rounded up to a minute, or None for no limit. A bare number is minutes."""
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return None
    if not (found := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text, re.ASCII)):
        raise ValueError(text)
    parts = [int(part) for part in found[2].split(":")]
    worths = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = 86400 * int(found[1] or 0) + sum(p * w for p, w in zip(parts, worths, strict=False))
    return -(-seconds // 60) * 60 or None


def size(text: str) -> int:
    """Return bytes, rounded up to a megabyte. A bare number is megabytes."""
    if not (found := re.fullmatch(r"(\d{1,15})(?:([KMGT])(?:i?B)?)?", text, re.ASCII | re.I)):
        raise ValueError(text)
    exact = int(found[1]) << 10 * (1 + "KMGT".index((found[2] or "M").upper()))
    return -(-exact // MEGABYTE) * MEGABYTE


def count(text: str) -> int:
    if not re.fullmatch(r"\d{1,9}", text, re.ASCII) or not int(text):
        raise ValueError(text)
    return int(text)


def signal_number(name: str | None) -> int:
    return int(signal.Signals.__members__.get(name, 0)) if name else 0


def moment(text: str, ahead: bool = False) -> float:
    """Read a local date or time, and return Unix time.

    A time with no day is today's. With `ahead`, one that has passed is tomorrow's.
    """
    text, now = text.strip().lower(), datetime.now()
    if found := re.fullmatch(r"now(?:([-+]\d{1,9})\s*([a-z]*))?", text):
        unit = found[2] or "s"
        if unit[0] not in _SECONDS:
            raise ValueError(text)
        return time.time() + int(found[1] or 0) * _SECONDS[unit[0]]
    if not text or not (found := _MOMENT.fullmatch(text)):
        raise ValueError(text)
    day, clock = _day(found["day"], now.date(), ahead), found["clock"] or "0:0"
    hour, minute, second = map(int, [*_CLOCKS.get(clock, clock).split(":"), "0", "0"][:3])
    if found["half"]:
        hour = hour % 12 + (12 if found["half"] == "pm" else 0)
    when = datetime(day.year, day.month, day.day, hour, minute, second)
    is_past = ahead and not found["day"] and when <= now
    return (when + timedelta(days=is_past)).timestamp()


def future_moment(text: str) -> float:
    return moment(text, ahead=True)


def _day(text: str | None, today: date, ahead: bool) -> date:
    if text is None or text in _DAYS:
        return today + timedelta(_DAYS.get(text or "", 0))
    if "-" in text:
        return date(*map(int, text.split("-")))
    month, day, *year = map(int, re.findall(r"\d{1,2}", text))
    found = date(2000 + year[0] if year else today.year, month, day)
    is_wrong_way = found < today if ahead else found > today
    return found.replace(found.year + (1 if ahead else -1)) if is_wrong_way and not year else found


def show_moment(seconds: float | None, otherwise: str) -> str:
    return _show_second(int(seconds)) if seconds else otherwise


@functools.lru_cache(64)  # Many of a sweep's tasks start in the same second.
def _show_second(seconds: int) -> str:
    form = os.environ.get("SLURM_TIME_FORMAT", "standard")
    if form == "relative":
        form = _relative_form(date.fromtimestamp(seconds))
    return time.strftime(form if "%" in form else "%Y-%m-%dT%H:%M:%S", time.localtime(seconds))


def _relative_form(day: date) -> str:
    days = (day - date.today()).days
    if near := {-1: "Ystday %H:%M", 0: "%H:%M:%S", 1: "Tomorr %H:%M"}.get(days):
        return near
    return "%-d %b %Y" if abs(days) > 365 else "%a %H:%M" if 1 < days < 7 else "%-d %b %H:%M"


def show_time(seconds: float, padded: bool = False) -> str:
    """Write 1-02:03:04, and below a day 2:03:04 or 3:04; or if padded, 02:03:04."""
    days, rest = divmod(max(0, int(seconds)), 86400)
    whole = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    if days or padded:
        return f"{days}-{whole}" if days else whole
    return whole.removeprefix("00:").removeprefix("0")


def show_size(size: int) -> str:
    amount, units = size // MEGABYTE, "MGTP"
    while amount and not amount % 1024 and len(units) > 1:
        amount, units = amount // 1024, units[1:]
    return f"{amount}{units[0]}"


def show_in_unit(size: int, unit: str) -> str:
    """Write a size as `sacct --units` does."""
    amount = size / (1 << 10 * (1 + "KMGTP".index(unit)))
    return f"{amount:.2f}".removesuffix(".00") + unit


def ranges(text: str) -> list[range]:
    """Read a list such as 1,5-9,10-90:10."""
    found = []
    for part in text.split(","):
        each = re.fullmatch(r"(\d{1,15})(?:-(\d{1,15})(?::(\d{1,15}))?)?", part, re.ASCII)
        if not each:
            raise ValueError(text)
        found.append(range(int(each[1]), int(each[2] or each[1]) + 1, int(each[3] or 1)))
    if not all(found):
        raise ValueError(text)
    return found


def show_ranges(spans: Iterable[range]) -> str:
    """Write ranges that are in order, joining those that touch."""
    joined: list[range] = []
    for span in (range(s[0], s[0] + 1) if len(s) == 1 else s for s in spans if s):
        if joined and joined[-1].step == span.step == 1 and joined[-1].stop == span.start:
            span = range(joined.pop().start, span.stop)
        joined.append(span)
    return ",".join(_first_to_last(s) + (f":{s.step}" if s.step > 1 else "") for s in joined)


def _first_to_last(run: Sequence[object]) -> str:
    return f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}"


def hosts(text: str) -> list[str]:
    """Expand a list such as a[01-03,7],b."""

    def choices(part: str) -> Iterator[str]:
        if not part.startswith("["):
            yield part
            return
        for word in part[1:-1].split(","):
            width = len(word.partition("-")[0])
            yield from (f"{n:0{width}}" for n in itertools.islice(ranges(word)[0], MOST_HOSTS + 1))

    word = r"(?:[^][,\s]|\[[^][]*\])+"
    if re.sub(word, "", text).strip(", \n"):
        raise ValueError(text)
    names = (
        "".join(chosen)
        for each in re.findall(word, text)
        for chosen in itertools.product(*map(choices, re.split(r"(\[[^]]*\])", each)))
    )
    if len(found := list(itertools.islice(names, MOST_HOSTS + 1))) > MOST_HOSTS:
        raise ValueError(text)
    return found


def show_hosts(names: Iterable[str]) -> str:
    """Keep the order, and join neighbours that differ only in a final number."""
    words = []
    split = (re.fullmatch(r"(.*?)(\d{0,15})", name, re.DOTALL) for name in names)
    parts = [(found[1], found[2]) for found in split if found]
    for (stem, numbered), group in itertools.groupby(parts, lambda p: (p[0], bool(p[1]))):
        numbers = [number for _, number in group]
        if not numbered or len(numbers) == 1:
            words += [stem + number for number in numbers]
            continue
        runs = [[numbers[0]]]
        for number in numbers[1:]:
            if number == f"{int(runs[-1][-1]) + 1:0{len(runs[-1][0])}}":
                runs[-1].append(number)
            else:
                runs.append([number])
        words.append(f"{stem}[{','.join(map(_first_to_last, runs))}]")
    return ",".join(words)
