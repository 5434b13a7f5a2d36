"""The configuration file. Plain dataclasses, so that the client can check one without pydantic."""

import difflib
import re
import tomllib
from collections.abc import Callable, Collection
from dataclasses import dataclass

from runrig_shared.errors import BadInput
from runrig_shared.units import parse_size, parse_time


def _time_from(least: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        if (seconds := parse_time(text)) < parse_time(least):
            raise BadInput(f"{text!r} is too short: the least is {least}")
        return seconds

    return parse


_CLUSTER_KEYS: dict[str, tuple[str, Callable[[str], float]]] = {
    "node_timeout": ("60s", _time_from("1s")),
    "reserved_memory": ("1G", parse_size),
    "keep_finished": ("30d", _time_from("1s")),
}


@dataclass(frozen=True)
class Config:
    node_timeout: float
    reserved_memory: int
    keep_finished: float
    written: dict[str, dict[str, str]]  # every key, defaults included, as the file spells values

    def as_toml(self) -> str:
        return "\n".join(
            f"[{table}]\n" + "".join(f'{key} = "{value}"\n' for key, value in keys.items())
            for table, keys in self.written.items()
        )


def parse_config(text: str, source: str = "configuration", besides: Collection[str] = ()) -> Config:
    """`besides` names tables that the caller reads for itself."""
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{source} is not valid TOML: {error}") from None

    def refuse(key: str, cause: str) -> BadInput:
        found = re.search(rf"(?m)^[ \t\[]*(?:\w+\.)?[\"']?{re.escape(key)}\b", text)
        line = text.count("\n", 0, found.start()) + 1 if found else None
        return BadInput(f"{source}{f', line {line}' if line else ''}: {cause}")

    for name in document:
        if name in _CLUSTER_KEYS:
            raise refuse(name, f"{name} belongs under [cluster]")
        if name != "cluster" and name not in besides:
            raise refuse(name, f"unknown table [{name}]{suggest(name, ['cluster', *besides])}")
    cluster = document.get("cluster", {})
    if not isinstance(cluster, dict):
        raise refuse("cluster", "cluster must be a table: write [cluster]")

    written = {key: default for key, (default, _) in _CLUSTER_KEYS.items()}
    for key, value in cluster.items():
        if key not in _CLUSTER_KEYS:
            raise refuse(key, f"unknown key {key} in [cluster]{suggest(key, _CLUSTER_KEYS)}")
        try:
            _CLUSTER_KEYS[key][1](str(value))
        except BadInput as error:
            raise refuse(key, f"{key}: {error}") from None
        written[key] = value.strip()

    values = {key: parse(written[key]) for key, (_, parse) in _CLUSTER_KEYS.items()}
    return Config(
        node_timeout=values["node_timeout"],
        reserved_memory=int(values["reserved_memory"]),
        keep_finished=values["keep_finished"],
        written={"cluster": written},
    )


def suggest(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name.lower(), known, n=1)
    return f": did you mean {close[0]}?" if close else f": the known ones are {', '.join(known)}"
