"""Who calls the graph, which run they mean, and what they may see of LangGraph's saved state."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.types import StateSnapshot
from pydantic import BaseModel, ValidationError

from ...core.data.plain import digest
from ...core.errors import DefinitionError
from ...core.principal import Principal

# A saver outlives a deleted run, so each checkpoint's metadata says whose conversation it holds.
OWNER = "interlock_owner"


class _Identity(BaseModel, extra="forbid"):
    id: str
    scopes: frozenset[str] = frozenset()
    tenant: str | None = None


def as_principal(given: object) -> Principal:
    if isinstance(given, Principal):
        return given
    try:
        return Principal(**vars(_Identity.model_validate(given)))
    except ValidationError:
        raise DefinitionError(
            f'An identity is a Principal, or {{"id": ..., "scopes": [...], "tenant": ...}}, not {given!r:.80}.'
        ) from None


def owner_tag(principal: Principal) -> str:
    return digest(principal.id, principal.tenant)


def is_owned_by(saved: StateSnapshot, principal: Principal) -> bool | None:
    """Whether a checkpoint holds this principal's conversation, or None if it does not say."""
    if tag := (saved.metadata or {}).get(OWNER):
        return tag == owner_tag(principal)
    named = saved.values.get("interlock", {}).get("principal")
    return (named["id"], named["tenant"]) == (principal.id, principal.tenant) if named else None


@dataclass(frozen=True)
class Caller:
    """What the config of one call says."""

    thread_id: str
    principal: Principal | None  # None is the application itself
    context: str | None
    namespace: str
    is_nested: bool  # the graph runs inside a node of another
    is_replay: bool  # the outermost call names a checkpoint to go back to
    branch: str  # the branches of a `Send` share a node's name, and differ in this number
    checkpoints: Mapping[str, str]  # the id of each outer graph's checkpoint, by its namespace

    @classmethod
    def of(cls, *configs: RunnableConfig | None) -> "Caller":
        """Later configs override earlier ones. Unless one names a thread, they add to the running node's config."""
        given = [each for each in configs if each]
        if not any(_settings(each).get("thread_id") for each in given):
            with suppress(RuntimeError):  # no node is running
                given.insert(0, get_config())
        settings = {key: value for each in given for key, value in _settings(each).items()}
        metadata = {key: value for each in given for key, value in (each.get("metadata") or {}).items()}
        if settings.get("thread_id") in (None, ""):
            raise DefinitionError(
                'The graph needs a thread, by which it knows its run: pass {"configurable": {"thread_id": "..."}}.'
            )
        namespace = settings.get("checkpoint_ns") or ""
        return cls(
            thread_id=str(settings["thread_id"]),
            principal=None if settings.get("principal") is None else as_principal(settings["principal"]),
            context=settings.get("context"),
            namespace=namespace,
            is_nested=bool(namespace) and "langgraph_node" in metadata,
            is_replay=bool(settings.get("checkpoint_id") or metadata.get("checkpoint_id")),
            branch="".join(f"#{part}" for part in metadata.get("langgraph_path", ()) if type(part) is int),
            checkpoints=settings.get("checkpoint_map") or {},
        )

    def run_id(self, namespace: str) -> str:
        """The id of the run in a namespace. It leaves out the ids of tasks, which a replay changes."""
        place = "/".join(part.partition(":")[0] for part in namespace.split("|"))
        return f"{self.thread_id}/{place}{self.branch}" if namespace else self.thread_id


def _settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """LangGraph reads a key that it does not know as part of `configurable`."""
    loose = {key: value for key, value in config.items() if key not in RunnableConfig.__annotations__}
    return {**(config.get("configurable") or {}), **loose}
