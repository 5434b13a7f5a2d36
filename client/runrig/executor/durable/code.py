"""Describes code by what it does, leaving out its file and its line numbers."""

import dis
import hashlib
import marshal
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

# Later versions mark the objects that are shared or interned, which differs between processes.
MARSHAL_VERSION = 2

_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
_STORES_LINE = ("STORE_NAME", "__firstlineno__")
_IMPORTS_BY_NAME = {"import_module", "__import__", "spec_from_file_location", "run_module"}
_READS_ARGV = {"argv", "parse_args", "parse_known_args"}
_READS_VARIABLES = {"environ", "getenv"}


class Reach(NamedTuple):
    """What some code may read, besides its globals."""

    modules: frozenset[str] = frozenset()  # Leading dots make a name relative.
    variables: frozenset[str] = frozenset()  # Strings that may be names in the environment.
    any_module: bool = False  # It imports by a name that it works out.
    argv: bool = False

    def joined(self, *others: "Reach") -> "Reach":
        return Reach(
            self.modules.union(*(each.modules for each in others)),
            self.variables.union(*(each.variables for each in others)),
            self.any_module or any(each.any_module for each in others),
            self.argv or any(each.argv for each in others),
        )


class Code(NamedTuple):
    digest: bytes
    reach: Reach


@lru_cache(maxsize=4096)
def describe(code: CodeType) -> Code:
    """Describe the code, with the functions and classes that it defines."""
    # Since Python 3.13, the body of a class has its own line number as a constant.
    has_line = "__firstlineno__" in code.co_names
    parts = (
        (code.co_qualname, code.co_flags, code.co_exceptiontable),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
        list(_steps_without_line(code)) if has_line else [code.co_code, _constant(code.co_consts)],
    )
    names = set(code.co_names)
    strings = (each for each in code.co_consts if type(each) is str)
    reach = Reach(
        modules=frozenset(_imports(code)),
        variables=frozenset(strings if names & _READS_VARIABLES else ()),
        any_module=bool(names & _IMPORTS_BY_NAME),
        argv=bool(names & _READS_ARGV),
    )
    inner = [describe(each).reach for each in code.co_consts if type(each) is CodeType]
    return Code(digest_of(parts), reach.joined(*inner))


def digest_of(plain: Any) -> bytes:
    """Digest numbers, strings and bytes, and lists and tuples of them."""
    return hashlib.sha256(marshal.dumps(plain, MARSHAL_VERSION)).digest()


def _constant(value: Any) -> object:
    kind = type(value)
    if kind is CodeType:
        return ["code", describe(value).digest]
    if kind is frozenset:
        return ["set", sorted(digest_of(_constant(each)) for each in value)]
    if kind is slice:
        return ["slice", _constant((value.start, value.stop, value.step))]
    return tuple(map(_constant, value)) if kind is tuple else value


def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def _steps_without_line(code: CodeType) -> Iterator[object]:
    steps = _steps(code)
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        if not (following and (following.opname, following.argval) == _STORES_LINE):
            yield step.opname, _constant(step.argval) if step.opcode in dis.hasconst else step.arg


def _imports(code: CodeType) -> Iterator[str]:
    """Yield each module that it imports, and each name taken from one, which may be a module."""
    steps = _steps(code) if _IMPORT_NAME in code.co_code[::2] else []
    for level, taken, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opcode == _IMPORT_NAME:
            yield (name := "." * level.argval + step.argval)
            prefix = f"{name}." if step.argval else name
            yield from (prefix + each for each in taken.argval or ())
