"""`Scripted`, and `Fallback` over any models."""

import asyncio
import json
from datetime import date
from decimal import Decimal

import pytest
from support.mock_provider import MockProvider, Raw, Turn

from interlock import DefinitionError
from interlock.models import Fallback, Message, ModelError, Prompt, Proposal, Propose, Reply, Scripted


def prompt(**fields):
    return Prompt(("Rules.",), (), [Message("user", "Hello")], **fields)


@pytest.fixture(params=["sync", "async"])
def ask(request):
    if request.param == "sync":
        return lambda model, **fields: model.complete(prompt(**fields))
    return lambda model, **fields: asyncio.run(model.acomplete(prompt(**fields)))


def test_the_turn_picks_the_reply(ask):
    cut = Reply(calls=[Proposal("pay", '{"a":')], stop="cut_off", output_tokens=9)
    model = Scripted([Propose("a"), [Propose("b"), Propose("c")], cut, lambda asked: f"Turn {asked.turn}."])
    assert ask(model, turn=3).text == "Turn 3."
    assert ask(model, turn=2) == cut
    assert [call.tool for call in ask(model, turn=1).calls] == ["b", "c"]
    assert ask(model) == ask(model)
    with pytest.raises(ModelError, match="reply 5 of 4") as caught:
        ask(model, turn=4)
    assert not caught.value.retryable


def test_arguments_are_written_as_a_model_would():
    call = Propose("pay", tool="saw", amount=Decimal("1.10"), on=date(2030, 1, 2))
    assert json.loads(call.arguments) == {"tool": "saw", "amount": "1.10", "on": "2030-01-02"}


def test_tokens_are_estimated_unless_fixed(ask):
    reply = ask(Scripted(["x" * 40]), tokens=123)
    assert (reply.input_tokens, reply.output_tokens) == (123, 11)
    reply = ask(Scripted(["x" * 40], tokens=400), tokens=123)
    assert reply.input_tokens + reply.output_tokens == 400


def test_text_is_streamed_by_the_word(ask):
    heard = []
    ask(Scripted([" It is  done."]), on_text=heard.append)
    assert heard == [" It", " is", " ", " done."]


def test_a_slow_script_obeys_the_timeout(ask):
    model = Scripted(["Hi"], delay=0.02)
    assert (model.instant, ask(model).text) == (False, "Hi")
    with pytest.raises(ModelError, match="timed out"):
        ask(model, timeout=0.001)


@pytest.mark.parametrize("script", ["Hello", None, ["Hi", 7], [["Hi"]]])
def test_a_wrong_script_is_refused_at_once(script):
    with pytest.raises(DefinitionError, match="script"):
        Scripted(script)


def test_the_next_provider_answers_while_the_first_is_down(ask):
    with MockProvider([Raw({}, 529), Turn("First.")]) as first, MockProvider([Turn("Second.")]) as second:
        model = Fallback(first.model("anthropic"), second.model("chat", name="spare", window=8000))
        replies = [ask(model), ask(model)]
    assert [(r.text, r.answered_by) for r in replies] == [("Second.", ("openai", "spare")), ("First.", None)]
    assert (model.provider, model.name, model.window) == ("anthropic", "mock", 8000)


def test_a_fragment_is_withdrawn_before_the_next_model_speaks(ask):
    heard = []
    with MockProvider([Turn("Half of an answer", cut=3)]) as first:
        model = Fallback(first.model("chat"), Scripted(["Whole."]))
        assert ask(model, on_text=heard.append, on_restart=lambda: heard.append(None)).text == "Whole."
    assert heard == ["Half ", "of an", None, "Whole."]


def test_a_model_that_hangs_leaves_time_for_the_next(ask):
    model = Fallback(Scripted(["Late."], delay=60), Scripted(["In time."], delay=0.001))
    assert ask(model, timeout=0.5).text == "In time."


def test_a_refusal_is_not_taken_to_another_model(ask):
    assert ask(Fallback(Scripted([Reply(stop="refused")]), Scripted(["Sure."]))).stop == "refused"


def test_when_all_fail_the_error_names_each_and_the_soonest_retry(ask):
    no_key = Scripted([ModelError("No key.")])
    busy = [Scripted([ModelError("Busy.", retryable=True, retry_after=wait)]) for wait in (9, 3)]
    with pytest.raises(ModelError, match=r"No key\. Busy\. Busy\.") as caught:
        ask(Fallback(no_key, Fallback(*busy)))
    assert (caught.value.retryable, caught.value.retry_after) == (True, 3)
    with pytest.raises(ModelError) as caught:
        ask(Fallback(no_key, no_key))
    assert not caught.value.retryable
