"""How far a node is trusted, and its daily quota. Both follow from its track record."""

from dataclasses import dataclass, field
from typing import NamedTuple

from runrig_shared.config.untrusted import Untrusted
from runrig_shared.events.apps import Pace
from runrig_shared.events.orchestrator import Finding
from runrig_shared.events.untrusted import Offence, Trust
from runrig_shared.scheduling import speeds

MAX_VERSIONS = 100  # Past this, the version that has gone longest without a result is forgotten.


class Streak(NamedTuple):
    """Valid results in a row, with one app version."""

    valid: int = 0
    compared: int = 0  # Those that matched another result: a quorum of 1 passes anything.
    turnaround: Pace = Pace()


@dataclass
class TrackRecord:
    """It is stored by the names of its fields."""

    streaks: dict[str, Streak] = field(default_factory=dict)  # the stalest first
    quota: int | None = None  # for each device; None while it is full
    caught: bool = False  # whether it has had an invalid result since its last match
    findings: dict[Finding, int] = field(default_factory=dict)
    offences: dict[Offence, int] = field(default_factory=dict)
    longest_streak: int = 0  # with any one version

    def __post_init__(self) -> None:
        """An earlier release stored only the present streaks."""
        self.longest_streak = max([self.longest_streak, *(s[0] for s in self.streaks.values())])

    def add(self, rules: Untrusted, finding: Finding, version: str, turnaround: float) -> None:
        self.findings[finding] = self.findings.get(finding, 0) + 1
        self.streaks[version] = _after(self.streaks.pop(version, Streak()), finding, turnaround)
        self.longest_streak = max(self.longest_streak, self.streaks[version].valid)
        if len(self.streaks) > MAX_VERSIONS:
            del self.streaks[next(iter(self.streaks))]
        self.caught = finding == "invalid" or (self.caught and finding != "valid")
        quota = self.quota_under(rules)
        if finding == "invalid":
            quota //= 2
        elif finding in ("error", "missed"):
            quota -= 1
        elif not self.caught:
            quota *= 2
        self.quota = max(1, quota) if quota < rules.daily_quota else None

    def quota_under(self, rules: Untrusted) -> int:
        return min(self.quota or rules.daily_quota, rules.daily_quota)


def _after(streak: Streak, finding: Finding, turnaround: float) -> Streak:
    pace = speeds.add_sample(streak.turnaround, turnaround)
    if finding == "alone":
        return streak._replace(turnaround=pace)
    if finding == "valid":
        return Streak(streak.valid + 1, streak.compared + 1, pace)
    if finding == "unchecked":
        return Streak(streak.valid + 1, streak.compared, pace)
    return Streak(0, 0, streak.turnaround if finding == "error" else pace)


def daily_limit(rules: Untrusted, record: TrackRecord, cpus: int, gpus: int) -> int | None:
    """A quota that has fallen to 1 is one task a day, however large the node."""
    if not rules.daily_quota:
        return None
    quota = record.quota_under(rules)
    return 1 if quota == 1 else quota * (min(max(cpus, 1), rules.quota_cpus) + gpus)


def judge(rules: Untrusted, record: TrackRecord, version: str) -> Trust:
    valid, compared, turnaround = record.streaks.get(version, Streak())
    limit = rules.max_turnaround
    slow = limit is not None and turnaround.samples > speeds.MEASURED and turnaround.mean > limit
    full_quota = record.quota_under(rules) == rules.daily_quota
    return Trust(
        depth=_round_down(max(1, valid - rules.trust_after)),
        reliable=valid >= rules.trust_after and full_quota and not slow,
        checked=1 / _round_down(compared) if compared >= rules.trust_after else 1.0,
    )


def is_scaled(rules: Untrusted, record: TrackRecord, version: str) -> bool:
    """Whether its claims of credit are corrected by its own pace."""
    return record.streaks.get(version, Streak()).valid >= rules.trust_after


def _round_down(count: int) -> int:
    """Exact up to 16, then rounded down by under an eighth: each change is news to schedulers."""
    spare = max(0, count.bit_length() - 4)
    return count >> spare << spare
