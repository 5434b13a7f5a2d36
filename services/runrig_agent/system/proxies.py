"""The agent's proxy variables, which a build or a pull needs to reach the network."""

import os

_NAMES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def variables(with_passwords: bool) -> dict[str, str]:
    """A proxy's password is the node's own, so a process under a user's account gets none."""
    found = {name: value for name, value in os.environ.items() if name.lower() in _NAMES}
    return {name: value for name, value in found.items() if with_passwords or "@" not in value}
