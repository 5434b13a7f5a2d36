"""The commands `user`, `login` and `logout`."""

import sys

import click

from runrig.api.connection import Api
from runrig.cli import options
from runrig.cli.cluster import cluster
from runrig.cli.output import printing
from runrig.cli.output.printing import notice
from runrig_shared.answers.users import User
from runrig_shared.home import Home, Login, write_login
from runrig_shared.net.tokens import with_fingerprint


@click.group()
def user() -> None:
    """Add, list, disable or remove users, and change their tokens.

    \b
    Examples:
      runrig user add alice
      runrig user rotate-token alice
    """


@user.command()
@click.argument("name")
@click.option("--admin", is_flag=True, help="Make them an administrator.")
@click.option("--team", metavar="NAME", help="The team that their nodes' credit counts for.")
@click.option("--account", metavar="LOGIN", help="Their tasks' Unix account. Default: NAME.")
@options.as_json
def add(name: str, admin: bool, team: str | None, account: str | None, json_output: bool) -> None:
    """Add a user, and print their token. It is not shown again.

    \b
    Example:
      runrig user add alice --account asmith
    """
    added = cluster.add_user(name, admin=admin, team=team, account=account)
    printing.result(added, json_output, added.token)
    notice(
        f"Under an agent that is root, {added.name}'s tasks run as the account "
        f"{added.account}, or as uid {added.uid} on a node that has no such account."
    )


@user.command("list")
@options.as_json
def list_users(json_output: bool) -> None:
    """List the users. UID is what their tasks run as on a node that lacks their ACCOUNT.

    \b
    Example:
      runrig user list
    """
    header = ("NAME", "ROLE", "STATE", "ACCOUNT", "UID", "TEAM")
    printing.listing(cluster.users(), json_output, header, _row)


def _row(each: User) -> tuple[object, ...]:
    role, state = "admin" if each.admin else "user", "disabled" if each.disabled else "enabled"
    return each.name, role, state, each.account, each.uid, each.team


@user.command()
@click.argument("name")
def disable(name: str) -> None:
    """Lock a user out, end their browser logins, and hold their jobs. Running tasks finish.

    \b
    Example:
      runrig user disable alice && runrig cancel all --user alice
    """
    cluster.disable_user(name)


@user.command()
@click.argument("name")
def enable(name: str) -> None:
    """Accept a disabled user's token again, and release the jobs that `disable` held.

    \b
    Example:
      runrig user enable alice
    """
    cluster.enable_user(name)


@user.command()
@click.argument("name")
@options.as_json
def remove(name: str, json_output: bool) -> None:
    """Remove a user for good, and cancel their jobs. The name can then be given to another.

    Their ended jobs and files stay until they expire, under the name NAME~UID.

    \b
    Example:
      runrig user remove alice
    """
    removed = cluster.remove_user(name)
    if json_output:
        printing.as_json(removed)
    listing = f"`runrig storage --user {removed.name}` shows what they take"
    notice(f"{name} is removed. Their jobs and files are now {removed.name}'s: {listing}.")


@user.command("rotate-token")
@click.argument("name", required=False)
@options.as_json
def rotate_token(name: str | None, json_output: bool) -> None:
    """Print a new token for a user, or for you. The old one stops working.

    \b
    Example:
      runrig user rotate-token alice
    """
    rotated = cluster.rotate_token(name)
    printing.result(rotated, json_output, rotated.token)


@click.command()
@click.argument("url", envvar="RUNRIG_URL")
@click.option(
    "--token",
    envvar="RUNRIG_TOKEN",
    help="Other accounts can read arguments, so on a shared machine leave it out: it is then asked "
    "for, or read from stdin.",
)
@click.option(
    "--fingerprint",
    help="Of the cluster's authority, from `runrig status`, for a token made before it had TLS.",
)
def login(url: str, token: str | None, fingerprint: str | None) -> None:
    """Use the cluster at URL from now on.

    \b
    Examples:
      runrig login http://127.0.0.1:7700
      runrig login http://127.0.0.1:7700 < token.txt
    """
    if token is None:
        typed = sys.stdin.isatty()
        token = (
            click.prompt("Token", hide_input=True, err=True) if typed else sys.stdin.readline(4096)
        )
    token = with_fingerprint(str(token).strip().removeprefix("\ufeff"), fingerprint)
    api = Api(notice, Login(url.rstrip("/"), token))
    name = api.me().name
    write_login(Home().remote_login, api.login._replace(authority=api.connection.authority))
    notice(f"Logged in to {url} as {name}.")


@click.command()
def logout() -> None:
    """Forget `login`, and use this machine's own cluster again.

    \b
    Example:
      runrig logout
    """
    Home().remote_login.unlink(missing_ok=True)
