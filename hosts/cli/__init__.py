"""The `interlock` command. Each subcommand's module is imported only when it is used."""

import io
import logging
import sys
from difflib import get_close_matches
from importlib import import_module
from typing import Any

import click

from ...core.data.visible import visible
from ...core.errors import InterlockError, RunBusy

# Each command is the function of its own name, with _ for -, in the module given.
_MODULES = {
    "demo": "demo",
    "new": "new",
    "run": "commands",
    "chat": "chat",
    "runs": "inspect",
    "show": "inspect",
    "approve": "commands",
    "deny": "commands",
    "reply": "commands",
    "signal": "commands",
    "reconcile": "commands",
    "resume": "commands",
    "cancel": "commands",
    "fork": "commands",
    "close": "commands",
    "hand-back": "commands",
    "give": "commands",
    "hold": "holds",
    "lift": "holds",
    "holds": "holds",
    "recover": "upkeep",
    "watch": "watch",
    "export": "upkeep",
    "delete": "upkeep",
    "prune": "upkeep",
    "erase": "erase",
    "keys": "keys",
    "audit": "audit",
    "draw": "draw",
    "review": "review",
    "check": "review",
    "diff": "review",
    "verify": "verify",
    "themes": "inspect",
    "simulate": "simulate",
    "save-test": "save_test",
    "serve": "serve",
    "gateway": "gateway",
    "gateway-init": "gateway",
    "worker": "worker",
}


class _Warnings(logging.Handler):
    """Prints what is logged, unless the agent's own module has set logging up."""

    def emit(self, record: logging.LogRecord) -> None:
        cause = f": {record.exc_info[1]!r}" if record.exc_info else ""
        click.echo(f"Warning: {visible(record.getMessage() + cause, keep='')}", err=True)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            if not ctx.resilient_parsing and (close := get_close_matches(cmd_name, _MODULES, n=1)):
                ctx.fail(f"No such command {cmd_name!r}. Did you mean {close[0]}?")
            return None
        command: click.Command = getattr(import_module(f".{_MODULES[cmd_name]}", __name__), cmd_name.replace("-", "_"))
        return command

    def invoke(self, ctx: click.Context) -> Any:
        sys.stdin = sys.stdin or io.StringIO()  # a closed input is an empty one
        for stream in (sys.stdin, sys.stdout):
            if isinstance(stream, io.TextIOWrapper):  # no character may crash a terminal that cannot encode it
                stream.reconfigure(errors="backslashreplace")
        usual, logging.lastResort = logging.lastResort, _Warnings(logging.WARNING)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InterlockError, OSError) as error:
            click.echo("Error: " + visible(str(error)).replace("\n", "\n  "), err=True)
            sys.exit(4 if isinstance(error, RunBusy) else 2)
        finally:
            logging.lastResort = usual


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="interlock")
def main() -> None:
    """Agents that take real actions: the model proposes, the runtime decides.

    AGENT is module:name or path/file.py:name.
    """
