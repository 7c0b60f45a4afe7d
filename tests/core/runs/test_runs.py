import json
import threading
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from support.drivers import Awaited
from support.teller import ANA, LEE, ROOMY, Recording, Teller, assert_paired, grant, look, outcomes, pay

from interlock import (
    CommandRefused,
    DefinitionError,
    NotPermitted,
    Principal,
    Retry,
    Retryable,
    RunNotFound,
    StorageError,
    Terminal,
    ToolContext,
    tool,
)
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Budget
from interlock.models import ModelError, Proposal, Propose, Reply, Scripted
from interlock.testing import FakeClock


@tool(effect="read", ends="escalated")
def call_a_person(summary: str) -> str:
    """Hand over."""
    return "ok"


@pytest.mark.parametrize(
    ("script", "status", "reason"),
    [
        (["Hello."], "completed", "answered"),
        ([pay()], "paused_for_approval", "approval_required"),
        ([Propose("ask_user", question="Which?")], "needs_user_input", "question"),
        ([Reply(stop="refused")], "blocked", "model_refused"),
        ([Propose("call_a_person", summary="Angry.")], "escalated", "handed_over"),
        ([look(str(n)) for n in range(9)], "budget_exceeded", "turns"),
        ([ModelError("Bad key.")], "failed", "model_unavailable"),
    ],
)
def test_every_stop_has_a_name_a_reason_and_a_next_step(teller, script, status, reason):
    agent = teller.agent(script, agent_loop(Budget(turns=5)), more=[call_a_person])
    run = agent.run("Go", principal=ANA)
    assert (run.status, run.reason) == (status, reason)
    assert run.detail
    assert run.next_step
    assert agent.get(run.id) == run
    assert json.loads(json.dumps(run.as_json()))["status"] == status


def test_sync_and_async_write_the_same_journal():
    def story(wrap):
        bank = Teller()
        agent = wrap(bank.agent([[look(), pay()], "Paid.", "Welcome."], clock=FakeClock(0)))
        run = grant(agent, agent.run("Pay", "r", ANA))
        run = agent.reply(run.id, "Thanks")
        assert bank.payments == [("ada", 100)]
        random = {"nonce", "id", "digest", "ledgers"}
        return [(type(e), {k: v for k, v in vars(e).items() if k not in random}) for e in run.events]

    assert story(lambda agent: agent) == story(Awaited)


def test_a_conversation_goes_on_and_each_message_counts_once(teller):
    agent = teller.agent([Propose("ask_user", question="Whom?"), pay(), "Paid.", "Welcome."], policy={"ask": False})
    run = agent.run("Pay", "r", ANA)
    assert run.output == "Whom?"
    assert agent.run("Pay", "r", ANA) == run
    for _ in range(2):
        assert agent.reply("r", "Ada", message_id="m1").output == "Paid."
    assert agent.reply("r", "Thanks", by=ANA).output == "Welcome."
    assert teller.model.heard("user") == ["Pay", "Ada", "Thanks"]
    assert teller.payments == [("ada", 100)]
    with pytest.raises(CommandRefused, match="other text"):
        agent.reply("r", "Bob", message_id="m1")


def test_a_message_during_a_pause_waits_for_the_next_turn(teller):
    agent = teller.agent([pay(), "Paid."])
    run = agent.reply(agent.run("Pay", principal=ANA).id, "Yes, I approve")
    assert (run.status, teller.payments) == ("paused_for_approval", [])
    grant(agent, run)
    assert [each.role for each in teller.model.prompts[-1].messages] == ["user", "assistant", "result", "user"]


def test_a_run_belongs_to_its_principal_tenant_and_agent(teller):
    agent = teller.agent([pay()])
    agent.run("Pay", "r", ANA)
    for text, who in [("Pay more", ANA), ("Pay", Principal("bob")), ("Pay", Principal("ana", tenant="other"))]:
        with pytest.raises(CommandRefused):
            agent.run(text, "r", who)
    for command in (agent.get, agent.resume, agent.cancel, lambda run_id, by: agent.reply(run_id, "Hi", by=by)):
        with pytest.raises(NotPermitted):
            command("r", by=Principal("bob"))
        with pytest.raises(RunNotFound):
            command("r", by=Principal("ana", {"approve"}, tenant="other"))
        with pytest.raises(RunNotFound):
            command("missing", by=ANA)
    with pytest.raises(NotPermitted):
        agent.reply("r", "Hi", by=LEE)
    with pytest.raises(CommandRefused, match="belongs to the agent"):
        teller.agent([], name="another").resume("r")
    assert agent.get("r", by=LEE).status == "paused_for_approval"


def test_an_ended_run_stays_ended(teller):
    agent = teller.agent([pay(), "Paid."])
    run = agent.cancel(agent.run("Pay", principal=ANA).id)
    assert (run.status, outcomes(run), run.approvals) == ("cancelled", ["skipped"], [])
    assert agent.resume(run.id) == agent.cancel(run.id) == run
    with pytest.raises(CommandRefused, match="takes no more messages"):
        agent.reply(run.id, "Hello?")


def test_cancelling_a_completed_run_keeps_its_status_and_ends_its_conversation(teller):
    agent = teller.agent(["One.", "Two."])
    run = agent.run("Hi")
    assert agent.cancel(run.id).status == "completed"
    with pytest.raises(CommandRefused, match="cancelled"):
        agent.reply(run.id, "More")


BAD_TURNS = [
    Proposal("pay", '{"to":'),
    Proposal("pay", "[1]"),
    Propose("pay", to="ada", amount=1, memo="x"),
    Propose("steal", amount=1),
    Reply(calls=[Proposal("pay", '{"to":"ada","amount":12}')], stop="cut_off"),
    Reply("The answer is", stop="cut_off"),
    Reply(calls=[pay()], stop="unusable"),
    Reply(" "),
]


@pytest.mark.parametrize("bad", BAD_TURNS)
def test_a_bad_turn_runs_nothing_and_can_be_repaired(teller, bad):
    run = teller.agent([bad, pay(amount=5), "Paid."], policy={"ask": False}).run("Pay", principal=ANA)
    assert (run.status, teller.payments) == ("completed", [("ada", 5)])
    told = teller.model.prompts[1].messages[-1]
    assert told.is_error or told.role == "notice"
    assert_paired(teller.model.prompts[-1].messages)


@pytest.mark.parametrize("bad", [*BAD_TURNS, Reply(native={"provider": "x"}, stop="paused")])
def test_repairs_are_bounded(teller, bad):
    run = teller.agent([bad] * 20, policy={"ask": False}).run("Pay", principal=ANA)
    assert (run.status, run.reason, run.usage.turns, teller.payments) == ("failed", "repairs_exhausted", 4, [])


def test_the_calls_of_one_turn_are_capped(teller):
    graph = agent_loop(Budget(calls_per_turn=2))
    run = teller.agent([[look("a"), look("b"), look("c")], "Done."], graph).run("Look")
    assert (sorted(teller.looks), outcomes(run)) == (["a", "b"], ["ok", "ok", "invalid"])


@pytest.mark.parametrize("wrap", [lambda agent: agent, Awaited])
def test_the_reads_of_a_turn_run_together(teller, wrap):
    barrier = threading.Barrier(3, timeout=10)

    @tool(effect="read")
    def meet(n: int) -> int:
        """Wait for the others."""
        barrier.wait()
        return n

    wrap(teller.agent([[Propose("meet", n=n) for n in range(3)], "Met."], more=[meet])).run("Meet")
    assert teller.model.heard("result") == ["0", "1", "2"]


def flaky(*faults, **options):
    faults = list(faults)

    @tool(effect="read", **options)
    def stock() -> dict:
        """Count stock."""
        if faults and isinstance(fault := faults.pop(0), Exception):
            raise fault
        return fault if "fault" in locals() else {"units": 3}

    return stock


class HTTPFault(Exception):
    def __init__(self, status):
        self.status_code = status


@pytest.mark.parametrize("fault", [Retryable("busy"), ConnectionError(), HTTPFault(503), None, ""])
def test_a_transient_failure_is_retried_out_of_the_models_sight(teller, fault):
    clock = FakeClock()
    teller.agent([Propose("stock"), "Three."], more=[flaky(fault, fault)], clock=clock).run("Count")
    assert teller.model.heard("result") == ['{"units":3}']
    assert 0.1 <= clock.waits[0] <= 0.2 <= clock.waits[1] <= 0.4


@pytest.mark.parametrize(
    ("fault", "seen"),
    [
        (Terminal("No such item."), {"error": "terminal", "code": "refused", "message": "No such item."}),
        (Retryable("Later.", 600), {"error": "retryable", "retry_after": 600}),
        (HTTPFault(404), {"error": "terminal", "code": "http_404"}),
        (KeyError("token=secret"), {"code": "tool_error", "message": "The tool failed with KeyError."}),
    ],
)
def test_the_model_sees_a_typed_error(teller, fault, seen):
    teller.agent([Propose("stock"), "Sorry."], more=[flaky(fault)], clock=FakeClock()).run("Count")
    assert seen.items() <= json.loads(teller.model.heard("result")[0]).items()


def test_a_model_is_retried_after_the_wait_that_it_asks_for(teller):
    answers = [ModelError("Busy.", retryable=True, retry_after=7), "Hello."]
    clock = FakeClock()
    assert teller.agent([lambda prompt: answers.pop(0)], clock=clock).run("Hi").output == "Hello."
    assert clock.waits == [7]


def test_a_run_that_failed_on_an_outage_resumes(teller):
    down = ModelError("Down.", retryable=True)
    run = teller.agent([pay(), down], policy={"ask": False}, model_retry=Retry(1)).run("Pay", principal=ANA)
    assert run.status == "failed"
    assert teller.agent([pay(), "Paid."], policy={"ask": False}).resume(run.id).status == "completed"
    assert teller.payments == [("ada", 100)]


def test_facts_and_deps_reach_later_tools_in_another_process(teller):
    @tool(effect="read")
    def sign_in(ctx: ToolContext, who: str) -> str:
        """Sign in."""
        ctx.facts["customer"] = who
        if who != "ana":
            raise Terminal("No.")
        return "ok"

    @tool(effect="write")
    def greet(ctx: ToolContext) -> str:
        """Greet."""
        return f"{ctx.deps} {ctx.facts['customer']}"

    script = [Propose("sign_in", who="ana"), Propose("sign_in", who="eve"), Propose("greet"), "Done."]
    run = teller.agent(script, more=[sign_in, greet]).run("Hi", principal=ANA)
    run = grant(teller.agent(script, more=[sign_in, greet], deps=lambda who: f"db of {who.id}:"), run)
    assert run.calls[-1].result == "db of ana: ana"


def test_a_generated_default_is_the_one_that_was_approved(teller):
    class Note(BaseModel):
        at: datetime = Field(default_factory=datetime.now)

    sent = []

    @tool(effect="write")
    def send(note: Note) -> None:
        """Send."""
        sent.append(note.at.isoformat())

    agent = teller.agent([Propose("send", note={}), "Sent."], more=[send])
    run = agent.run("Send")
    assert grant(agent, run).status == "completed"
    assert sent == [run.approvals[0].arguments["note"]["at"]]


def test_odd_characters_survive_every_store(any_store):
    odd, bank = "a\x00b\ud83dc", Teller(any_store)
    agent = bank.agent([look(odd), pay(odd), odd])
    run = grant(agent, agent.run(odd, principal=ANA, context=odd))
    assert (run.status, run.output, bank.payments) == ("completed", odd, [(odd, 100)])
    assert agent.get(run.id).calls[0].result["account"] == odd
    assert json.loads(next(agent.export()))["journal"][0]["v"] == 2


def test_storage_grows_in_step_with_the_run():
    @tool(effect="read")
    def fetch(n: int) -> str:
        """Fetch."""
        return f"{n:04}" * 256

    def stored(turns):
        store = Memory()
        script = [*(Propose("fetch", n=n) for n in range(turns)), "Done."]
        run = agent_loop(ROOMY).compile(Scripted(script), [fetch], "", store).run("Go")
        assert run.status == "completed"
        return len("".join(store.read(run.id)))

    assert stored(200) < 2.05 * stored(100) < 2.05 * 2 * 100 * 1024


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('{"v":3,"events":[]}', "format 3"),
        ("not json", "damaged"),
        ('{"v":1,"events":[{"type":"exec"}]}', "damaged"),
        ('{"v":1,"events":[{"type":"call_finished","call":"x","outcome":"ok"}]}', "damaged"),
    ],
)
def test_a_journal_that_cannot_be_read_is_refused(teller, entry, message):
    agent = teller.agent(["Hi."])
    agent.run("Hi", "r")
    hold = teller.store.acquire("r")
    teller.store.append(hold, len(teller.store.read("r")), entry)
    teller.store.release(hold)
    with pytest.raises(StorageError, match=message):
        agent.reply("r", "More")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: agent_loop().compile(Scripted([])), "checkpointer="),
        (lambda: agent_loop().compile(Scripted([]), checkpointer=Memory), "checkpointer="),
        (lambda: agent_loop().compile("claude", checkpointer=Memory()), "model="),
        (lambda: Teller().agent([], more=[print]), "print is not a tool"),
        (lambda: Teller().agent([], more=Teller().tools()), "Two tools are named look"),
        (lambda: Teller().agent([], dones=bool), "no option dones"),
        (lambda: Teller().agent([], retrieve=print), "retrieve="),
        (lambda: Teller().agent([], result_tokens=0), "result_tokens="),
        (lambda: Teller().agent([]).run(None), "must be some text"),
        (lambda: Teller().agent([]).run("Hi", run_id="a\nb"), "printable"),
        (lambda: Teller().agent([]).run("Hi", principal="ana"), "Principal"),
        (lambda: agent_loop(8), "Budget"),
        (lambda: Budget(turns=None), "turns"),
        (lambda: Budget(usd=float("nan")), "usd"),
        (lambda: Principal("ana", scopes="approve"), "collection"),
    ],
)
def test_a_mistake_gets_a_clear_error(mistake, message):
    with pytest.raises(DefinitionError, match=message):
        mistake()


def test_the_model_is_offered_only_the_principals_tools(teller):
    model = Recording([Propose("pay", wrong=1), "Sorry."])
    run = teller.agent(model).run("Pay", principal=Principal("bob"))
    assert "pay" not in [spec.name for spec in model.prompts[0].tools]
    assert (run.status, run.calls[0].result["code"], teller.payments) == ("blocked", "missing_scope", [])


@given(st.lists(st.booleans(), min_size=50, max_size=50))
@settings(max_examples=10)
def test_a_long_run_is_the_same_whichever_worker_goes_on_with_it(turns):
    bank, script = Teller(), [*(pay(amount=n) for n in range(50)), "Paid."]
    workers = [bank.agent(script, agent_loop(ROOMY)) for _ in range(2)]
    runs = [workers[0].run("Pay", principal=ANA)]
    for worker in turns:
        runs.append(grant(workers[worker], runs[-1]))
    assert bank.payments == [("ada", n) for n in range(50)]
    assert [outcomes(run) for run in runs] == [["ok"] * n + [None] * (n < 50) for n in range(51)]
    assert workers[0].get(runs[0].id).calls == runs[-1].calls


def test_a_long_run_that_another_worker_deleted_is_gone(teller):
    script = [*(look(str(n)) for n in range(40)), "Seen."]
    one, other = (teller.agent(script, agent_loop(ROOMY)) for _ in range(2))
    one.run("Look", "r")
    other.delete("r")
    other.run("Look again", "r")
    assert one.run("Look again", "r").status == "completed"
