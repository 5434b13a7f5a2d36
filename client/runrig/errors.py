"""The public exceptions. On the command line, `Refused` is status 2 and `Unreachable` is 3."""

from runrig_shared.errors import BadInput, Error, Refused
from runrig_shared.http import Unreachable

__all__ = ["BadInput", "Error", "Refused", "Unreachable"]

for _public in (BadInput, Error, Refused, Unreachable):
    _public.__module__ = "runrig"  # so that a traceback gives the name to catch it by
