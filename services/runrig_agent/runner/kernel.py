"""System calls that Python has no function for."""

import ctypes
import os

MACHINE = os.uname().machine if ctypes.sizeof(ctypes.c_void_p) == 8 else ""

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


def call(number: int, *arguments: int | bytes | None) -> int:
    return _checked(_libc.syscall(*map(_word, (number, *arguments))))


def prctl(option: int, first: int, second: int | bytes = 0) -> int:
    return _checked(_libc.prctl(*map(_word, (option, first, second, 0, 0))))


def _word(value: int | bytes | None) -> object:
    return ctypes.c_long(value) if isinstance(value, int) else value


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
