"""Talking to an agent through a LangGraph thread."""

import operator
from typing import Annotated, TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from support.hosts import ANA, LEE, as_json
from support.journal import events_of

THREAD = {"configurable": {"thread_id": "t", "principal": ANA}}


class Appended(TypedDict):
    messages: Annotated[list, operator.add]


def say(*texts):
    return {"messages": [("user", text) for text in texts]}


def parent(node, schema=MessagesState, before=lambda state: None):
    builder = StateGraph(schema).add_node("triage", before).add_node("refunds", node)
    return builder.add_edge(START, "triage").add_edge("triage", "refunds").compile(checkpointer=InMemorySaver())


def texts(result):
    return [each[1] if isinstance(each, tuple | list) else each.content for each in result["messages"]]


def waiting(result):
    (pause,) = result["__interrupt__"]
    return pause.value


def answer(result, verb, by=LEE, **more):
    form = next(each for each in waiting(result)["answers"] if verb in each)
    return Command(resume={**form, "by": as_json(by), **more})


def heard(agent):
    (header,) = agent.runs()
    return [event.text for event in events_of(agent.get(header.id), "user_spoke")]
