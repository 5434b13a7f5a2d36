"""The last step of a build: makes the project's own packages come from each task's copy.

They are installed as editable, so that their metadata and scripts exist. That leaves the path of
the build's copy in the environment, which is replaced here by a look at the task's variable.
It runs in the environment's Python, which may be as old as 3.8.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlparse

HOOK = "_runrig_project"


def copied_packages(site: Path, project: Path) -> Iterator[Path]:
    """Yield the folders in the project that were installed by copying, which an edit would miss."""
    for record in site.glob("*.dist-info/direct_url.json"):
        origin = json.loads(record.read_text())
        if "dir_info" in origin and not origin["dir_info"].get("editable"):
            folder = Path(unquote(urlparse(origin["url"]).path), origin.get("subdirectory", ""))
            if project in (folder.resolve(), *folder.resolve().parents):
                yield folder


def redirect(site: Path, project: Path) -> None:
    """Rewrite the two things that build backends leave: lines of .pth files, and import hooks."""
    here, root = re.escape(str(project)), f"__import__({HOOK!r}).ROOT"
    for file in [*site.glob("*.pth"), *site.glob("_*.py")]:
        old = file.read_text(errors="surrogateescape")
        new = re.sub(f"""(['"]){here}(?=[/'"])""", rf"{root} + \1", old)
        if file.suffix == ".pth":
            line = f"import sys; sys.path.append({root} + {{!r}})"
            new = re.sub(f"(?m)^{here}(/.*|)$", lambda found: line.format(found[1]), new)  # noqa: B023
        if new != old:
            file.unlink()  # It may be a hard link to a file in the installer's cache.
            file.write_text(new, errors="surrogateescape")


def keep_built_modules(project: Path, sent: set[str], built: Path) -> None:
    """Save what the build wrote among the sources: compiled extensions, and such as _version.py."""
    for above, folders, files in os.walk(project):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in files:
            path = Path(above, name).relative_to(project)
            if name.endswith((".py", ".so")) and str(path) not in sent:
                (built / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(project / path, built / path)


def main(folder: Path) -> None:
    site, project = Path(sysconfig.get_path("purelib")), Path.cwd()
    if editable := [f"--editable={each}" for each in copied_packages(site, project)]:
        install = [str(folder / "bin/uv"), "pip", "install", "--python", sys.executable]
        if status := subprocess.call([*install, "--no-deps", "--reinstall", *editable]):
            sys.exit(status)
    redirect(site, project)
    sent = set(os.fsdecode((folder / "sent").read_bytes()).split("\0"))
    keep_built_modules(project, sent, Path(sys.prefix, "runrig-built"))
    shutil.copy(folder / "task_hook.py", site / f"{HOOK}.py")
    # Python reads these files in order, and a build backend's own finder must come first.
    (site / "~runrig.pth").write_text(f"import {HOOK}; {HOOK}.install()\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
