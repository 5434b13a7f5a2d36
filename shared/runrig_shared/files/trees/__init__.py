"""Trees of files: from a disk into a manifest, and from a manifest onto a disk.

contents = Contents()
digest = contents.manifest(walk("data", b"data"))  # or walk_inside(Root(slot), b"out")
Transfer(connection).upload(contents.sources.values())

write(Root(slot), entries, lambda entry: (cache / entry.digest, "copy"))
"""

from runrig_shared.files.trees.reading import (
    Contents,
    Found,
    Source,
    is_local_only,
    walk,
    walk_inside,
)
from runrig_shared.files.trees.root import Root
from runrig_shared.files.trees.writing import Method, holds, write

__all__ = [
    "Contents",
    "Found",
    "Method",
    "Root",
    "Source",
    "holds",
    "is_local_only",
    "walk",
    "walk_inside",
    "write",
]
