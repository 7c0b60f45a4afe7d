"""Writing a first policy module from an MCP server's listing.

All that a server says goes into the module as a string literal or a one-line comment, in ASCII, so none of it is code.
"""

import json
import os
import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ...core.data.secret_names import is_secret_name
from ...core.errors import DefinitionError
from ...core.policy.tool import Tool
from ...tools import MCP
from ...tools.options import argument_names

_MODULE = '''\
"""The policy of an MCP gateway. As it was first written, every call waits for a person."""

{imports}

from interlock.checkpointers import SQLite
from interlock.gateway import Gateway
from interlock.tools import MCP

server = MCP(
    {server},
{options}    # The tools that change nothing. Every other one is a write.
    reads=[],
    # The writes that have done nothing when they report an error. After any other's error, a person must check.
    atomic=[],
    # Each takes the keywords of @tool, such as "ask": False, "require": [...] or "repeatable": True.
    # A write with no "ask" asks, so one that the server adds later does too. The comments are the server's own words.
    policy={{
{policy}    }},
)

gateway = Gateway(tools=[server], name={name}, checkpointer=SQLite(Path(__file__).with_suffix(".db")))
'''


def policy_module(name: str, server: Sequence[str], env: Collection[str], headers: Mapping[str, str]) -> str:
    """Ask a server for its tools, and return the module's source.

    `server` is a command, or a URL alone. `env` names the variables that a command needs, and `headers` gives the
    variable that holds each HTTP header. The module reads those from its own environment.
    """
    if missing := [each for each in [*env, *headers.values()] if each not in os.environ]:
        raise DefinitionError(f"The environment has no variable {missing[0].partition('=')[0]}. Give only its name.")
    is_url = len(server) == 1 and server[0].startswith(("http://", "https://"))
    with MCP(
        server[0] if is_url else server,
        env={each: os.environ[each] for each in env},
        headers={header: os.environ[each] for header, each in headers.items()},
    ) as upstream:
        tools = upstream.load_tools()
    source = _Source([*env, *headers.values()])
    options = [] if is_url else [f"cwd={source.text(os.getcwd())}"]
    for option, variables in (("env", {each: each for each in env}), ("headers", headers)):
        if pairs := [f"{_literal(key)}: {source.variable(each)}" for key, each in variables.items()]:
            options.append(f"{option}={{{', '.join(pairs)}}}")
    address = source.text(server[0]) if is_url else f"[{', '.join(map(source.text, server))}]"
    return _MODULE.format(
        server=address,
        options="".join(f"    {each},\n" for each in options),
        policy="".join(source.entry(each) for each in tools),
        name=_literal(name),
        imports="import os\nfrom pathlib import Path" if source.reads_environment else "from pathlib import Path",
    )


class _Source:
    """Spells values as Python, with a look-up in the environment wherever one holds a secret."""

    def __init__(self, named: Collection[str]) -> None:
        secrets = {value: name for name, value in os.environ.items() if _is_secret(name, value, name in named)}
        self._variables, self.reads_environment = secrets, False
        self._secret = re.compile("(" + ("|".join(map(re.escape, sorted(secrets, key=len)[::-1])) or "(?!)") + ")")
        # A server that is given "Bearer TOKEN" may quote the token alone.
        words = {word for each in secrets for word in [each, *each.split()] if word == each or len(word) >= 8}
        self._quoted = re.compile("|".join(map(re.escape, sorted(words, key=len)[::-1])) or "(?!)")

    def variable(self, name: str) -> str:
        self.reads_environment = True
        return f"os.environ[{_literal(name)}]"

    def text(self, value: str) -> str:
        parts = [each for each in self._secret.split(value) if each] or [""]
        return " + ".join(self.variable(self._variables[it]) if it in self._variables else _literal(it) for it in parts)

    def entry(self, tool: Tool) -> str:
        if self._quoted.search(tool.name):
            return ""
        about = f"({', '.join(argument_names(tool.parameters))}) {tool.description}"
        comment = textwrap.shorten(self._quoted.sub("***", about), 100, placeholder="...")
        return f'        # {re.sub("[^ -~]", "?", comment)}\n        {_literal(tool.name)}: {{"ask": True}},\n'


def _is_secret(name: str, value: str, is_named: bool) -> bool:
    """A variable that is named as one, or any long value that is no path."""
    if is_named or is_secret_name(name):
        return len(value) >= 4
    return len(value) >= 16 and not Path(value).is_absolute()


def _literal(text: str) -> str:
    return json.dumps(text) if text.isascii() else ascii(text)
