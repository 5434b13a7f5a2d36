"""Installs a package from conda-forge, without root."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from runrig_shared.errors import BadInput


def is_installed(folder: Path) -> bool:
    return (folder / "installed").exists()


def install(package: str, folder: Path) -> None:
    """Install the package and its dependencies in `folder`, unless an earlier call has done so."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_installed(folder):
            return
        shutil.rmtree(folder, ignore_errors=True)  # An earlier try may have been cut short.
        # The installer has its own process, so that the caller keeps none of its threads.
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__, package, folder],
            capture_output=True,
            text=True,
        )
        if done.returncode != 0:
            cause = done.stderr.strip() or f"the installer ended with status {done.returncode}"
            raise BadInput(f"{package} could not be installed from conda-forge: {cause}")
        (folder / "installed").touch()


async def _solve_and_install(package: str, folder: str) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=machine)
    await rattler.install(records, target_prefix=folder, show_progress=False)


def _run_installer(package: str, folder: str) -> NoReturn:
    status = 0
    try:
        asyncio.run(_solve_and_install(package, folder))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        status = 1
    # A thread of rattler's can still be inside Python after it has handed over its result, and
    # it crashes the process if the interpreter is being torn down. There is no way to stop
    # those threads (pyo3-async-runtimes has no shutdown), so skip the teardown.
    os._exit(status)


if __name__ == "__main__":
    _run_installer(*sys.argv[1:])
