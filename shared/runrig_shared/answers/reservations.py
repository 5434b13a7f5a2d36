"""Reservations of whole nodes, as listings of nodes and of the load show them."""

from dataclasses import dataclass

from runrig_shared.units import format_time, plural

NAMED = 3


@dataclass(frozen=True)
class Reservation:
    """With no `nodes`, it is maintenance of every trusted node. `end` is null if it has none."""

    job: int
    user: str
    maintenance: bool
    nodes: list[str]
    under_way: bool
    begin: float
    end: float | None


def in_words(each: Reservation, now: float) -> str:
    """Say it of one node, such as "in maintenance for 1h more (job 12)"."""
    if each.under_way:
        what = "in maintenance" if each.maintenance else f"reserved by {each.user}"
        length = f" for {_rounded(each.end - now)} more" if each.end else ""
    else:
        what = "maintenance" if each.maintenance else f"a reservation by {each.user}"
        what += f" begins in {_rounded(each.begin - now)}" if each.begin > now else " is due"
        length = f", for {_rounded(each.end - each.begin)}" if each.end else ""
    return f"{what}{length} (job {each.job})"


def names(each: Reservation) -> str:
    if len(each.nodes) > NAMED:
        return plural(len(each.nodes), "node")
    return ", ".join(each.nodes) or "every trusted node"


def with_nodes(each: Reservation, now: float) -> str:
    return f"{names(each)}: {in_words(each, now)}"


def _rounded(seconds: float) -> str:
    return format_time(max(1, round(seconds)))
