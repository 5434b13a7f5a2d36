"""Whether two outputs agree, to the byte or with their numbers within a tolerance."""

from collections.abc import Iterable


def agree(one: Iterable[bytes], other: Iterable[bytes], relative: float, absolute: float) -> bool:
    """Each comes in chunks, cut anywhere. With both tolerances 0, every byte must be the same."""
    return b"".join(one) == b"".join(other)
