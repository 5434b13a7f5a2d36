"""config check, apply and show."""

import click

from runrig.api import Api
from runrig.cli import options, printing
from runrig.cli.printing import notice
from runrig.textfile import read_text
from runrig_shared.config import parse_config

_file = click.argument("file", type=click.Path(allow_dash=True, readable=False))


@click.group()
def config() -> None:
    """Check, apply or show the cluster's configuration.

    \b
    Example:
      runrig config show > runrig.toml    # then edit it
      runrig config apply runrig.toml
    """


@config.command()
@_file
@options.as_json
def check(file: str, json_output: bool) -> None:
    """Check a file. This needs no cluster.

    \b
    Example:
      runrig config check runrig.toml
    """
    parsed = parse_config(read_text(file), file)
    if json_output:
        printing.as_json(parsed.written)
    notice(f"{file} is valid.")


@config.command()
@_file
def apply(file: str) -> None:
    """Replace the running configuration. Keys left out go back to their defaults.

    \b
    Example:
      runrig config apply runrig.toml
    """
    parse_config(text := read_text(file), file)
    Api().call("PUT", "/config", {"text": text})
    notice(f"{file} is applied.")


@config.command()
@options.as_json
def show(json_output: bool) -> None:
    """Print the running configuration, defaults included.

    \b
    Example:
      runrig config show
    """
    shown = Api().get("/config")
    if json_output:
        printing.as_json(shown["config"])
    else:
        click.echo(shown["text"], nl=False)
