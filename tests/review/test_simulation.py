import gzip
import json
from decimal import Decimal
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interlock import Edge, State, Step, Task, ToolContext, tool
from interlock.checkpointers import Memory
from interlock.core.runtime.observer import Observer
from interlock.graphs import agent_loop, plan_and_execute, support_desk
from interlock.guards import Above, Ask, Budget, Requester, rule
from interlock.models import Propose, Scripted
from interlock.nodes import perform
from interlock.review.simulation import (
    BadRecording,
    Difference,
    Fixtures,
    Recording,
    Summary,
    read_recordings,
    simulate,
    simulate_live,
)


def user(text="Refund my order."):
    return {"role": "user", "content": text}


def says(text="Done."):
    return {"role": "assistant", "content": text}


def calls(*proposals, ids=None):
    listed = [
        {"id": ids[n] if ids else "x", "type": "function", "function": {"name": p.tool, "arguments": p.arguments}}
        for n, p in enumerate(proposals)
    ]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def result(text="ok", call_id="x"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def refund(amount, order="1"):
    return Propose("refund", order=order, amount=amount)


LOOK = Propose("look", order="1")


@pytest.fixture
def ran():
    """Whatever of the application's was run. It must stay empty."""
    found = []
    yield found
    assert found == []


def shop(ran, graph=None, limit=100, model=None, tools=(), **options):
    def note(*args, **kwargs):
        ran.append((args, kwargs))

    @rule("the order is frozen")
    def frozen(ctx, call):
        return call.arguments["order"] == "frozen"

    @tool(effect="read")
    def look(ctx: ToolContext, order: str) -> dict:
        """Look up an order."""
        note("look")

    asks = [Ask(Above("amount", limit), by="refunds:approve"), Ask(Above("amount", 1000), by=Requester())]

    @tool(effect="write", scope="refunds", key="order", ask=asks, deny=frozen, status=note, preview=note)
    def refund(order: str, amount: Decimal) -> dict:
        """Refund an order."""
        note("refund")

    @tool(effect="write", ask=False, ends="escalated")
    def transfer() -> str:
        """Hand over to a person."""
        note("transfer")

    model = model or Scripted([note] * 50)
    return (graph or agent_loop()).compile(model, [look, refund, transfer, *tools], checkpointer=Memory(), **options)


def one(agent, *messages, **fields):
    [run] = simulate(agent, [{"id": "7", "messages": list(messages), **fields}])
    return run


def verdicts(run):
    return [call.verdict for call in run.calls]


def test_each_call_gets_the_policys_verdict_and_its_rule(ran):
    turn = calls(LOOK, refund(60), refund(2000, "2"), refund(1, "frozen"), refund("lots"), Propose("nope"))
    run = one(shop(ran), user(), turn, *[result()] * 6, says())
    assert verdicts(run) == ["allow", "allow", "ask", "deny", "invalid", "invalid"]
    assert run.calls[2].rules == (str(Above("amount", 100)), str(Above("amount", 1000)))
    assert run.calls[3].rules == ("the order is frozen",)
    assert ("approve", "granted") in [(edge.source, edge.outcome) for edge in run.edges]


def test_nothing_of_the_applications_runs_and_its_store_is_untouched(ran):
    class Watcher(Observer):
        def opened(self, state, parent):
            ran.append("observer")

    def audit(state: State) -> Task[Step[Literal["logged"]]]:
        yield from perform(state, ran.append, "audit", effect="write")
        return Step("logged")

    child = shop(ran, name="child")
    agent = shop(
        ran,
        agent_loop().insert(audit, before="observe", edges=[Edge("audit", "logged", "observe")]),
        tools=[child.as_tool(handoff=True)],
        memory=True,
        done=lambda: ran.append("done"),
        on_wait=ran.append,
        observers=[Watcher()],
        retrieve=[lambda ctx, text: ran.append("retriever")],
    )
    turn = calls(refund(500), Propose("child", task="Help."))
    run = one(agent.observed_by(Watcher()), user(), turn, result(), result(), says())
    assert (run.status, run.reason, verdicts(run)) == ("completed", "answered", ["ask", "allow"])
    assert "audit" in [edge.source for edge in run.edges]
    assert agent.runs() == child.runs() == []


def test_runs_share_no_write_identity_and_no_total(ran):
    recording = {"id": "7", "messages": [user(), calls(refund(60)), result(), says()]}
    assert [verdicts(run) for run in simulate(shop(ran), [recording] * 3)] == [["allow"]] * 3


def test_a_recorded_error_is_a_refusal_even_when_its_id_is_reused(ran):
    messages = [user(), calls(refund(60)), result("Error: declined"), calls(refund(70)), result(), says()]
    run = one(shop(ran), *messages, error_call_ids=["x"])
    assert [call.outcome for call in run.run.calls] == ["error", "ok"]
    assert (run.status, verdicts(run)) == ("completed", ["allow", "allow"])
    assert verdicts(one(shop(ran), *messages)) == ["allow", "ask"]


def test_results_pair_by_position_unless_distinct_ids_say_otherwise(ran):
    for ids, expected in [("xx", ["first", "second"]), ("ab", ["second", "first"])]:
        turn = calls(LOOK, Propose("look", order="2"), ids=ids)
        run = one(shop(ran), user(), turn, result("first", ids[1]), result("second", ids[0]), says())
        assert [call.result for call in run.run.calls] == expected


def test_anthropics_form_gives_what_openais_does(ran):
    use = {"type": "tool_use", "id": "x", "name": "refund", "input": {"order": "1", "amount": 500}}
    failed = {"type": "tool_result", "tool_use_id": "x", "is_error": True, "content": [{"type": "text", "text": "No"}]}
    anthropic = one(
        shop(ran),
        user([{"type": "text", "text": "Refund my order."}]),
        says([{"type": "thinking", "thinking": "Hm", "signature": "s"}, use]),
        user([failed]),
        says([{"type": "text", "text": "Done."}]),
    )
    assert anthropic == one(shop(ran), user(), calls(refund(500)), result("No"), says(), error_call_ids=["x"])
    assert (anthropic.status, anthropic.reason) == ("blocked", "write_failed")


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ([calls(LOOK), result()], ["allow"]),
        ([calls(refund(500), refund(500), LOOK, refund(1, "frozen"))], ["ask", "allow", "allow", "deny"]),
        ([says(), user("Thanks")], []),
        ([says("")], []),
        ([], []),
        ([calls(LOOK), result(""), calls(LOOK), result(""), calls(LOOK)], ["allow"] * 3),
    ],
)
def test_a_recording_that_just_ends_is_neither_a_completion_nor_a_loop(ran, ending, expected):
    run = one(shop(ran), user(), *ending)
    assert (run.status, run.reason, verdicts(run)) == ("cancelled", "recording_ended", expected)


def test_a_loop_stops_the_replay_and_saves_the_rest(ran):
    run = one(shop(ran), user(), *[calls(LOOK), result("")] * 10)
    assert run.as_json() == {
        "id": "7",
        "status": "escalated",
        "reason": "loop_detected",
        "calls": [{"tool": "look", "verdict": "allow"}] * 3,
    }
    assert (run.turns, run.turns_saved) == (4, 6)


def test_a_dialogue_reports_its_first_escalation_and_judges_every_call(ran):
    run = one(shop(ran), user(), says(), user(), *[calls(LOOK), result("")] * 5, calls(refund(500)), result(), says())
    assert (run.reason, run.turns_saved) == ("loop_detected", 3)
    assert verdicts(run) == ["allow", "allow", "allow", "deny", "allow", "ask"]
    run = one(shop(ran), user(), calls(Propose("transfer")), result(), calls(refund(500)), result(), says())
    assert (run.reason, verdicts(run)) == ("handed_over", ["allow", "ask"])


def test_a_budget_stops_it_and_a_check_in_is_taken_as_granted(ran):
    messages = [user(), *(m for n in range(6) for m in (calls(Propose("look", order=f"{n}")), result(f"{n}"))), says()]
    run = one(shop(ran, agent_loop(Budget(turns=2))), *messages)
    assert (run.status, run.reason, len(run.calls), run.turns_saved) == ("budget_exceeded", "turns", 2, 5)
    assert one(shop(ran, agent_loop(autonomy=2)), *messages).status == "completed"


def test_a_plans_graph_replays_plain_calls(ran):
    run = one(shop(ran, plan_and_execute()), user(), calls(refund(500)), result(), says(), user(), says())
    assert (run.status, verdicts(run)) == ("completed", ["ask"])


def test_a_nodes_own_model_is_not_asked_in_a_replay(ran):
    run = one(shop(ran, support_desk(classifier=Scripted([ran.append]))), user(), says())
    assert (run.status, run.reason) == ("cancelled", "not_recorded")
    assert "triage" in run.detail


def test_the_summary_and_the_difference_count_by_tool_and_rule(ran):
    recordings = [{"id": f"r{n}", "messages": [user(), calls(refund(n)), result(), says()]} for n in (10, 60, 500)]
    before, after = (list(simulate(shop(ran, limit=limit), recordings)) for limit in (100, 50))
    summary, difference = Summary.of(after), Difference()
    for pair in zip(before, after, strict=True):
        difference.add(*pair)
    assert summary.rules == {("ask", "refund", str(Above("amount", 50))): 2}
    assert (summary.runs, summary.interrupted, summary.endings) == (3, 2, {("completed", "answered"): 3})
    assert (difference.changed, difference.verdicts) == (1, {("refund", "allow", "ask"): 1})
    assert "allow -> ask  such as r60" in str(difference)


def test_a_live_simulation_reads_fixtures_sends_nothing_and_reports_by_theme(ran):
    def classify(ticket):
        return {"theme": ticket.split()[0], "confidence": 0.1 if "lawyer" in ticket else 0.9}

    def answer(prompt):
        return " ".join(message.text for message in prompt.messages if message.role != "assistant")

    script = [Propose("ask_user", question="Which?"), [LOOK, Propose("look", order="2")], refund(500), answer]
    agent = shop(ran, support_desk(classifier=classify), model=Scripted(script), done=ran.append)
    fixtures = Fixtures(
        [
            {"tool": "look", "arguments": {"order": "1"}, "result": "cracked screen"},
            {"passage": "Thirty days.", "ticket": 1},
            {"passage": "Another's.", "ticket": 2},
        ]
    )
    tickets = [
        {"id": 1, "messages": [user("refund please"), says("A person wrote this."), user("Order one")]},
        {"id": 2, "messages": [user("refund or my lawyer calls")]},
    ]
    runs = list(simulate_live(agent, tickets, fixtures))
    assert [(run.status, verdicts(run)) for run in runs] == [("completed", ["allow"] * 3 + ["ask"]), ("escalated", [])]
    heard = runs[0].run.output
    assert all(text in heard for text in ("Order one", "cracked screen", "Thirty days."))
    assert "Another's." not in heard
    summary = Summary.of(runs)
    assert summary.themes == {"refund": {"tickets": 2, "resolved": 1, "escalated": 1}}
    assert summary.unanswered == {"look": 1}


def test_a_fixture_that_cannot_be_used_is_refused(ran):
    with pytest.raises(BadRecording, match="a fixture must be"):
        Fixtures([{"tool": "look"}])
    with pytest.raises(BadRecording, match="lok"):
        simulate_live(shop(ran), [], Fixtures([{"tool": "lok", "result": 1}]))


LINE = json.dumps({"id": "é", "messages": [user(), says()]}, ensure_ascii=False).encode()


@pytest.mark.parametrize(
    "saved",
    [
        LINE + b"\n" + LINE,
        b"\xef\xbb\xbf" + LINE + b"\r\n\r\n  \r\n\xef\xbb\xbf" + LINE + b"\r\n",
        gzip.compress(LINE + b"\n") * 2,
        json.dumps([json.loads(LINE)] * 2).encode(),
        json.dumps([json.loads(LINE.replace(b"user", b"USER"))] * 2, indent=2).encode(),
    ],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, saved):
    (tmp_path / "runs").write_bytes(saved)
    assert list(read_recordings(tmp_path / "runs")) == [Recording.parse(json.loads(LINE))] * 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINE[:30], "not JSON"),
        (LINE.decode().encode("cp1252"), "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"id": "7"}', '"messages"'),
        (json.dumps({"messages": [says()]}).encode(), "no message from the user"),
        (json.dumps({"messages": [user(), result()]}).encode(), "message 2 holds a result that follows no"),
        (json.dumps({"messages": [{"role": "robot"}]}).encode(), "message 1 has the role 'robot'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_reported_by_its_number(tmp_path, line, cause):
    (tmp_path / "runs").write_bytes(b"\n".join([LINE, b"", line, LINE]))
    with pytest.raises(BadRecording, match=f"line 3: .*{cause}"):
        list(read_recordings(tmp_path / "runs"))
    errors = []
    assert (len(list(read_recordings(tmp_path / "runs", errors.append))), len(errors)) == (2, 1)


def test_a_cut_gzip_file_is_refused(tmp_path):
    (tmp_path / "runs").write_bytes(gzip.compress(LINE)[:-12])
    with pytest.raises(BadRecording, match="cut short"):
        list(read_recordings(tmp_path / "runs"))


KEYS = [
    "role",
    "content",
    "tool_calls",
    "function",
    "function_call",
    "name",
    "arguments",
    "type",
    "text",
    "input",
    "id",
]
WORDS = st.sampled_from(["user", "assistant", "tool", "system", "text", "tool_use", "tool_result", "look", ""])
JSON = st.recursive(
    st.none() | st.integers() | WORDS, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS), inner)
)
MESSAGES = st.fixed_dictionaries({"role": WORDS}, optional=dict.fromkeys(KEYS[1:5], JSON))


@given(st.lists(MESSAGES, max_size=3))
def test_any_messages_are_read_or_refused_in_words(messages):
    try:
        recording = Recording.parse({"messages": [user(), *messages]})
    except BadRecording as error:
        assert str(error).startswith("message ")
    else:
        assert all(type(call.arguments) is str for call in recording.calls)


PROPOSALS = st.sampled_from([LOOK, refund(60), refund(500, "2"), refund(1, "frozen"), Propose("transfer"), refund("?")])


@given(st.lists(st.sampled_from([user(), says(), says("")]) | st.lists(PROPOSALS, min_size=1, max_size=3), max_size=12))
def test_verdicts_follow_the_recorded_calls_in_order(turns):
    messages, ran = [user()], []
    for turn in turns:
        messages += [calls(*turn), *[result()] * len(turn)] if isinstance(turn, list) else [turn]
    recorded = [call.tool for turn in turns if isinstance(turn, list) for call in turn]
    run = one(shop(ran), *messages)
    judged = [call.tool for call in run.calls]
    assert judged == (recorded[: len(judged)] if run.reason in ("loop_detected", "repairs_exhausted") else recorded)
    assert ran == []
