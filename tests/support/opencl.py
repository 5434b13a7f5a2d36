"""A real OpenCL device, pocl's CPU: the system's if there is one, else conda-forge's."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

# Not in a home folder, since root's tasks run under another account.
INSTALLED = Path(f"/var/tmp/runrig-tests-{os.geteuid()}/pocl")
SYSTEM = Path("/etc/OpenCL/vendors/pocl.icd")


def pocl_env():
    """The variables with which pyopencl finds pocl, and no other platform.

    To build a kernel, a process also needs `ld` on its PATH, and a folder that it may write as
    POCL_CACHE_DIR, XDG_CACHE_HOME or HOME.
    """
    if SYSTEM.exists():
        return {"OCL_ICD_VENDORS": str(SYSTEM)}
    INSTALLED.mkdir(parents=True, exist_ok=True)
    with open(INSTALLED.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (INSTALLED / "installed").exists():
            install = [sys.executable, "-m", "runrig_cluster.conda", "pocl", INSTALLED]
            subprocess.run(install, check=True)
    return {"OCL_ICD_VENDORS": str(INSTALLED / "etc/OpenCL/vendors/pocl.icd")}
