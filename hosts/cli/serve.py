"""`interlock serve`: the inbox, on its own."""

import getpass
import os
import secrets
from collections.abc import Iterator
from urllib.parse import urlencode

import click

from ...core.principal import HOLD, STAFF, Principal
from ...core.state.definition import Definition, sub_agent_of
from .loading import load_agent


@click.command()
@click.argument("specs", metavar="AGENT...", nargs=-1, required=True)
@click.option("--as", "people", multiple=True, metavar="NAME", help="Who answers. Each gets a link. [default: you]")
@click.option("--scope", "scopes", multiple=True, help="A scope that they answer for. [default: all]")
@click.option("--tenant", help="The tenant whose runs they see.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8321, show_default=True, type=click.IntRange(0, 65535), help="0 picks a free one.")
@click.option("--allow-host", "names", multiple=True, metavar="NAME", help="Another name by which people reach it.")
@click.option(
    "--watch/--no-watch", default=True, help="Also fire timers and recover runs, as watch does. [default: yes]"
)
def serve(
    specs: tuple[str, ...],
    people: tuple[str, ...],
    scopes: tuple[str, ...],
    tenant: str | None,
    host: str,
    port: int,
    names: tuple[str, ...],
    watch: bool,
) -> None:
    """Serve the inbox of one or more agents, where people answer what runs wait for.

    Each person gets a link that holds a new token. INTERLOCK_TOKEN fixes the token, for one person.
    With INTERLOCK_WEBHOOK_SECRET set, a service that knows it may send events to /webhooks/events.
    """
    from ..watching import watching
    from ..web import Tokens, Webhook, inbox
    from ..web.gate import LOOPBACK
    from ..web.server import listen, serve_on

    agents, fixed = [load_agent(each) for each in specs], os.environ.get("INTERLOCK_TOKEN")
    if fixed and len(people) > 1:
        raise click.UsageError("INTERLOCK_TOKEN is one person's token. Unset it, or give --as once.")
    held = scopes or {STAFF, HOLD, *(scope for each in agents for scope in _asked_scopes(each.definition))}
    people = people or (_login_name(),)
    tokens = {fixed or secrets.token_urlsafe(24): Principal(name, held, tenant) for name in people}
    own = "127.0.0.1" if host in ("0.0.0.0", "") else "[::1]" if host == "::" else f"[{host}]" if ":" in host else host
    secret = os.environ.get("INTERLOCK_WEBHOOK_SECRET")
    webhooks = [Webhook("events", secret, tenant=tenant)] if secret else []
    app = inbox(
        agents, authenticate=Tokens(tokens), hosts=[*LOOPBACK, own, *names], keep_scopes=True, webhooks=webhooks
    )

    listener = listen(host, port)
    address = f"http://{own}:{listener.getsockname()[1]}/"
    served = " and ".join(each.name for each in agents)
    click.echo(f"The inbox of {served}, with the scopes {', '.join(sorted(held))}. Ctrl+C stops it.")
    for token, who in tokens.items():
        link = f"{address} (sign in with INTERLOCK_TOKEN)" if fixed else f"{address}?{urlencode({'token': token})}"
        click.echo(f"  {who.id}: {link}")
    if webhooks:
        click.echo(f"Events: {address}webhooks/events")
    if host not in ("localhost", "127.0.0.1", "::1"):
        click.echo(
            "Other machines can reach it, and tokens cross plain HTTP unprotected: put HTTPS in front.", err=True
        )
    serve_on(listener, app, *(watching(each) for each in agents if watch))


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # as in a container whose user has no name
        raise click.UsageError("Say who answers, with --as NAME.") from None


def _asked_scopes(agent: Definition) -> Iterator[str]:
    if agent.procedure:
        yield from (decision.scope for decision in agent.procedure.signals.values() if decision.scope)
    for tool in agent.tools.values():
        yield from (scope for ask in tool.asks for scope in (ask.scope, ask.escalate_to) if scope)
        if sub_agent := sub_agent_of(tool):
            yield from _asked_scopes(sub_agent)
