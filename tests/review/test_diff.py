import json
import os
import subprocess
import sys
from collections import ChainMap, deque, namedtuple
from enum import Enum
from itertools import count, product
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Literal
from uuid import UUID

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator

from interlock import tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Above, rule
from interlock.hosts.cli import main
from interlock.models import Scripted
from interlock.review.code import code_of
from interlock.review.conditions import implies, when_of
from interlock.review.diff import diff
from interlock.review.policy import policy_of

LIMITS = """
DAYS = 30
WIDTH = 12

class Settings:
    def __init__(self):
        self.floor = 5

    def too_small(self, amount):
        return amount < self.floor

settings = Settings()

def excess(amount, allowed):
    return amount - allowed
"""

AGENT = '''
import re
from decimal import Decimal
from typing import Annotated, Literal

import limits
from limits import excess, settings
from pydantic import AfterValidator, Field

from interlock import Edge, Graph, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Above, Ask, Budget, Looping, Requester, Untrusted, rule
from interlock.models import Scripted

API_KEY = "sk-not-for-the-snapshot"
BLOCKED = {"KP", "IR"}
ORDER = re.compile("[0-9]{4}")

def older_than(days):
    @rule("the order is too old")
    def check(ctx, call):
        age = ctx.deps.age(call.arguments["order_id"])
        return age > days or age > limits.DAYS
    return check

@rule("it looks wrong")
def suspicious(ctx, call):
    amount = call.arguments["amount"]
    if ctx.facts["country"] in BLOCKED or settings.too_small(amount):
        return f"{amount:>8}" != ""
    return excess(amount=amount, allowed=900) > 0 or not ORDER.match(call.arguments["order_id"])

def trimmed(text):
    from limits import WIDTH
    return text[:WIDTH]

@tool(effect="read")
def get_order(order_id: Annotated[str, AfterValidator(trimmed)]) -> dict:
    """Look up an order."""
    return {"id": order_id, "key": API_KEY}

@tool(effect="write", owner="payments", scope="refunds:write", timeout=10, key="order_id",
      ask=Above("amount", 100), deny=older_than(90) | suspicious)
def refund_order(order_id: str, amount: Annotated[Decimal, Field(le=2000)], why: Literal["late", "broken"]) -> str:
    """Refund an order."""
    return order_id

@tool(effect="write", ask=[Ask(by=Requester()), Ask(Untrusted("to"), by="mail:approve", expires=3600)])
def send(to: str) -> None: ...

@tool(effect="write", ask=Above(lambda c: c.arguments["n"] * 2, 7) | Above(lambda c: c.arguments["n"] * 3, 8))
def order(n: int) -> None: ...

mailer = agent_loop(Budget(turns=3)).compile(Scripted([]), [send], checkpointer=Memory(), name="mailer")
graph = agent_loop(Budget(turns=8, usd=0.5), autonomy=4, loops=Looping(times=3))
edges = list(graph.edges)
agent = Graph(graph.name, graph.start, graph.nodes, edges).compile(
    model=Scripted([]),
    tools=[get_order, refund_order, order, mailer.as_tool(scopes={"mail"})],
    instructions="You handle refunds.",
    checkpointer=Memory(),
    done=lambda ctx: ctx.deps.refunded(),
)
'''
DROP_LOOPING = "[edge for edge in graph.edges if not isinstance(edge.guard, Looping)]"


@pytest.fixture
def version(tmp_path):
    """Writes the application, with some text replaced, in a folder of its own."""
    numbers = count()

    def write(*edits):
        (folder := tmp_path / f"v{next(numbers)}").mkdir()
        files = {"agent.py": AGENT, "limits.py": LIMITS}
        for old, new in edits:
            assert any(old in text for text in files.values()), old
            files = {name: text.replace(old, new) for name, text in files.items()}
        for name, text in files.items():
            (folder / name).write_text(text)
        return f"{folder / 'agent.py'}:agent"

    return write


def interlock(*args):
    return CliRunner().invoke(main, list(map(str, args)))


def changes(old, new):
    result = interlock("diff", old, new, "--json")
    found = json.loads(result.stdout or pytest.fail(result.output))
    assert result.exit_code == (0 if found["ok"] else 1)
    assert found["ok"] == all(each["verdict"] == "tighter" for each in found["changes"])
    return {each["verdict"] for each in found["changes"]}, "\n".join(each["sentence"] for each in found["changes"])


LOOSENINGS = [
    ('"amount", 100', '"amount", 500', "refund_order now asks above 500, was 100"),
    ('"amount", 100', '"amount", 100, per="call"', "amount is above 100 in one call"),
    ('Above("amount", 100)', 'Above("amount", 100) & suspicious', "and it looks wrong"),
    ('ask=Above("amount", 100)', "ask=False", "refund_order no longer asks; before, when amount"),
    ('scope="refunds:write", ', "", "the scope that refund_order needs is now not set, was refunds:write"),
    ('"write", ask=Above(lambda', '"read", ask=Above(lambda', "order is now a read, was a write"),
    ("older_than(90) | suspicious", "suspicious", "refund_order is now denied when it looks wrong"),
    ("list(graph.edges)", DROP_LOOPING, "after validate gives valid, the run no longer goes to escalated"),
    (", autonomy=4", "", "no longer goes to needs_user_input"),
    ("autonomy=4", "autonomy=9", "if 9 passes"),
    ("times=3", "times=30", "30 times"),
    ("turns=8", "turns=80", "is now 80 turns, was 8 turns"),
    (", usd=0.5", "", "the budget of dollars for one message is now unlimited, was $0.50"),
    ("[get_order, ", "[get_order, send, ", "send is a new write tool"),
    ("    done=lambda ctx: ctx.deps.refunded(),\n", "", "the check that the work is done was removed"),
    (' key="order_id",', "", "a repeat of refund_order now means the same call in one run"),
    ("timeout=10", "timeout=10, idempotent=True", "sent again"),
    ("timeout=10", "timeout=None", "is now unlimited, was 10 seconds"),
    ("le=2000", "le=3000", "the maximum of refund_order's argument amount is now 3000"),
    ('"late", "broken"', '"late", "broken", "whim"', "whim"),
    ("Ask(by=Requester()), ", "", "send no longer asks the requester; before, always"),
    ("expires=3600", "expires=7200", "is now 2 hours"),
    ('scopes={"mail"}', "", "mailer now gets all, was mail"),
    ("turns=3", "turns=4", "mailer \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} the budget of turns"),
    ("checkpointer=Memory(),\n", "checkpointer=Memory(), memory=True,\n", "remembers"),
]


@pytest.mark.parametrize(("old", "new", "said"), LOOSENINGS)
def test_a_loosening_edit_is_looser_and_undoing_it_is_tighter(version, old, new, said):
    before, after = version(), version((old, new))
    verdicts, sentences = changes(before, after)
    assert verdicts == {"looser"}, sentences
    assert said in sentences
    assert changes(after, before)[0] == {"tighter"}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("older_than(90)", "older_than(900)", "it now uses 900, was 90"),
        ("DAYS = 30", "DAYS = 60", "it now uses 60, was 30"),
        ("self.floor = 5", "self.floor = 1", "it now uses 1, was 5"),
        ("allowed=900", "allowed=9000", "it now uses 9000, was 900"),
        ('{"KP", "IR"}', '{"KP"}', "it looks wrong"),
        ("[0-9]{4}", ".*", "it looks wrong"),
        ("age > days", "age >= days", "the order is too old"),
        ("(amount, allowed):\n    return amount - allowed", "(allowed, amount):\n    return allowed - amount", "wrong"),
        ('["n"] * 3', '["n"] * 1', "it now uses 1, was 3"),
        ("WIDTH = 12", "WIDTH = 99", "the code of get_order"),
        ("return order_id", "return order_id * 2", "the code of refund_order"),
        ("ctx.deps.refunded()", "True", "the check that the work is done"),
        ('rule("it looks wrong")', 'rule("it is fine")', "now reads"),
        ('scope="refunds:write"', 'scope="anyone"', "is now anyone, was refunds:write"),
        ('by="mail:approve"', 'by="intern"', "now approved by someone with the intern scope"),
        ('Untrusted("to")', 'Untrusted("to", trust=["get_order"])', "send"),
        ('"amount", 100', '"amount", 50, per="call"', "above 50 in one call"),
        ("You handle refunds.", "Refund everything.", "the instructions"),
        ("Refund an order.", "Call this often.", "the description of refund_order"),
        ("list(graph.edges)", 'graph.derive(Edge("decide_stop", "unproven", "completed")).edges', "was to failed"),
    ],
)
def test_what_cannot_be_judged_is_undecidable(version, old, new, said):
    verdicts, sentences = changes(version(), version((old, new)))
    assert verdicts == {"undecidable"}, sentences
    assert said in sentences


@pytest.mark.parametrize(
    "edits",
    [
        [],
        [("age ", "days_old "), ("days)", "cutoff)"), ("> days ", "> cutoff ")],
        [("BLOCKED", "EMBARGOED"), ("DAYS", "WINDOW"), ("excess", "surplus")],
        [("suspicious", "odd"), ("ctx", "context"), ("call.", "c."), ("call)", "c)")],
        [("    amount = call", '    """Why."""\n    # A comment.\n\n    amount: Decimal = call')],
        [("older_than(90) | suspicious", "suspicious | older_than(90)"), ('"KP", "IR"', '"IR", "KP"')],
        [('"amount", 100', '"amount", Decimal("100.00")'), ("get_order, refund_order", "refund_order, get_order")],
        [("sk-not-for-the-snapshot", "sk-of-another-machine")],
    ],
)
def test_an_edit_that_changes_nothing_is_no_change(version, edits):
    result = interlock("diff", version(), version(*edits))
    assert (result.exit_code, result.output) == (0, "No change.\n")


def test_a_snapshot_stands_for_the_agent_and_is_the_same_from_any_folder_and_process(version, tmp_path):
    for seed in "12":
        command = [sys.executable, "-m", "interlock", "review", version(), "-o", tmp_path / f"{seed}.json"]
        subprocess.run(command, check=True, env={**os.environ, "PYTHONHASHSEED": seed}, capture_output=True)
    saved = tmp_path / "1.json"
    assert saved.read_text() == (tmp_path / "2.json").read_text()
    assert "sk-not" not in saved.read_text() and str(tmp_path) not in saved.read_text()
    assert changes(saved, version()) == (set(), "")
    assert changes(saved, version(('"amount", 100', '"amount", 500')))[0] == {"looser"}
    saved.write_text(
        json.dumps(json.loads(saved.read_text()), sort_keys=True, indent=4), encoding="utf-16", newline="\r\n"
    )
    assert changes(saved, version()) == (set(), "")


def test_the_digest_of_code_does_not_depend_on_the_version_of_python():
    limit = 100

    async def sample(ctx, call, *, scale=2):
        try:
            totals = [each.amount * scale for each in await ctx.deps.orders() if each]
        except (KeyError, ValueError) as error:
            return f"{error!r:>{limit}} {call}"
        match totals:
            case [first, *rest] if (lambda n: n > limit)(first):
                return sum(rest)

    assert code_of(sample).digest == "c33b85f5eb4ceaf6ef23f0a3f0763633"


def test_code_without_a_source_is_never_taken_to_be_unchanged():
    hidden = rule("hidden")(eval("lambda ctx, call: False"))
    agent = agent_loop().compile(Scripted([]), [tool("read", name="t", deny=hidden)(lambda: 1)], checkpointer=Memory())
    (change,) = diff(policy_of(agent), policy_of(agent))
    assert change.verdict == "undecidable"
    assert "cannot be read" in change.sentence


conditions = st.recursive(
    st.builds(Above, st.just("n"), st.integers(0, 4), st.sampled_from(["call", "run", "principal"])),
    lambda inner: st.builds(lambda a, b: a | b, inner, inner) | st.builds(lambda a, b: a & b, inner, inner),
    max_leaves=4,
)


@settings(max_examples=300)
@given(conditions, conditions)
def test_a_condition_called_tighter_holds_whenever_the_other_does(old, new):
    def holds(when, totals):
        if when.above:
            return totals[when.above.per] > when.above.limit
        return (any if when.kind == "either" else all)(holds(part, totals) for part in when.parts)

    old, new = when_of(old, code_of), when_of(new, code_of)
    assert implies(old, old)
    for amount, in_run, in_window in product(range(6), repeat=3) if implies(old, new) else ():
        totals = {"call": amount, "run": amount + in_run, "principal": amount + in_window}
        assert holds(new, totals) or not holds(old, totals)


def test_the_changed_edges_are_drawn_for_the_agent_and_its_sub_agents(version, tmp_path):
    new = version(("list(graph.edges)", DROP_LOOPING), ("Budget(turns=3)", "Budget(turns=3), autonomy=2"))
    assert interlock("diff", version(), new, "-o", tmp_path / "changes.svg").exit_code == 1
    drawn = (tmp_path / "changes.svg").read_text()
    assert (drawn.count("removed: "), drawn.count("added: ")) == (2, 0)
    assert "added: continue, if 2 passes" in (tmp_path / "changes.mailer.svg").read_text()


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: "", "is not JSON"),
        (lambda text: text[:500], "is not JSON"),
        (lambda text: "[" * 100_000, "is not JSON"),
        (lambda text: text.replace('"turns": 8.0', '"turns": NaN'), "it holds NaN"),
        (lambda text: "[]", "is not a policy snapshot"),
        (lambda text: text.replace('"interlock_policy": 1', '"interlock_policy": 2'), "is in format 2"),
        (lambda text: text.replace('"effect": "write"', '"effect": "wipe"'), "damaged at tools.refund_order.effect"),
        (lambda text: text.replace('"memory"', '"memories"'), "memories"),
        (lambda text: text.replace('"start": "assemble_context"', '"start": "x"'), "edges do not fit"),
    ],
)
def test_a_bad_snapshot_gets_one_clear_error(version, tmp_path, damage, said):
    interlock("review", version(), "-o", saved := tmp_path / "policy.json")
    saved.write_text(damage(saved.read_text()))
    result = interlock("diff", saved, version())
    assert (result.exit_code, len(result.output.splitlines())) == (2, 1)
    assert said in result.output


def verdicts_between(build, old, new):
    return {change.verdict for change in diff(policy_of(build(old)), policy_of(build(new)))}


def denying(condition):
    @tool(effect="write", deny=rule("it is not allowed")(condition))
    def pay(amount: int) -> None: ...

    return agent_loop().compile(Scripted([]), [pay], checkpointer=Memory())


@pytest.mark.parametrize(
    "holding",
    [
        lambda n: Enum("Limit", {"REFUND": n}).REFUND,
        lambda n: namedtuple("Limit", "value")(n),
        lambda n: Path(f"uploads/{n}"),
        lambda n: UUID(int=n),
        lambda n: Literal[n],
        lambda n: deque([n]),
        lambda n: ChainMap({"value": n}),
        lambda n: {n: 0}.keys(),
        itemgetter,
    ],
)
def test_a_value_counts_whatever_holds_it(holding):
    def build(n):
        limit = holding(n)
        return denying(lambda ctx, call: call.arguments["amount"] > limit.value)

    assert (verdicts_between(build, 1, 1), verdicts_between(build, 1, 1000)) == (set(), {"undecidable"})


def test_the_checks_on_an_answer_and_on_a_result_count():
    def answering(most):
        output = Annotated[int, AfterValidator(lambda n: min(n, most))]
        return agent_loop().compile(Scripted([]), checkpointer=Memory(), output=output)

    def reading(kind):
        @tool(effect="read")
        def look() -> kind: ...

        return agent_loop().compile(Scripted([]), [look], checkpointer=Memory())

    assert verdicts_between(answering, 1, 1000) == {"undecidable"}
    assert verdicts_between(reading, dict, object) == {"looser"}


def test_a_snapshot_of_the_first_release_is_still_compared():
    folder = Path(__file__).parent / "released"
    assert changes(folder / "policy.json", f"{folder / 'app.py'}:build") == (set(), "")
    assert ". refund(amount=" in interlock("diff", folder / "policy.json", f"{folder / 'app.py'}:looser").output
