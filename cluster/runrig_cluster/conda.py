"""Installs a package from conda-forge: `python -m runrig_cluster.conda PACKAGE FOLDER`.

It is a process of its own, so that its caller keeps none of the installer's threads.
"""

import asyncio
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def _install(package: str, target: Path) -> None:
    records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=target, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(sys.argv[1], Path(sys.argv[2])))
    Path(sys.argv[2], "installed").touch()
