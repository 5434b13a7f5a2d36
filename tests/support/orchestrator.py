"""An orchestrator that a test steps by hand, with its real engine and store."""

from runrig_orchestrator.service import service
from runrig_shared.messaging.codec import Envelope, encode
from runrig_shared.service.core import Now
from runrig_shared.service.engine import Engine


class Stepper:
    def __init__(self, database):
        self.engine = Engine(service(database))
        self.seconds = 1
        self.store = self.engine.service.store

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.store.close()

    @property
    def state(self):
        return self.engine.core.state

    def step(self, *events):
        self.engine.step(
            [encode(Envelope(event)) for event in events], Now(self.seconds, self.seconds)
        )
        assert not self.engine.counters["faults"]

    def wait(self, seconds):
        self.seconds += seconds
        self.step()
