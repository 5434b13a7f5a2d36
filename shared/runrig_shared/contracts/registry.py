"""The models that `--contract` can name."""

from collections.abc import Callable

from runrig_shared.config.table import suggest
from runrig_shared.contracts import fixed, learned, lu
from runrig_shared.contracts.model import Model
from runrig_shared.errors import BadInput

# By name: what reads the text after the colon, and an example for messages.
MODELS: dict[str, tuple[Callable[[str], Model], str]] = {
    "lu": (lu.parse, "lu:n=8000,nb=200"),
    "fixed": (fixed.parse, "fixed:2s or fixed:2s,iterations=500"),
    "learned": (learned.parse, "learned or learned:first=10,iterations=500"),
}


def parse(text: str) -> Model:
    """`NAME` or `NAME:SETTINGS`. A bare time means `fixed:TIME`."""
    spec = text.strip()
    if not spec:
        raise BadInput(f"the contract is empty: name one of the models {', '.join(MODELS)}")
    name, _, settings = ("fixed", "", spec) if spec[0] in "-.0123456789" else spec.partition(":")
    if (name := name.strip().lower()) not in MODELS:
        raise BadInput(f"unknown model {name[:80]!r} in the contract{suggest(name, MODELS)}")
    read, example = MODELS[name]
    try:
        return read(settings)
    except BadInput as error:
        raise BadInput(f"in the contract {spec[:80]!r}, {error} (such as {example})") from None
