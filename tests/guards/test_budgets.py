import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.drivers import Awaited
from support.teller import ANA, LEE, Recording, Teller, grant, look, outcomes, pay

from interlock import CommandRefused, DefinitionError, NotPermitted, tool
from interlock.graphs import agent_loop
from interlock.guards import Budget
from interlock.models import Anthropic, Propose, Reply
from interlock.testing import FakeClock

LOOKS = [look(str(n)) for n in range(60)]


class Greedy:
    """A priced model that writes as much as it is allowed to, and never stops."""

    provider, name, window, instant = "anthropic", "claude-sonnet-5-6", 200_000, True

    def complete(self, prompt):
        written = min(prompt.max_output_tokens, 700)
        calls = [look(f"{prompt.turn}.{n}") for n in range(1 + prompt.turn % 3)]
        return Reply("", calls, "finished", prompt.tokens, written, cache_write_tokens=prompt.tokens)

    acomplete = None


def test_a_breach_gives_the_limit_the_usage_and_the_work_so_far(teller):
    run = teller.agent(LOOKS, agent_loop(Budget(turns=3))).run("Look")
    assert (run.status, run.reason, run.usage.turns, run.usage.calls) == ("budget_exceeded", "turns", 3, 3)
    assert [call.result["account"] for call in run.calls] == ["0", "1", "2"]


@given(
    st.one_of(
        st.tuples(st.just("turns"), st.integers(0, 20)),
        st.tuples(st.just("calls"), st.integers(0, 20)),
        st.tuples(st.just("tokens"), st.integers(0, 20_000)),
        st.tuples(st.just("output_tokens"), st.integers(0, 5000)),
        st.tuples(st.just("usd"), st.floats(0, 0.1)),
    )
)
def test_no_cap_is_overshot(cap):
    limit, value = cap
    run = Teller().agent(Greedy(), agent_loop(Budget(**{"turns": 50, limit: value}))).run("Look")
    assert (run.status, run.reason) == ("budget_exceeded", limit)
    assert getattr(run.usage, limit) <= value
    assert None not in outcomes(run)


def test_cached_tokens_cost_less():
    def cost(cached):
        model = Greedy()
        model.complete = lambda prompt: Reply("Hi.", input_tokens=10_000, cache_read_tokens=cached)
        return Teller().agent(model).run("Hi").usage.usd

    assert 0 < cost(10_000) < cost(0) / 5


def test_a_dollar_cap_needs_a_known_price(teller):
    with pytest.raises(DefinitionError, match="price of home-made is unknown"):
        teller.agent(Anthropic("home-made", "http://127.0.0.1:1", "dummy"), agent_loop(Budget(usd=1)))


def test_a_budget_holds_across_a_pause_and_waiting_is_free(teller):
    clock, script = FakeClock(), [look(), pay(), *LOOKS]
    graph = agent_loop(Budget(turns=3, seconds=5))
    run = teller.agent(script, graph, clock=clock).run("Pay", principal=ANA)
    clock.advance(3600)
    run = grant(teller.agent(script, graph, clock=clock), run)
    assert (run.reason, run.usage.turns, teller.payments) == ("turns", 3, [("ada", 100)])


def test_a_message_starts_a_new_allowance_under_the_whole_runs_cap(teller):
    budget = Budget(turns=2, whole_run=Budget(turns=5))
    agent = teller.agent([look("a"), "A.", look("b"), "B.", look("c"), "C."], agent_loop(budget))
    run = agent.run("One")
    assert agent.reply(run.id, "Two").output == "B."
    run = agent.reply(run.id, "Three")
    assert (run.status, run.usage.turns) == ("budget_exceeded", 5)


@pytest.mark.parametrize("wrap", [lambda agent: agent, Awaited])
@pytest.mark.parametrize("hung", ["model", "tool"])
def test_the_deadline_interrupts_what_hangs(teller, wrap, hung):
    release = threading.Event()

    @tool(effect="read", timeout=None)
    def hang() -> bool:
        """Hang."""
        return release.wait(60)

    model = Recording([Propose("hang"), "Late."], delay=5 if hung == "model" else 0)
    run = wrap(teller.agent(model, agent_loop(Budget(seconds=0.2)), more=[hang])).run("Go")
    release.set()
    assert (run.status, run.reason) == ("budget_exceeded", "seconds")
    assert outcomes(run) == ([] if hung == "model" else ["error"])


def test_autonomy_consults_the_user(teller):
    agent = teller.agent([*LOOKS[:3], "Done."], agent_loop(autonomy=2))
    run = agent.run("Look")
    assert (run.status, run.reason, len(teller.looks)) == ("needs_user_input", "check_in", 2)
    assert agent.reply(run.id, "Go on").status == "completed"


def test_staff_hand_a_run_back_or_close_it(teller):
    agent = teller.agent([*LOOKS[:3], "Done."], agent_loop(Budget(turns=2)))
    one, other = agent.run("Look", principal=ANA), agent.run("Look", principal=ANA)
    assert len(agent.runs(waiting=True)) == 2
    with pytest.raises(NotPermitted):
        agent.hand_back(one.id, "Go on", by=ANA)
    for _ in range(2):
        assert agent.hand_back(one.id, "Try once more.", by=LEE, message_id="n").status == "completed"
        assert "lee closed it" in agent.close(other.id, by=LEE).next_step
    assert "Try once more." in teller.model.heard("notice")[-1]
    assert agent.runs(waiting=True) == []
    with pytest.raises(CommandRefused, match="already closed"):
        agent.hand_back(other.id, "Go on", by=LEE)
