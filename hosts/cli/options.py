"""What several commands take: an agent, a person and `--json`."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from ...core.principal import ANONYMOUS, Principal

Callback = Callable[..., None]

agent_argument = click.argument("spec", metavar="AGENT")
run_argument = click.argument("run_id", metavar="RUN")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def person(help: str, *, required: bool = False, anonymous: bool = False) -> Callable[[Callback], Callback]:
    """Turn --as, --scope and --tenant into the argument `who`. With no --as it is None, unless `anonymous`."""

    def decorate(command: Callback) -> Callback:
        @click.option("--as", "name", metavar="ID", required=required, help=help)
        @click.option("--scope", "scopes", metavar="SCOPE", multiple=True, help="A scope that they hold. Repeatable.")
        @click.option("--tenant", metavar="TENANT", help="Their tenant.")
        @wraps(command)
        def with_person(name: str | None, scopes: tuple[str, ...], tenant: str | None, **rest: Any) -> None:
            if name is None and anonymous:
                name = ANONYMOUS.id
            if name is None and (scopes or tenant is not None):
                raise click.UsageError("--scope and --tenant describe a person. Name them with --as.")
            command(who=None if name is None else Principal(name, scopes, tenant), **rest)

        return with_person

    return decorate


principal = person("Who the run acts for.", anonymous=True)
staff = person("Who gives this command. It goes in the journal.", required=True)
anyone = person("Do only what this person may.")
