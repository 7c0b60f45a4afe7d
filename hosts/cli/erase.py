"""The command that erases a principal."""

import click

from ...core.data.visible import visible
from ...core.principal import Principal
from .loading import load_stored
from .options import agent_argument, json_option
from .terminal import count, print_json, say
from .upkeep import _confirm, yes_option


@click.command()
@agent_argument
@click.argument("principal_id", metavar="PRINCIPAL")
@click.option("--tenant", metavar="TENANT", help="Their tenant. The same id in another tenant is someone else.")
@yes_option
@json_option
def erase(spec: str, principal_id: str, tenant: str | None, yes: bool, as_json: bool) -> None:
    """Erase all that is held about a principal.

    Their runs, mail and memos go, for every agent on AGENT's store. Their writes still count as made.
    """
    agent, principal = load_stored(spec), Principal(principal_id, tenant=tenant)
    who = f"{principal_id} of {'no tenant' if tenant is None else f'the tenant {tenant}'}"
    if not yes:
        _confirm(f"Erase all that is held about {visible(who, keep='')}, for good?")
    erased = agent.erase(principal)
    if as_json:
        print_json(vars(erased))
    elif any(vars(erased).values()):
        say(f"Erased {count(erased.runs, 'run')}, {count(erased.memos, 'memo')} and {count(erased.letters, 'letter')}.")
    else:
        say(f"Nothing is held about {who}.")
