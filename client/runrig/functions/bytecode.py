"""What a function's code uses."""

import dis
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, ModuleType
from typing import NamedTuple

_WRITES = ("STORE_GLOBAL", "DELETE_GLOBAL")
_READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


class Uses(NamedTuple):
    names: tuple[str, ...]  # of globals
    writes: bool  # to one of them
    imports: frozenset[str]  # top-level packages
    attributes: frozenset[str]  # and every other name


@lru_cache(maxsize=4096)
def uses(code: CodeType) -> Uses:
    """Including the functions and classes that it defines."""
    inner = [uses(each) for each in code.co_consts if isinstance(each, CodeType)]
    steps = [(step.opname, step.argval) for step in dis.get_instructions(code)]
    names = {name for step, name in steps if step in _READS or step in _WRITES}
    imports = {name.partition(".")[0] for step, name in steps if step == "IMPORT_NAME" and name}
    return Uses(
        tuple(sorted(names.union(*(each.names for each in inner)))),
        any(step in _WRITES for step, _ in steps) or any(each.writes for each in inner),
        frozenset(imports.union(*(each.imports for each in inner))),
        frozenset(code.co_names).union(*(each.attributes for each in inner)),
    )


def submodules(module: ModuleType, attributes: frozenset[str]) -> Iterator[str]:
    """After `import xml.dom`, code refers to `xml` alone, and importing that is not enough."""
    packages = [module.__name__] if "__path__" in vars(module) else []
    while packages:
        package = packages.pop()
        for attribute in sorted(attributes):
            if (name := f"{package}.{attribute}") in sys.modules:
                packages.append(name)
                yield name
