#!/usr/bin/env python3
"""A driver that prints this Python's source files, always in the same order: list_sources.py [N].

The standard library comes first, then the installed packages. It stops after N, or 3,000.
"""

import itertools
import os
import sys
import sysconfig


def sources(root, skip=("site-packages", "dist-packages")):
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if name not in skip)
        yield from (os.path.join(folder, name) for name in sorted(names) if name.endswith(".py"))


if __name__ == "__main__":
    roots = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
    most = int(sys.argv[1]) if sys.argv[1:] else 3000
    for path in itertools.islice(itertools.chain(*map(sources, roots)), most):
        print(path)
