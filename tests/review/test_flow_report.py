"""The report and the simulation of flows and gateways."""

import json

from support.cancelling import ANA, CODE, DAY, LEAVES, Plans

from interlock import Edge, tool
from interlock.checkpointers import Memory
from interlock.flows import End, Flow, Talk
from interlock.gateway import Gateway
from interlock.graphs import agent_loop
from interlock.guards import Above
from interlock.models import Scripted
from interlock.review.findings import findings
from interlock.review.policy import policy_of
from interlock.review.report import html_report, markdown_report, traffic_of
from interlock.review.simulation import simulate
from interlock.review.themes import stored_runs
from interlock.review.worst_case import worst_case


def found(agent):
    policy = policy_of(agent)
    return {each.code: each for each in findings(policy, worst_case(policy))}


def test_the_report_opens_with_the_flow_and_tells_evidence_from_the_models_word():
    text = markdown_report(policy_of(Plans().agent())).replace("\\", "")
    assert text.index("## The flow") < text.index("## Findings")
    assert "When check_code succeeds, it goes to retain. *Rests on evidence.*" in text
    assert "(“They want to go.”), it goes to cool_off. *Rests on the model's word.*" in text
    assert "The run waits 3 days." in text
    assert "Only by the flow, in cancel." in text and "Only by the model, in retain." in text
    assert not any(name in text for name in ("follow_flow", "order_calls", "FlowProcedure", "Whatever these"))


def test_a_write_behind_evidence_is_not_called_unconditional():
    assert "unbounded_write" not in found(Plans().agent())
    plans = Plans()
    plans.stages[0] = Talk("identify", tools=plans.stages[0].tools, exits={"trusts": "They seem honest."})
    plans.edges.append(Edge("identify", "trusts", "retain"))
    assert found(plans.agent())["unbounded_write"].subjects == ("give_month", "cancel_plan")


def test_a_sub_agents_flow_has_its_own_chapter():
    agent = agent_loop().compile(Scripted([]), [Plans().agent().as_tool()], checkpointer=Memory())
    text = markdown_report(policy_of(agent))
    assert text.index("# Sub-agent") < text.index("## The flow")
    assert not [each for each in found(agent).values() if each.severity == "high"]


def test_a_stages_text_stays_text():
    odd = "<script>alert(1)</script>"
    flow = Flow("f", odd, [Talk(odd, odd, exits={"bye": odd}), End("done", odd)], [Edge(odd, "bye", "done")])
    policy = policy_of(flow.compile(Scripted([]), checkpointer=Memory()))
    assert "<script" not in html_report(policy) and "<script" not in markdown_report(policy).replace("\\<", "")


def test_traffic_says_where_runs_wait_and_drop_out():
    agent, _ = Plans().cooling_off(CODE, LEAVES)
    agent.cancel(agent.run("Cancel. It is 1234.", principal=ANA).id)
    traffic = traffic_of(stored_runs(agent))
    text = markdown_report(policy_of(agent), traffic).replace("\\", "")
    assert "| cool_off | 1 | 0 | 1 cancelled |" in text and "| retain | leaves | cool_off | 2 |" in text
    assert html_report(policy_of(agent), traffic).count("<svg") == 2


def test_a_flows_own_run_replays_with_its_steps_timers_and_events():
    plans = Plans()
    agent, run = plans.cooling_off()
    plans.clock.advance(3 * DAY)
    agent.recover()
    agent.signal(run.id, "payment.settled", {"id": "po_1"})
    recorded, other, heard = [json.loads(line) for line in agent.export()], Plans(ask=True), []
    (replayed,) = simulate(other.agent(on_stop=heard.append), recorded)
    assert (replayed.status, replayed.reason) == ("completed", "ended")
    assert [(it.tool, it.verdict) for it in replayed.calls][-2:] == [("cancel_plan", "allow"), ("pay_back", "ask")]
    assert not other.done and not heard


def dialogue(*calls):
    messages = [{"role": "user", "content": "Hello"}]
    for n, (name, arguments, result) in enumerate(calls):
        call = {"id": str(n), "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": str(n), "content": json.dumps(result)},
        ]
    return {"messages": [*messages, {"role": "assistant", "content": "Bye."}]}


def test_a_dialogue_is_judged_by_the_stages_in_an_agent_and_behind_a_gateway():
    month = ("give_month", {"customer_id": "c1"}, {})
    recorded = dialogue(month, ("check_code", {"code": "1"}, {"customer_id": "c1"}), month)
    plans = Plans()
    for subject in (plans.agent(), Gateway(flow=plans.flow, checkpointer=Memory())):
        (run,) = simulate(subject, [recorded])
        assert [call.verdict for call in run.calls] == ["deny", "allow", "allow"]
        assert (run.status, run.reason) == ("completed", "retained")
    assert not plans.done


def test_a_gateway_is_simulated_and_reviewed():
    paid = []

    @tool(effect="write", ask=Above("amount", 100))
    def pay(amount: int) -> None:
        """Pay."""
        paid.append(amount)

    gateway = Gateway([pay], Memory())
    (run,) = simulate(gateway, [dialogue(*(("pay", {"amount": n}, {}) for n in (60, 70, "x")))])
    assert [call.verdict for call in run.calls] == ["allow", "ask", "invalid"] and not paid
    assert "Is a gateway" in html_report(policy_of(gateway))
