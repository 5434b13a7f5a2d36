"""What a command says on stderr."""

import sys

program = "slurm"  # these two are of the command that is running
folder = ""


class Failure(Exception):
    """Its text is printed as it is."""

    def __init__(self, text: str, status: int = 1) -> None:
        super().__init__(text)
        self.status = status


def error(*lines: str, status: int = 1) -> Failure:
    return Failure("\n".join(f"{program}: error: {plain(line)}" for line in lines), status)


def say(text: str) -> None:
    print(f"{program}: {plain(text)}", file=sys.stderr)


def plain(text: str) -> str:
    """Users' text never steers the terminal, or breaks a row."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)
