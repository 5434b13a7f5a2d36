"""What the stand-in GPU drivers share: a library built from C, and the file that drives it."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.waiting import lines_of


class StandIn:
    def __init__(self, folder, source, library, *flags):
        if not (compiler := shutil.which("cc") or shutil.which("gcc")):
            pytest.skip("needs a C compiler, to build a stand-in GPU driver")
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.library, self.file = self.folder / library, self.folder / f"{source}.state"
        self._starts = self.folder / f"{source}.starts"
        code = Path(__file__).with_name(f"{source}.c")
        subprocess.run([compiler, "-shared", "-fPIC", *flags, "-o", self.library, code], check=True)

    def starts(self):
        """The pid of each process that has started the driver, and read the file."""
        return [int(line) for line in lines_of(self._starts)]

    def write(self, things):
        """The first is the driver itself. A reader gets all of the old file or all of the new."""
        lines = [f"0.starts={self._starts}\n"]
        for number, thing in enumerate(things):
            given = ((key, value) for key, value in thing.items() if value is not None)
            lines += [f"{number}.{k}={int(v) if isinstance(v, bool) else v}\n" for k, v in given]
        (draft := self.file.with_suffix(".new")).write_text(
            "".join(lines), errors="surrogateescape"
        )
        os.replace(draft, self.file)
