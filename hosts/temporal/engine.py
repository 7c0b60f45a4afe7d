"""Reaching Temporal: what the client and the worker must agree on."""

import asyncio
from typing import Any

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from ...core.agent import Agent
from ...core.data.plain import shorten
from ...core.errors import DefinitionError, InterlockError

ADDRESS = "localhost:7233"
TIMEOUT = 10.0


class EngineUnavailable(InterlockError):
    """Temporal cannot be reached, or refused the request."""


def task_queue_for(agent: Agent, given: str | None) -> str:
    if not agent.definition.checkpointer.blocking:
        raise DefinitionError("Temporal's clients and workers share one journal: compile with Postgres(url).")
    return given or f"interlock-{agent.name}"


def workflow_id(task_queue: str, run_id: str) -> str:
    return f"{task_queue}/{run_id}"


def route_of(client: Client, task_queue: str) -> str:
    """Name the workers that a command is for, among all that share its store."""
    return f"{client.namespace}/{task_queue}"


def unavailable(address: str, error: BaseException, consequence: str) -> EngineUnavailable:
    cause = shorten(" ".join(str(error).split()), 300) or "no answer in time"
    return EngineUnavailable(f"Temporal at {address} is not available. {consequence} The cause: {cause}")


async def connect(address: str, timeout: float = TIMEOUT, **options: Any) -> Client:
    try:
        async with asyncio.timeout(timeout):
            client = await Client.connect(address, **options)
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
            return client
    except (RuntimeError, ValueError, TimeoutError, RPCError) as error:
        raise unavailable(address, error, "Nothing was sent.") from None


async def connect_as_configured(address: str | None, namespace: str | None) -> Client:
    """Connect to Temporal. What is not given comes from the variables and the file that its own tools read."""
    try:
        options: dict[str, Any] = dict(ClientConfig.load_client_connect_config())
    except RuntimeError as error:
        raise DefinitionError(f"Temporal's settings cannot be read: {error}") from None
    configured = options.pop("target_host", None)
    if namespace:
        options["namespace"] = namespace
    return await connect(address or configured or ADDRESS, **options)
