"""The list of commands. A command's module is loaded only when it is needed."""

import importlib
from functools import partial

import click

from runrig import __version__
from runrig.cli import exit_status

SECTIONS = {
    "Run work": {
        "submit": "jobs.submit",
        "run": "jobs.submit",
        "wait": "jobs.wait_and_logs",
        "retry": "jobs.submit",
        "exec": "jobs.execute",
        "forward": "jobs.forward",
    },
    "Look at it": {
        "jobs": "jobs.show",
        "show": "jobs.show",
        "tasks": "jobs.show",
        "results": "jobs.results",
        "logs": "jobs.wait_and_logs",
        "why": "jobs.show",
        "fetch": "jobs.fetch",
        "contract": "jobs.contract",
        "storage": "jobs.storage",
        "top": "reports.top",
        "dashboard": "reports.dashboard",
    },
    "Change it": {
        **dict.fromkeys(("add", "close"), "jobs.open_jobs"),
        **dict.fromkeys(
            ("cancel", "hold", "release", "update", "signal", "requeue"), "jobs.change"
        ),
        **dict.fromkeys(("delete", "keep"), "jobs.storage"),
    },
    "Sharing": {"shares": "reports.shares", "usage": "reports.usage", "reserve": "jobs.reserve"},
    "Run a cluster": {
        "up": "admin.lifecycle",
        "down": "admin.lifecycle",
        "restart": "admin.lifecycle",
        "status": "admin.lifecycle",
        "doctor": "admin.doctor",
        "serve": "admin.lifecycle",
        "config": "admin.config",
        "app": "admin.apps",
        "backup": "admin.backups",
        "restore": "admin.backups",
        "repair": "admin.backups",
    },
    "Machines and people": {
        "nodes": "admin.nodes",
        "node": "admin.nodes",
        "agent": "admin.agent",
        "providers": "admin.providers",
        "probe": "admin.probe",
        "credit": "reports.credit",
        "user": "admin.users",
        "login": "admin.users",
        "logout": "admin.users",
    },
    "More": {
        "simulate": "tools.simulate",
        "predict": "tools.predict",
        "events": "reports.events",
        "inject": "reports.events",
        "slurm": "tools.slurm",
        "completion": "tools.completion",
    },
}
_MODULES = {name: module for section in SECTIONS.values() for name, module in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _MODULES:
            module = importlib.import_module(f"runrig.cli.commands.{_MODULES[cmd_name]}")
            command: click.Command = getattr(module, cmd_name)
            return command
        if ctx.resilient_parsing:
            return None
        raise click.NoSuchCommand(cmd_name, possibilities=_MODULES, ctx=ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:10}", c.get_short_help_str(64)) for c in commands])

    def invoke(self, ctx: click.Context) -> object:
        return exit_status.with_exit_statuses(partial(super().invoke, ctx))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="runrig")
def runrig() -> None:
    """Run commands and sweeps on whatever machines you have.

    \b
    Examples:
      runrig up
      runrig run --array 1-10 -- echo 'task {index}'
      runrig down

    \b
    Exit status: 0 done; 1 the job failed or was cancelled; 2 bad input;
    3 cluster unreachable; 124 --timeout passed.
    """
