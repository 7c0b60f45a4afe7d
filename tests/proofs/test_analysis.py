import json
import subprocess
import sys
from decimal import Decimal

from click.testing import CliRunner

from interlock import Edge, Principal, tool
from interlock.checkpointers import Memory
from interlock.flows import Do, End, Flow, Talk
from interlock.gateway import Gateway
from interlock.graphs import agent_loop
from interlock.guards import Arg, Called, Count, Possible, Whenever
from interlock.hosts.cli import main
from interlock.models import Propose, Scripted
from interlock.proofs import Analysis, verify

amount = Arg("amount")


def write(name="pay", made=None, **policy):
    def body(amount: Decimal) -> dict:
        made.append(name)

    return tool(name=name, description=name, effect="write", **{"ask": False, **policy})(body)


def loop(*tools, script=()):
    return agent_loop().compile(Scripted(script), tools, "", Memory())


def test_dead_rules_are_found():
    agent = loop(
        write("a", require=[amount > 5, amount < 3]),
        write("b", require=[amount < 50], ask=amount > 100),
        write("c", ask=amount > 100),
    )
    assert [(it.kind, it.subject) for it in Analysis(agent).flaws()] == [("impossible_rule", "a"), ("never_asked", "b")]


def two_steps(failure):
    stages = [Talk("talk", exits={"go": "Go."}), Do("one", write("one"), {"amount": 5})]
    stages += [Do("two", write("two"), {"amount": 7}), End("odd", "Odd."), End("done", "Done.")]
    edges = [Edge("talk", "go", "one"), Edge("one", "done", "odd", ~Called("one")), Edge("one", "done", "two")]
    edges += [Edge("one", "failed", "done"), Edge("two", "done", "done"), Edge("two", "failed", failure)]
    return Flow("steps", "talk", stages, edges).compile(Scripted([]), checkpointer=Memory())


def test_a_dead_stage_and_a_half_done_write_are_found():
    found = [(each.kind, each.subject) for each in Analysis(two_steps("done")).flaws()]
    assert found == [("unreachable_stage", "odd"), ("half_done", "one")]
    assert [each.kind for each in Analysis(two_steps("escalated")).flaws()] == ["unreachable_stage"]


def test_a_gateway_is_verified():
    pay = write(require=[amount <= 9])
    claims = [Whenever(pay, amount < 10), Whenever(pay, amount < 9), Possible(pay)]
    found = verify(Gateway([pay], Memory(), claims=claims))
    assert [each.verdict for each in found.claims] == ["proved", "broken", "proved"]


def test_a_write_does_not_go_out_on_the_count_of_a_call_that_was_refused():
    made = []
    tools = write("check", made, ask=True), write("pay", made, require=[Count("check") >= 1])
    agent = loop(*tools, script=[[Propose("check", amount=1), Propose("pay", amount=1)], "Done."])
    run = agent.run("Pay.")
    agent.deny(run.id, run.approvals[0].id, Principal("lee", {"approve"}))
    assert made == []


APP = """
from interlock import tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Arg, Possible, Whenever
from interlock.models import Scripted

@tool(effect="write", ask=False, require=[Arg("amount") <= {most}])
def pay(amount: int) -> dict:
    "Pay."

claims = [Whenever(pay, Arg("amount") <= 5), Possible(pay)]
agent = agent_loop().compile(Scripted([]), [pay], "", Memory(), claims=claims)
"""


def test_the_command_saves_a_test_that_fails_until_the_agent_is_mended(tmp_path):
    (app := tmp_path / "app.py").write_text(APP.format(most=10))
    saved, picture = tmp_path / "test_saved.py", tmp_path / "path.mmd"
    result = CliRunner().invoke(
        main, ["verify", f"{app}:agent", "--json", f"--save={saved}", f"--draw={picture}"], catch_exceptions=False
    )
    assert result.exit_code == 1
    assert json.loads(result.stdout) == {
        "ok": False,
        "claims": [
            {"claim": "Whenever pay is called, the amount is at most 5.", "verdict": "broken"},
            {"claim": "Some run calls pay.", "verdict": "proved"},
        ],
    }
    assert "execute" in picture.read_text()
    pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", saved]
    assert "1 failed" in subprocess.run(pytest, capture_output=True, text=True, cwd=tmp_path).stdout
    app.write_text(APP.format(most=5))
    assert CliRunner().invoke(main, ["verify", f"{app}:agent"]).exit_code == 0
    exec(saved.read_text() + "\ntest_claim_1_is_not_broken()", {})


def test_claims_do_not_load_the_solver():
    code = APP.format(most=5) + "import sys, interlock.proofs; assert 'z3' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
