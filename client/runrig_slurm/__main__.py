"""`python -m runrig_slurm PATH [ARG]...`, where PATH is that of the command that was run."""

import importlib
import io
import logging
import os
import re
import sys

import runrig
from runrig_slurm import messages
from runrig_slurm.messages import Failure


def main(path: str, *words: str) -> int:
    messages.folder, messages.program = os.path.split(path)
    _undo_locale_coercion()
    logging.basicConfig(format=f"{messages.program}: %(message)s")  # For the client's notices.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if re.fullmatch("[0-7]{1,4}", mask := os.environ.get("SLURM_UMASK", "")):
            os.umask(int(mask, 8))
        command = importlib.import_module(f"runrig_slurm.commands.{messages.program}")
        status: int = command.main(list(words))
        sys.stdout.flush()
    except Failure as failure:
        print(failure, file=sys.stderr)
        return _as_chosen(failure.status)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (runrig.Error, OSError) as error:
        messages.say(f"error: {error}")
        return _as_chosen(1)
    except KeyboardInterrupt:
        return 130
    return status


def _undo_locale_coercion() -> None:
    """Python may have set LC_CTYPE for itself, and jobs would inherit it."""
    if (before := os.environ.pop("RUNRIG_SLURM_CTYPE", None)) == "":
        os.environ.pop("LC_CTYPE", None)
    elif before:
        os.environ["LC_CTYPE"] = before


def _as_chosen(status: int) -> int:
    """SLURM_EXIT_ERROR lets a script tell a refusal from its own program's failure."""
    chosen = os.environ.get("SLURM_EXIT_ERROR", "")
    applies = messages.program in ("sbatch", "srun", "salloc") and status == 1
    return (int(chosen) if applies and chosen.isdecimal() else 0) or status


sys.exit(main(*sys.argv[1:]))
