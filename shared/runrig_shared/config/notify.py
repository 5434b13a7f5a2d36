"""The destinations that `--notify` may name, each an Apprise URL."""

from runrig_shared.config import table as values
from runrig_shared.errors import BadInput

HIDDEN = "hidden://"  # A URL holds a password or a token.


def read_destinations(table: values.Table) -> dict[str, str]:
    return values.by_name(table, _url)


def url_for(template: str, user: str) -> str:
    """A user's name has no character that means something in a URL."""
    return template.replace("{user}", user)


def _url(value: object) -> str:
    if not isinstance(value, str) or "://" not in value:
        raise BadInput('it must be an Apprise URL, such as "ntfys://ntfy.example.org/lab"')
    return value
