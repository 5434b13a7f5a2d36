"""The rules for a job's secrets. No message here may quote a value.

A spec has only their names, and the id under which the gateway keeps their values.
"""

import re
from collections.abc import Iterable, Mapping

from runrig_shared import limits, units
from runrig_shared.errors import BadInput

SECRET_NAMES = "RUNRIG_SECRETS"  # It keeps a task from passing its secrets on as plain variables.
DISTINCTIVE = 8  # A shorter value may be part of other text by chance.

_NAME = "[A-Za-z_][A-Za-z0-9_]{0,199}"
_SET_BY_RUNRIG = "PATH|PWD|RUNRIG_(?!TOKEN$|URL$).*"


def check_name(name: str) -> str:
    if "=" in name:
        raise BadInput(
            "give only a variable's name, since other users can read a command line: "
            "export the variable first"
        )
    if not re.fullmatch(_NAME, name):  # It may be the value, given by mistake.
        raise BadInput("a secret's name is letters, digits and _: give the name, without a $")
    if re.fullmatch(_SET_BY_RUNRIG, name):
        raise BadInput(f"{name} cannot be a secret, since Runrig sets it")
    return name


def checked(secrets: Mapping[str, str]) -> dict[str, str]:
    if len(secrets) > limits.MAX_SECRETS:
        raise BadInput(f"a job has at most {limits.MAX_SECRETS} secrets")
    for name, value in secrets.items():
        check_name(name)
        if re.search("[\0\ud800-\udfff]", value):
            raise BadInput(f"{name} is not UTF-8 text with no NUL: encode it, such as in base64")
        if len(value.strip()) < limits.MIN_SECRET:
            raise BadInput(f"{name} has under {limits.MIN_SECRET} characters, too few to mask")
        if len(value.encode()) > limits.MAX_SECRET_BYTES:
            most = units.format_size(limits.MAX_SECRET_BYTES)
            raise BadInput(f"{name} is past the limit of {most}")
    return dict(secrets)


def found_in(text: str, secrets: Mapping[str, str]) -> str | None:
    """Name a secret whose value is in the text."""
    values = ((name, value.strip()) for name, value in secrets.items())
    return next((name for name, v in values if len(v) >= DISTINCTIVE and v in text), None)


def without(env: Mapping[str, str], secrets: Mapping[str, str]) -> dict[str, str]:
    """Leave out the secrets, and the variables that hold one, such as a URL with a password."""
    return {k: v for k, v in env.items() if k not in secrets and not found_in(v, secrets)}


def check_unshown(
    secrets: Mapping[str, str], command: Iterable[str], env: Mapping[str, str]
) -> None:
    """A job's command and plain variables are stored and shown, so no secret may be in them."""
    for variable, value in env.items():
        if variable in secrets:
            raise BadInput(f"{variable} is given both by --env and by --secret: keep --secret")
        if name := found_in(value, secrets):
            raise BadInput(f"--env {variable} holds the secret {name}: make it a --secret too")
    for word in command:
        if name := found_in(word, secrets):
            raise BadInput(
                f"the command holds the value of the secret {name}, and commands are shown: let "
                f"the task read the variable, as in sh -c '... \"${name}\"' in single quotes"
            )
