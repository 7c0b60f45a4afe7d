"""Waiting runs are found by their customer, their id and their calls' arguments."""

import pytest

from interlock import DefinitionError, Principal, tool
from interlock.core.runs.search import kind_word, tool_word, words_of_search
from interlock.core.storage import Query
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted


@tool(effect="write", ask=True)
def refund(order: str, to: dict[str, list[str]]) -> None:
    """Refund an order."""


def test_a_run_is_found_while_it_waits_and_only_then(any_store):
    def reply(prompt):
        name = prompt.messages[0].text
        return Propose("refund", order=f"ORD-{len(name)}", to={"emails": [f"{name}@example.com"]})

    agent = agent_loop().compile(Scripted([reply, "Done."]), [refund], "", any_store, name="desk")
    runs = {name: agent.run(name, run_id=f"t-{name}", principal=Principal(f"user{name}")) for name in ("zoë", "alan")}

    def found(text, *more):
        query = Query("desk", waiting=True, tenants=(None,), words=(*words_of_search(text), *more))
        return sorted(header.id for header in any_store.headers(query))

    assert found("ZOE@example.com") == found("ord-3") == found("userzoë") == found("t-zoë") == ["t-zoë"]
    assert found("", kind_word("approval"), tool_word("refund")) == found("example") == ["t-alan", "t-zoë"]
    assert found("zoe alan") == found("%") == found("emails") == found("kind:approval") == found("zoe OR alan") == []
    agent.deny("t-zoë", runs["zoë"].approvals[0].id, by=Principal("lee", {"approve"}))
    assert found("example") == ["t-alan"]


def test_a_search_of_a_whole_page_of_text_is_refused():
    with pytest.raises(DefinitionError, match="at most 50 words"):
        words_of_search("word " * 200)
