"""The rules for a pipeline's stages, which the client and the gateway both apply."""

import re
from collections.abc import Collection, Iterable, Mapping

from runrig_shared import limits
from runrig_shared.errors import BadInput

# In a stage, these options name other stages, or jobs that exist.
DEPENDENCIES = ("after", "after_any", "after_each", "input_from")

_NAME = re.compile(r"[^\W\d][\w-]{0,63}")  # It cannot be taken for a job's id.


def check_names(names: Collection[str]) -> None:
    if not 0 < len(names) <= limits.MAX_STAGES:
        raise BadInput(f"a pipeline has 1 to {limits.MAX_STAGES} stages, not {len(names):,}")
    for name in names:
        if not _NAME.fullmatch(name):
            raise BadInput(
                f"{name[:80]!r} cannot be a stage's name: use up to 64 letters, digits, '_' and "
                "'-', beginning with a letter"
            )


def named_in(option: str, word: str) -> str:
    """Give the stage or job that a value of one of `DEPENDENCIES` names."""
    return word.partition(":")[0] if option == "input_from" else word


def unknown(word: str, names: Collection[str]) -> BadInput:
    from runrig_shared.config.table import suggest  # A plain job does not pay for loading it.

    return BadInput(f"there is no stage {word[:80]!r}{suggest(word, names)}")


def in_order(parents: Mapping[str, Iterable[str]]) -> list[str]:
    """Put each stage after those that it depends on. Otherwise they keep the order given."""
    import graphlib

    place = {name: number for number, name in enumerate(parents)}
    sorter = graphlib.TopologicalSorter(parents)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        first, *rest = reversed(error.args[1])
        chain = ", which waits for ".join(rest)
        raise BadInput(f"the stages form a cycle: {first} waits for {chain}") from None
    ordered, ready = [], set[str]()
    while ready := ready.union(sorter.get_ready()):
        ordered.append(name := min(ready, key=place.__getitem__))
        ready.remove(name)
        sorter.done(name)
    return ordered
