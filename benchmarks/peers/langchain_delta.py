"""`create_agent` with the delta channel, which stores each step's new messages and not the whole history."""

from typing import Annotated

from langchain.agents import AgentState
from langgraph.channels.delta import DeltaChannel
from langgraph.graph.message import _messages_delta_reducer

from . import langchain_agent


class DeltaState(AgentState):
    # Snapshots only speed up loading, which no row times, so it takes none.
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer, snapshot_frequency=10**6)]


def build(job):
    return langchain_agent.build(job, state_schema=DeltaState)
