"""Finding the object that `module:name` or `path/file.py:name` refers to."""

import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from copy import copy
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ...checkpointers import Memory
from ...core.agent import Agent, Graph
from ...core.errors import DefinitionError, InterlockError

if TYPE_CHECKING:
    from ...checkpointers import KeyService, Postgres, SQLite

KEY_VARIABLE = "INTERLOCK_STORE_KEY"  # names a key's file or a key service, and never holds the key itself
_PACKAGE = Path(__file__).parents[2]


def load_agent(spec: str) -> Agent:
    found = load(spec)
    if not isinstance(found, Agent):
        raise DefinitionError(f"{spec} is a graph, and this command needs an agent. Name what compile() returns.")
    return found


def is_stored(agent: Agent) -> bool:
    return not isinstance(agent.definition.checkpointer, Memory)


def load_stored(spec: str) -> Agent:
    """An agent whose runs outlive the process that made them."""
    if not is_stored(agent := load_agent(spec)):
        raise DefinitionError(
            f"{spec} keeps its runs in Memory(), so none outlives the process that made it.\n"
            'Compile it with checkpointer=SQLite("runs.db").'
        )
    return agent


def on_store(agent: Agent, store: str) -> Agent:
    """The same agent, on this SQLite file or Postgres database, with the environment's key or else the agent's own."""
    from ...checkpointers import Sealed

    database, own = open_database(store), agent.definition.checkpointer
    key = load_key(named) if (named := os.environ.get(KEY_VARIABLE)) else own.key if isinstance(own, Sealed) else None
    moved = copy(agent)
    moved.definition = replace(agent.definition, checkpointer=database if key is None else Sealed(database, key))
    return moved


def open_database(store: str) -> "SQLite | Postgres":
    from ...checkpointers import Postgres, SQLite

    if "://" not in store and not Path(store).is_file():
        raise InterlockError(f"There is no file {store}.")
    return Postgres(store) if "://" in store else SQLite(store)


def load_key(spec: str) -> "KeyService":
    """The key in a file, or the key service that `module:name` refers to."""
    from ...checkpointers import Key, KeyService

    where, _, name = spec.rpartition(":")
    if Path(spec).exists() or not (where and name.isidentifier()):
        return Key.from_file(spec)
    service: KeyService = load_any(
        spec, lambda it: isinstance(it, KeyService) and not isinstance(it, type), "key service"
    )
    return service


def load(spec: str) -> Agent | Graph:
    """The agent or graph of that name, or the one that the function of that name returns."""
    found: Agent | Graph = load_any(spec, lambda it: isinstance(it, Agent | Graph), "agent or graph")
    return found


def load_any(spec: str, fits: Callable[[object], bool], wanted: str) -> Any:
    """The object of that name, or the one that the function of that name returns, which must fit."""
    where, _, name = spec.rpartition(":")
    if not (where and name.isidentifier()):
        raise DefinitionError(f"{spec} does not name an agent. Write module:name or path/file.py:name.")
    try:
        with redirect_stdout(sys.stderr):  # what a module prints must not end up in our JSON
            module = _from_file(Path(where)) if where.endswith(".py") else _from_name(where)
            found = getattr(module, name, None)
            found = found() if callable(found) else found
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, InterlockError) else f"{type(error).__name__}: {error}"
        raise DefinitionError(f"{spec} cannot be loaded{_users_line(error)}.\n{cause}") from None
    if not fits(found):
        known = [each for each, value in vars(module).items() if fits(value)]
        hint = f" It has: {', '.join(known)}." if known else ""
        raise DefinitionError(f"{where} has no {wanted} named {name}.{hint}")
    return found


def _from_name(name: str) -> ModuleType:
    if "" not in sys.path:
        sys.path.append("")
    return importlib.import_module(name)


def _from_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise DefinitionError(f"There is no file {path}.")
    # Two files of one name, such as an old and a new version, must not share a module.
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))
    spec.loader.exec_module(module)
    return module


def _users_line(error: BaseException) -> str:
    """Where in the user's own code the error arose."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if path.is_file() and _PACKAGE not in path.parents and sys.prefix not in frame.filename:
            return f" ({path.name}, line {frame.lineno})" if "importlib" not in path.parts else ""
    return ""
