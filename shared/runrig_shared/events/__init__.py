"""Every event, in a module for each publisher. Importing this package registers them all."""

from runrig_shared.events import (  # noqa: F401
    agent,
    census,
    feeder,
    gateway,
    monitor,
    orchestrator,
    results,
    runtime,
    scheduler,
    storage,
    use,
    views,
)
