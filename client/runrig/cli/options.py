"""Options and arguments that several commands share."""

import functools
import os
import re
from collections.abc import Callable
from typing import Any, TypedDict, TypeVar

import click

from runrig_shared.errors import BadInput
from runrig_shared.job import value_types

T = TypeVar("T")
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Parsed(click.ParamType[Any]):
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except BadInput as error:
            self.fail(str(error), param, ctx)


SIZE = Parsed("size", value_types.size)
TIME = Parsed("time", value_types.seconds)
CPUS = Parsed("n", value_types.CPUS)
FILE = click.Path(allow_dash=True, readable=False)

as_json = click.option("--json", "json_output", is_flag=True, help="Print JSON.")


def together(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda f, each: each(f), reversed(decorators), command)


def absolute_paths(ctx: object, param: object, paths: tuple[str, ...]) -> list[str] | None:
    """An empty path clears the list that an agent remembers."""
    return [os.path.abspath(path) for path in paths if path] if paths else None


def labels(ctx: object, param: object, given: tuple[str, ...]) -> dict[str, str] | None:
    for label in given:
        if "=" not in label[1:] or len(label) > 200 or not label.isprintable() or len(given) > 100:
            raise BadInput(
                f"{label!r} is no label: give up to 100 of KEY=VALUE, of up to 200 characters"
            )
    return dict(label.split("=", 1) for label in given) or None


def _resources(ctx: object, param: object, given: tuple[str, ...]) -> dict[str, int] | None:
    """An empty one clears those that an agent remembers."""
    try:
        return dict(value_types.COUNTS([*filter(None, given)])) if given else None
    except BadInput as error:
        raise BadInput(f"--resource: {error}") from None


class Offer(TypedDict, total=False):
    """The options below, as an agent stores them."""

    millicpus: int
    memory: int
    labels: dict[str, str]
    resources: dict[str, int]
    shared_account: bool
    shared_paths: list[str]
    cgroups: bool
    opencl_cpus: bool
    container_runtime: str
    cache_size: int
    min_free_disk: int
    address: str


offer = together(
    click.option(
        "--cpus", "millicpus", type=CPUS, help="CPUs to offer. Default: all that it may use."
    ),
    click.option("--memory", type=SIZE, help="Memory to offer. Default: all but reserved_memory."),
    click.option(
        "--label",
        "labels",
        multiple=True,
        callback=labels,
        metavar="K=V",
        help="Give the node a label, for --require.",
    ),
    click.option(
        "--resource",
        "resources",
        multiple=True,
        callback=_resources,
        metavar="NAME=N",
        help="The node has N of this counted resource, for --uses. '' undoes it.",
    ),
    click.option(
        "--shared-account/--no-shared-account",
        default=None,
        help="If not root, run other users' tasks too, under the agent's own account.",
    ),
    click.option(
        "--shared-path",
        "shared_paths",
        multiple=True,
        callback=absolute_paths,
        metavar="DIR",
        help="This folder is the same one on the submitters' machines. '' undoes it.",
    ),
    click.option(
        "--cgroups/--no-cgroups",
        default=None,
        help="Whether to limit memory by cgroups where they are available, or by the watchdog.",
    ),
    click.option(
        "--opencl-cpus/--no-opencl-cpus",
        default=None,
        help="Offer OpenCL's CPU devices too, as if they were GPUs.",
    ),
    click.option(
        "--container-runtime",
        type=click.Choice(["auto", "podman", "docker", "apptainer", "none"]),
        help="What runs tasks with --image. Default: auto, the first of these that it has.",
    ),
    click.option(
        "--cache-size", type=SIZE, help="Disk for cached inputs. Default: a fifth of the disk."
    ),
    click.option(
        "--min-free-disk",
        type=SIZE,
        help="With less free, it takes no work. Default: 256M beyond the disk's reserve.",
    ),
    click.option(
        "--address",
        metavar="HOST",
        help="How other nodes reach it. Default: its address toward the gateway. '' undoes it.",
    ),
)


def take(kind: Callable[..., T], arguments: dict[str, object]) -> T:
    """Remove the keys of a TypedDict from `arguments`, and return those that were given."""
    taken = {name: arguments.pop(name) for name in kind.__annotations__}
    return kind(**{name: value for name, value in taken.items() if value is not None})


def take_offer(arguments: dict[str, object]) -> Offer:
    taken = take(Offer, arguments)
    if taken.get("memory") == 0:
        raise BadInput("--memory must be more than 0")
    if not re.fullmatch(r"[A-Za-z0-9.:_-]{0,200}", address := taken.get("address", "")):
        raise BadInput(f"--address takes a host's name or address, not {address!r}")
    return taken
