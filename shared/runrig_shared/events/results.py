"""Results that the orchestrator sends before they are asked for."""

from runrig_shared.events.base import Count
from runrig_shared.events.orchestrator import JobsAdvanced
from runrig_shared.events.views import ResultsListed


class ResultsPushed(JobsAdvanced):
    """An Executor's job has a few new results, or has started calls. Its reader need not ask."""

    dropped: Count  # how many of the job's tasks are cancelled with no result
    listed: ResultsListed
