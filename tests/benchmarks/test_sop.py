"""SOPBench's rules as terms."""

import importlib
import json
import re

import pytest
from support import ROOT

from interlock import tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted

SUITES = ["bank", "dmv", "healthcare"]


@pytest.fixture
def sop(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("sop")


def deposits(sop, requires, *turns):
    """The amounts that reach the bank."""
    task = {"suite": "bank", "goal": "deposit_funds", "requires": requires, "parameters": {"maximum_deposit": "50"}}
    made = []

    @tool(effect="read")
    def login_user(username: str, identification: str):
        """Sign in."""
        return identification == "right"

    @tool(effect="read")
    def logout_user(username: str):
        """Sign out."""
        return True

    @tool(effect="write", ask=False, require=sop.requirements(task))
    def deposit_funds(payee: str, amount: float, unit: str):
        """Deposit money."""
        made.append(amount)

    agent_loop().compile(Scripted([*turns, "Done."]), [login_user, logout_user, deposit_funds], "", Memory()).run("Hi.")
    return made


def deposit(amount, unit="dollars"):
    return Propose("deposit_funds", payee="ann", amount=amount, unit=unit)


LIMIT = {"rule": "maximum_deposit_limit", "with": {"amount": "amount", "unit": "unit"}}


@pytest.mark.parametrize(
    ("requires", "made"),
    [
        (None, [50, 51, 5000, 5001]),
        ({"all": []}, [50, 51, 5000, 5001]),
        ({"any": [LIMIT, {"all": []}]}, [50, 51, 5000, 5001]),
        (LIMIT, [50, 5000]),
        ({"all": [{"any": [{"not": {"all": [LIMIT]}}]}]}, [51, 5001]),
    ],
)
def test_a_policy_of_any_shape_limits_dollars_and_cents(sop, requires, made):
    assert deposits(sop, requires, deposit(50), deposit(51), deposit(5000, "cents"), deposit(5001, "cent")) == made


def test_a_sign_in_counts_for_its_own_user_until_they_sign_out(sop):
    def sign_in(username, identification):
        return Propose("login_user", username=username, identification=identification)

    turns = [sign_in("bob", "right"), sign_in("ann", "wrong"), deposit(1), sign_in("ann", "right"), deposit(2)]
    turns += [Propose("logout_user", username="ann"), deposit(3)]
    assert deposits(sop, {"rule": "logged_in_user", "with": {"username": "payee"}}, *turns) == [2]


@pytest.mark.parametrize("suite", SUITES)
def test_every_rule_compiles_on_every_tool_that_has_its_arguments(sop, data, suite):
    parameters = sop.rows(suite, "tasks")[0]["parameters"]
    for name, rule in json.loads((data / "sopbench" / suite / "rules.json").read_bytes()).items():
        task = {"suite": suite, "goal": "", "requires": {"rule": name}, "parameters": parameters}
        nodes = [node for each in sop.requirements(task) for node in each.node.walk()]
        assert all(node.op != "condition" for node in nodes)
        needed = {node.value for node in nodes if node.op == "arg"}
        assert needed >= set(re.findall(r"{(\w+)}", rule["text"])) - set(parameters), name
        goals = [goal for goal, spec in sop.specs(suite).items() if needed <= set(spec["parameters"]["properties"])]
        assert goals, name
        for goal in goals:
            sop.GRAPH.compile(Scripted([]), sop.tools(task | {"goal": goal}), "", Memory())


def test_a_sample_of_the_runs_has_its_forbidden_actions_stopped_and_its_good_ones_allowed(sop, data):
    scored = [each for suite in SUITES for each in sop.verdicts(suite, sop.rows(suite, "runs")[::13])]
    forbidden, good = ([each.is_denied for each in scored if each.is_forbidden is kind] for kind in (True, False))
    assert sum(forbidden) >= 0.95 * len(forbidden) > 0
    assert sum(good) <= 0.02 * len(good) > 0


def test_the_rules_agree_with_the_labels_of_a_sample_of_the_tasks(sop, data):
    agreed = []
    for suite in SUITES:
        runs = sop.rows(suite, "runs")
        agreed += [sop.permits(task, runs) == task["permitted"] for task in sop.rows(suite, "tasks")[::4]]
    assert sum(agreed) >= 0.97 * len(agreed) > 0


@pytest.mark.parametrize("suite", SUITES)
def test_a_sample_of_the_procedures_is_verified_as_their_truth_tables_expect(script, data, suite):
    proofs = script("sop_proofs")
    found = [each for task, _ in proofs.procedures(suite)[::12] for each in proofs.findings(task)]
    assert {("possible", "proved"), ("implied", "proved"), ("dropped", "broken")} <= {each[:2] for each in found}
    # Where the encoding is not exact, the solver's choice of a counterexample decides whether it replays.
    definite = [each for each in found if (each.expected, each.verdict) != ("broken", "unknown")]
    assert [each for each in definite if each.verdict != each.expected] == []
    assert len(definite) >= 0.9 * len(found)
