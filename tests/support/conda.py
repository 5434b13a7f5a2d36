"""Programs from conda-forge, for a machine that lacks them."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path


def installed(package):
    """Its folder. That is not in a home folder, since other accounts must be able to run it."""
    folder = Path(f"/var/tmp/runrig-tests-{os.geteuid()}/{package}")
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            install = [sys.executable, "-m", "runrig_cluster.conda", package, folder]
            subprocess.run(install, check=True)
    return folder
