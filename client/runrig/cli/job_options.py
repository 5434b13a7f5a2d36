"""Makes click's options from the table of a job's options, and lists them in groups."""

from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

import click

from runrig.cli import options
from runrig.submit import options as table
from runrig_shared.job.option import GROUPS, Option


class JobCommand(click.Command):
    """A command that takes a job. Its help has the common options first."""

    allow_interspersed_args = False

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows: dict[str, list[tuple[str, str]]] = {group: [] for group in GROUPS}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
                known = table.OPTIONS.get(param.name or "")
                rows[known.group if known else "common"].append(row)
        for group, title in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl(rows[group])


def parse(keywords: Mapping[str, object]) -> table.JobOptions:
    return table.parse(keywords, lambda each: each.label)


def named(*keywords: str) -> options.Decorator:
    """Add these options to a command. Their values reach it as text, for `parse`."""
    return options.together(*(_for_click(table.OPTIONS[keyword]) for keyword in keywords))


def _for_click(option: Option) -> options.Decorator:
    flag, kind = str(option.flag), option.value_type
    settings: dict[str, Any] = {"metavar": kind.metavar}
    if kind.json is bool:
        settings = {"is_flag": True}
        if option.default is None:
            flag, settings = f"{flag}/--no-{flag[2:]}", {"default": None}
    elif kind.if_repeated:
        settings |= {"multiple": True, "callback": _given_once}
    elif isinstance(option.default, tuple):
        settings["multiple"] = True
    # These types are for the shell's completion.
    if kind.metavar in ("FILE", "PATH", "DIR"):
        settings["type"] = options.FILE
    elif get_origin(kind.json) is Literal:
        settings["type"] = click.Choice(get_args(kind.json))
    short = ["-0"] if flag == "--null" else []
    return click.option(flag, *short, option.keyword, help=option.help, **settings)


def _given_once(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> str | None:
    """Beside options that can be repeated, dropping all but the last would go unnoticed."""
    if len(given) > 1:
        advice = table.OPTIONS[param.name or ""].value_type.if_repeated
        raise click.BadParameter(f"give it once: {advice}")
    return given[0] if given else None


job = options.together(
    named(*table.OPTIONS),
    click.option("--dry-run", is_flag=True, help="Print the commands, and submit nothing."),
    click.argument("command", nargs=-1, metavar="-- COMMAND [ARG]..."),
)
