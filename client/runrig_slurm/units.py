"""Reads and writes times, sizes and lists as Slurm does. Bad text raises ValueError."""

import functools
import itertools
import re
import signal
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta

MEGABYTE = 1 << 20
MOST_HOSTS = 65_536

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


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


def moment(text: str) -> float:
    """Read a local date or time, and return Unix time."""
    if found := re.fullmatch(r"now(?:([-+]\d{1,9})([a-z]*))?", text.lower()):
        unit = found[2] or "s"
        if unit[0] not in _SECONDS:
            raise ValueError(text)
        return time.time() + int(found[1] or 0) * _SECONDS[unit[0]]
    days = {"today": 0, "yesterday": -1, "tomorrow": 1}
    if text.lower() in days:
        text = str(date.today() + timedelta(days[text.lower()]))
    return datetime.fromisoformat(f"{date.today()}T{text}" if ":" in text[:3] else text).timestamp()


def show_moment(seconds: float | None, otherwise: str) -> str:
    return _show_second(int(seconds)) if seconds else otherwise


@functools.lru_cache(64)  # Many of a sweep's tasks start in the same second.
def _show_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(seconds))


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
