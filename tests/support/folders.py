"""Folders with awkward things in them, and what a folder holds."""

import os
import shutil
import stat

ODD_NAMES = (b"-rf", b"two\nlines", b"caf\xe9", b" sp ace ", b"{index}*[?]\\", b"n" * 255)


def make_odd(folder):
    top = os.fsencode(folder)
    for name in (b"empty", b"deep/er", b"sealed"):
        os.makedirs(os.path.join(top, name))
    files = dict.fromkeys(ODD_NAMES, 420)
    files |= {b"run.sh": 0o755, b"deep/er/secret": 0o600, b"sealed/fixed": 0o444}
    for name, mode in files.items():
        with open(os.path.join(top, name), "wb") as file:
            file.write(name)
        os.chmod(os.path.join(top, name), mode)
    (folder / "nothing").touch()
    (folder / "deep/link").symlink_to("../run.sh")
    (folder / "dangling").symlink_to("not/there")
    (folder / "sealed").chmod(0o555)


def contents(folder):
    """The kind, mode and content of everything under it. No link is followed."""
    found, top = {}, os.fsencode(folder)
    for above, folders, files in os.walk(top):
        for path in (os.path.join(above, name) for name in folders + files):
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            elif stat.S_ISLNK(mode):
                content = os.readlink(path)
            found[os.path.relpath(path, top)] = (stat.filemode(mode), content)
    return found


def write_files(folder, texts):
    """Write each text under its path, and make the folders that it needs."""
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def remove_kept_elsewhere(work):
    """Delete what a stopped agent keeps in /var/tmp, which deleting its work folder would leave."""
    for index in ("setups.index", "images.index", "slots.kept", "slots.spare"):
        for link in work.glob(f"{index}/*"):
            if os.path.dirname(folder := os.readlink(link)) == "/var/tmp":
                shutil.rmtree(folder, ignore_errors=True)
