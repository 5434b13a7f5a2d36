"""Slot folders: fresh for one attempt, and gone after it."""

import os
import stat

from runrig_agent.runner.process.launch import Account, StartFailed


def make(slots: str, name: str, account: Account, give: bool = True) -> str:
    """Make a folder under `slots`, or in /var/tmp if the task's account cannot reach that.

    Without `give`, it is left for the caller to give to the account.
    """
    if account.is_foreign and not _reachable(slots):
        slots, name = "/var/tmp", f"runrig-slot-{name}"
    slot = os.path.join(slots, f"{name}.{os.urandom(4).hex()}")
    try:
        os.mkdir(slot, 0o700)
        if give:
            account.give(slot)
    except OSError as error:
        detail = f"cannot make the slot folder {slot}: {error.strerror}"
        raise StartFailed(detail, errno=error.errno) from None
    return slot


def remove(slot: str) -> None:
    try:
        os.rmdir(slot)
    except FileNotFoundError:
        pass
    except OSError:
        import shutil  # It is slow to import, and most slots are left empty.

        if os.geteuid() != 0:
            _make_writable(slot)
        try:
            shutil.rmtree(slot, ignore_errors=True)
        except RecursionError:  # `rm` has no limit to its depth.
            os.waitpid(os.posix_spawn("/bin/rm", ["rm", "-rf", "--", slot], {}), 0)


def _make_writable(slot: str) -> None:
    folders = [] if os.path.islink(slot) else [slot]
    for folder in folders:
        try:
            os.chmod(folder, 0o700)
            with os.scandir(folder) as entries:
                folders += [each.path for each in entries if each.is_dir(follow_symlinks=False)]
        except OSError:
            continue


def _reachable(folder: str) -> bool:
    while os.stat(folder).st_mode & stat.S_IXOTH:
        if folder == "/":
            return True
        folder = os.path.dirname(folder)
    return False
