"""A mark is an empty file, `DIGEST.TAG`, that says that a user has shown that they have a file.

It lets them read the file, and it makes the file count toward their storage.
"""

import functools
import os
from pathlib import Path

from runrig_gateway.auth.accounts import User
from runrig_shared.files import manifest
from runrig_shared.files.private_files import private

DIGEST_LENGTH, TAG_LENGTH = 64, 24


class TaskUser(User):
    """A user for whose task a node is uploading."""

    __slots__ = ()


def as_uploader(node: str) -> User:
    """Make the user that an untrusted node uploads as. No real user's name has a space."""
    return TaskUser(f"node {node}", "", admin=False, account="")


def tag(user: User) -> str:
    """Stand for a user in a file's name, where their own name might not fit."""
    return tag_of(user.name)


@functools.lru_cache
def tag_of(name: str) -> str:
    return manifest.digest_of(name.encode())[:TAG_LENGTH]


def has(path: str, user: User) -> bool:
    return os.path.exists(f"{path}.{tag(user)}")


def may_read(path: str, user: User | None) -> bool:
    return user is None or user.admin or has(path, user)


def create(path: str, owner: str) -> bool:
    """Return whether the mark is new."""
    try:
        os.close(private(f"{path}.{owner}", os.O_WRONLY | os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True


def in_folder(folder: Path, tagged: str = "") -> list[tuple[str, str]]:
    """Give the digest and the tag of each mark, or of each that has this tag."""
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        return []
    found = (name for name in names if len(name) > DIGEST_LENGTH and name.endswith(tagged))
    return [(name[:DIGEST_LENGTH], name[DIGEST_LENGTH + 1 :]) for name in found]
