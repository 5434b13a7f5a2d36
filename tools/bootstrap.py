"""Makes a virtual environment with uv in it, from nothing but Python."""

import importlib.util
import os
import subprocess
import sys
import urllib.request
import venv

# Debian and Ubuntu ship Python without pip or ensurepip. pip's makers publish it as one file.
PIP_AS_ONE_FILE = os.environ.get("PIP_PYZ_URL", "https://bootstrap.pypa.io/pip/pip.pyz")


def main(folder):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Runrig needs Python 3.11 or later: try `make PYTHON=python3.11`")
    python = os.path.join(folder, "bin", "python")
    try:
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        pip = [python, "-m", "pip"]
    except (subprocess.CalledProcessError, SystemExit):
        venv.create(folder, clear=True, symlinks=True)
        pip = borrowed_pip(folder, python)
    subprocess.run(
        [*pip, "install", "--quiet", "--constraint", "constraints.txt", "uv"], check=True
    )


def borrowed_pip(folder, python):
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "--python", python]
    try:
        return [python, urllib.request.urlretrieve(PIP_AS_ONE_FILE, f"{folder}/pip.pyz")[0]]
    except OSError as error:
        sys.exit(
            f"This Python has no pip, and none could be fetched ({error}): install python3-venv"
        )


if __name__ == "__main__":
    main(sys.argv[1])
