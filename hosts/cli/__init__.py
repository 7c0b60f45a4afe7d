"""The `interlock` command. Each subcommand's module is imported only when it is used."""

import sys
from importlib import import_module
from typing import Any

import click

from ...core.errors import InterlockError
from ...core.visible import visible

# Each command is the function of its own name in the module given.
_MODULES = {
    "demo": "demo",
    "run": "commands",
    "chat": "chat",
    "runs": "inspect",
    "show": "inspect",
    "approve": "commands",
    "deny": "commands",
    "reply": "commands",
    "reconcile": "commands",
    "resume": "commands",
    "cancel": "commands",
    "fork": "commands",
    "recover": "upkeep",
    "export": "upkeep",
    "delete": "upkeep",
    "prune": "upkeep",
    "draw": "review",
    "review": "review",
    "check": "review",
    "diff": "review",
    "themes": "inspect",
    "simulate": "simulate",
    "serve": "serve",
    "worker": "worker",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(import_module(f".{_MODULES[cmd_name]}", __name__), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InterlockError, OSError) as error:
            click.echo(f"Error: {visible(str(error))}", err=True)
            sys.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="interlock")
def main() -> None:
    """Agents that take real actions: the model proposes, the runtime decides.

    AGENT is module:name or path/file.py:name.
    """
