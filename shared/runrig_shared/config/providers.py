"""The providers: each starts nodes of one shape, through Slurm or by a command of its own."""

import re
from dataclasses import dataclass, replace

from runrig_shared import limits
from runrig_shared.config import table as values
from runrig_shared.config.table import Table, setting
from runrig_shared.errors import BadInput
from runrig_shared.units import parse_time

MAX_PROVIDERS, MAX_NODES = 100, 10_000
PRIVATE = ("start", "stop", "ssh", "setup", "options")  # These may hold a password.

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,39}")  # It begins a node's name, and a machine's.
_OF_A_KIND = {
    "command": ("start", "stop"),
    "slurm": ("partition", "account", "options", "ssh", "setup", "program", "poll"),
}


def _text(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise BadInput("it must be text, in quotes")
    return value


def _words(value: object) -> tuple[str, ...]:
    return tuple(map(_text, values.texts(value)))


def _word_or_words(value: object) -> tuple[str, ...]:
    return _words([value] if isinstance(value, str) else value)


def _labels(value: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict) or len(value) > limits.MAX_LABELS:
        raise BadInput(
            f'it must be a table of up to {limits.MAX_LABELS}, such as {{ disk = "ssd" }}'
        )
    if any(max(len(key), len(_text(text))) > limits.MAX_NAME for key, text in value.items()):
        raise BadInput(f"a label's key and value are at most {limits.MAX_NAME} characters")
    return tuple(value.items())


def _counts(value: object) -> tuple[tuple[str, int], ...]:
    if not isinstance(value, dict) or len(value) > limits.MAX_RESOURCES:
        raise BadInput("it must be a table, such as { scratch = 500 }")
    return tuple((values.name(key), values.whole(count)) for key, count in value.items())


@dataclass(frozen=True)
class Provider:
    name: str = ""
    kind: str = setting(values.one_of(*_OF_A_KIND))
    max_nodes: int = setting(values.whole_between(0, MAX_NODES))
    cpus: int = setting(values.cpu_count)
    memory: int | None = setting(values.memory)
    gpus: int = setting(values.whole_between(0, limits.MAX_GPUS), unset=0)
    gpu_model: str = setting(_text, unset="")
    labels: tuple[tuple[str, str], ...] = setting(_labels, unset=())
    resources: tuple[tuple[str, int], ...] = setting(_counts, unset=())
    shared_paths: tuple[str, ...] = setting(_words, unset=())
    shared_account: bool = setting(values.flag, unset=False)
    owner: str | None = setting(values.name)
    idle_exit: float = setting(values.time_from("1s"), unset=parse_time("5m"))
    join_timeout: float = setting(values.time_from("1s"), unset=parse_time("15m"))
    time: float | None = setting(values.time_from("10s"))  # It is each node's lifetime.
    start: tuple[str, ...] = setting(_words, unset=())
    stop: tuple[str, ...] = setting(_words, unset=())
    partition: str = setting(_text, unset="")
    account: str = setting(_text, unset="")
    options: tuple[str, ...] = setting(_words, unset=())
    ssh: tuple[str, ...] = setting(_word_or_words, unset=())
    setup: str = setting(_text, unset="")
    program: tuple[str, ...] = setting(_word_or_words, unset=())
    poll: float = setting(values.time_from("1s"), unset=parse_time("30s"))


def read_providers(table: Table) -> dict[str, Provider]:
    return {each.name: _read(each) for each in table.tables(MAX_PROVIDERS)}


def _read(table: Table) -> Provider:
    provider, name = table.read(Provider), table.name
    if not _NAME.fullmatch(name):
        raise table.refuse(None, "a provider's name is up to 40 letters, digits and '-'")
    own = ("time", "memory") if provider.kind == "slurm" else ("start",)
    for key in ("kind", "max_nodes", "cpus", *own):
        if table.values.get(key, []) == []:
            raise table.refuse(None, f"[providers.{name}] needs {key}")
    for kind, keys in _OF_A_KIND.items():
        for key in (key for key in keys if key in table.values and kind != provider.kind):
            raise table.refuse(key, f'{key} is for kind = "{kind}"')
    return replace(provider, name=name)
