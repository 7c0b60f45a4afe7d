"""`interlock gateway` and `interlock gateway-init`: a gateway as an MCP server, and its first policy."""

import json
import os
import secrets
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click
from click.core import ParameterSource

from ...checkpointers import SQLite
from ...core.errors import DefinitionError, log
from ...core.principal import Principal
from .loading import is_stored, load

if TYPE_CHECKING:
    from ...gateway import Gateway
    from ...gateway.mcp import Caller

TOKEN_VARIABLE = "INTERLOCK_GATEWAY_TOKEN"  # not the inbox's, or a client's token would also be an approver's


@click.command()
@click.argument("spec", metavar="GATEWAY")
@click.option("--as", "name", metavar="ID", default="local", show_default=True, help="Who the client acts for.")
@click.option("--scope", "scopes", metavar="SCOPE", multiple=True, help="A scope that they hold. Repeatable.")
@click.option("--tenant", metavar="TENANT", help="Their tenant.")
@click.option("--run", "run_id", metavar="RUN", help="The run that holds their calls.  [default: GATEWAY_NAME:ID]")
@click.option("--http", is_flag=True, help="Serve streamable HTTP, and not stdio.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8322, show_default=True, type=click.IntRange(0, 65535), help="0 picks a free one.")
@click.option("--allow-host", "hosts", multiple=True, metavar="NAME", help="Another name by which clients reach it.")
@click.option("--tokens", type=click.Path(path_type=Path), help="A JSON file of callers, by token, in place of --as.")
def gateway(
    spec: str,
    name: str,
    scopes: tuple[str, ...],
    tenant: str | None,
    run_id: str | None,
    http: bool,
    host: str,
    port: int,
    hosts: tuple[str, ...],
    tokens: Path | None,
) -> None:
    """Serve a gateway as an MCP server.

    Over HTTP every request needs a bearer token: one from --tokens, INTERLOCK_GATEWAY_TOKEN, or else a new one.
    """
    if not http and _is_given("host", "port", "hosts", "tokens"):
        raise click.UsageError("--host, --port, --allow-host and --tokens are for --http.")
    if tokens and _is_given("name", "scopes", "tenant", "run_id"):
        raise click.UsageError("--tokens says who each caller is. Leave out --as, --scope, --tenant and --run.")
    from ...gateway.mcp import Caller, mcp_server
    from ...gateway.mcp.stdio import serve_stdio

    caller = Caller(Principal(name, scopes, tenant), run_id)
    if not http:
        pipes = _take_stdio()
        served = _load_gateway(spec)
        if isinstance(store := served.definition.checkpointer, SQLite):
            store.blocking = False  # one client's calls take turns anyway, so a change of thread would only cost time
        serve_stdio(mcp_server(served, caller), *pipes)
        return
    fixed = os.environ.get(TOKEN_VARIABLE)
    callers = _read_callers(tokens) if tokens else {fixed or secrets.token_urlsafe(24): caller}
    _serve_http(_load_gateway(spec), callers, host, port, hosts, shows_token=not (tokens or fixed))


def _is_given(*options: str) -> bool:
    context = click.get_current_context()
    return any(context.get_parameter_source(each) != ParameterSource.DEFAULT for each in options)


def _take_stdio() -> tuple[BinaryIO, BinaryIO]:
    """Move the client's pipes to new descriptors, where no library, thread or child process can read or print."""
    sys.stdout.flush()
    # A buffered file that a thread is reading cannot be closed at exit, so the descriptors are left to the system.
    pipes = os.fdopen(os.dup(0), "rb", closefd=False), os.fdopen(os.dup(1), "wb", closefd=False)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return pipes


def _load_gateway(spec: str) -> "Gateway":
    from ...gateway import Gateway

    if not isinstance(found := load(spec), Gateway):
        raise DefinitionError(f"{spec} is not a Gateway. Make one with Gateway(tools=[...], checkpointer=...).")
    if not is_stored(found):
        log.warning("%s keeps its runs in Memory(). No inbox can see them, and a restart forgets its writes.", spec)
    return found


def _read_callers(path: Path) -> dict[str, "Caller"]:
    from ...gateway.mcp import Caller

    callers = {}
    try:
        for token, fields in json.loads(path.read_bytes()).items():
            run_id = fields.pop("run", None)
            callers[token] = Caller(Principal(**fields), run_id)
    except (ValueError, TypeError, AttributeError):  # its text could quote a token
        callers = {}
    if not callers:
        raise DefinitionError(
            f'{path} must map tokens to callers, as in {{"TOKEN": {{"id": "ana", "scopes": ["refunds"]}}}}. '
            'A caller may also have a "tenant" and a "run".'
        )
    return callers


def _serve_http(
    served: "Gateway", callers: Mapping[str, "Caller"], host: str, port: int, hosts: tuple[str, ...], shows_token: bool
) -> None:
    from ...gateway.mcp.http import LOOPBACK, bearer_tokens, http_app
    from ..web.server import listen, serve_on

    own = "127.0.0.1" if host in ("0.0.0.0", "") else "[::1]" if host == "::" else f"[{host}]" if ":" in host else host
    app = http_app(served, authenticate=bearer_tokens(callers), hosts=[*LOOPBACK, own, *hosts])
    listener = listen(host, port)
    click.echo(f"Serving {served.name} at http://{own}:{listener.getsockname()[1]}/mcp. Ctrl+C stops it.")
    if shows_token:
        click.echo(f"  Authorization: Bearer {next(iter(callers))}")
    if host not in ("localhost", "127.0.0.1", "::1"):
        click.echo("Other machines can reach it, and HTTP does not hide tokens: put HTTPS in front.", err=True)
    lifespan: Any = app.router.lifespan_context(app)
    serve_on(listener, app, lifespan)


@click.command()
@click.argument("path", metavar="FILE.py", type=click.Path(path_type=Path))
@click.argument("server", metavar="-- COMMAND... | URL", nargs=-1, required=True)
@click.option("--env", multiple=True, metavar="VARIABLE", help="A variable to pass on to the command. Repeatable.")
@click.option("--header", "headers", multiple=True, metavar="NAME=VARIABLE", help="A header, from the environment.")
def gateway_init(path: Path, server: tuple[str, ...], env: tuple[str, ...], headers: tuple[str, ...]) -> None:
    """Write a gateway's policy for an MCP server's tools, in which every tool asks."""
    from ...gateway.mcp.starter import policy_module

    if path.suffix != ".py":
        raise click.UsageError("Name the file to write first, as in: interlock gateway-init policy.py -- COMMAND")
    if os.path.lexists(path):
        raise click.UsageError(f"{path} exists already. Name another file.")
    if not all("=" in each for each in headers):
        raise click.UsageError("--header takes a header's name and a variable's, as in Authorization=SHOP_TOKEN.")
    source = policy_module(path.stem, server, env, dict(each.split("=", 1) for each in headers))
    with path.open("x", encoding="ascii") as file:
        file.write(source)
    spec = f"{path.resolve()}:gateway"
    entry = {"command": sys.executable, "args": ["-m", "interlock", "gateway", spec]}
    click.echo(f"Wrote {path}, in which every tool asks. Edit it, and put this in your client's configuration:\n")
    click.echo(json.dumps({"mcpServers": {path.stem: entry}}, indent=2))
    if "os.environ[" in source:
        click.echo(f'\nAdd an "env" with the variables that {path} reads.')
    click.echo(f"\nAnswer what waits in the inbox:\n\ninterlock serve {shlex.quote(spec)}")
