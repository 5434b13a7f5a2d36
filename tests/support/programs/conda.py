"""Programs from conda-forge, for a machine that lacks them."""

import os
from pathlib import Path

from runrig_shared import conda


def installed(package, version=None):
    """Its folder. That is not in a home folder, since other accounts must be able to run it."""
    name = f"{package}-{version}" if version else package
    folder = Path(f"/var/tmp/runrig-tests-{os.geteuid()}/{name}")
    conda.install(f"{package} {version}.*" if version else package, folder)
    return folder
