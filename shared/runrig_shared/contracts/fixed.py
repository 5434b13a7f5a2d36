"""`fixed:2s`: every iteration takes the same time, wherever it runs."""

from dataclasses import dataclass

from runrig_shared.contracts.hosts import Hosts
from runrig_shared.contracts.model import Model, Prediction
from runrig_shared.contracts.settings import Settings
from runrig_shared.errors import BadInput
from runrig_shared.units import parse_time


@dataclass(frozen=True)
class Fixed(Model):
    seconds: float
    iterations: int | None = None

    def predict(self, iteration: int, hosts: Hosts) -> Prediction:
        return Prediction(self.seconds)


def parse(text: str) -> Fixed:
    settings = Settings(text, ("time", "iterations"), bare="time")
    if (seconds := parse_time(settings.text("time"))) < 1e-6:
        raise BadInput("an iteration's time must be more than 0")
    return Fixed(seconds, settings.optional_count("iterations"))
