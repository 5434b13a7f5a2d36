"""Events that the monitor publishes."""

from typing import Literal

from runrig_shared import keys
from runrig_shared.events.base import Count, Event, Word


class SitesWanted(Event):
    """Where could this job's ranks run now? Answered by `sites-found`, which may be lost."""

    job: Count
    task: Count

    @property
    def key(self) -> str:
        return keys.inbox("orchestrator")


class ContractBroken(Event):
    """Sent again until the attempt ends. `report` changes only what `why` says."""

    job: Count
    task: Count
    attempt: Count
    action: Literal["report", "cancel", "migrate"]
    reason: str  # a phrase that names the rank or the link; empty once it is kept again
    avoid: tuple[Word, ...] = ()  # nodes that a migration must leave

    @property
    def key(self) -> str:
        return keys.inbox("orchestrator")


class IterationsTaken(Event):
    """This many of a rank's reports are durable at the monitor, or are not wanted."""

    node: Word
    job: Count
    task: Count
    attempt: Count
    count: Count

    @property
    def key(self) -> str:
        return keys.to_node(self.node)
