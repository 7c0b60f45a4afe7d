import json
import re
import sys
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt
from pydantic import BaseModel, Field
from support import ROOT

from interlock import Edge, Principal, Step, graphs, tool
from interlock.checkpointers import Memory, SQLite
from interlock.core.graph.step import Marks
from interlock.flows import End, Flow, Talk
from interlock.guards import Above, Ask, Budget, Requester, rule
from interlock.hosts.cli import main
from interlock.models import Propose, Scripted
from interlock.review.findings import findings
from interlock.review.policy import policy_of
from interlock.review.report import html_report, markdown_report
from interlock.review.worst_case import worst_case

HOSTILE = "<img src=x onerror=alert(1)></style>{{7*7}} | [a](http://e.test) *b* `c` ![d](e) \x1b[2J\u202e\n# h"
SHOWN = HOSTILE.replace("\x1b", "⟨U+001B⟩").replace("\u202e", "⟨U+202E⟩")


@rule("the order belongs to someone else")
def not_theirs(ctx, call):
    return False


@tool(effect="read")
def get_order(order_id: str) -> str:
    """Look up an order."""
    return "paid"


@tool(effect="write", owner="payments", scope="refunds", ask=Above("amount", 100), deny=not_theirs, idempotent=True)
def refund_order(amount: Decimal) -> str:
    """Refund an order."""
    return "refunded"


@tool(effect="write", owner="accounts", scope="accounts", status=lambda: None, settles_within=120)
def close_account() -> None: ...


@tool(effect="write", ask=False)
def wire(amount: Decimal) -> None: ...


def refunded(ctx):
    """The payment service shows the refund."""
    return True


def build(tools=(get_order, refund_order, close_account), script=(), graph=None, **options):
    options = {"checkpointer": Memory(), "name": "refunds", "done": refunded, **options}
    return (graph or graphs.agent_loop(Budget(turns=8, usd=0.5))).compile(Scripted(script), tools, **options)


def hostile():
    def step(state) -> Step[Literal["on"]]: ...

    def guard(state): ...

    def act(amount: int) -> None: ...

    step.__doc__ = guard.__doc__ = HOSTILE
    edges = [Edge(HOSTILE, "on", "failed", guard), Edge(HOSTILE, "on", "execute")]
    deny = rule(HOSTILE)(lambda ctx, call: False)
    made = tool(effect="write", owner=HOSTILE, scope=HOSTILE, description=HOSTILE, ask=Ask(by=HOSTILE), deny=deny)(act)
    graph = graphs.agent_loop().insert(step, "execute", edges, name=HOSTILE)
    return build([made], graph=graph, instructions=f"{HOSTILE}\n\n```\n    x\n===", done=guard)


@pytest.fixture
def interlock(monkeypatch):
    """Runs a command on an agent."""

    def run(command, agent, *args):
        monkeypatch.setattr(sys.modules[__name__], "subject", agent, raising=False)
        return CliRunner().invoke(main, [command, f"{__name__}:subject", *map(str, args)])

    return run


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report, and fails the test if the page asks for anything or complains."""
    page, trouble = browser.new_page(), []
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url))
    page.on("console", lambda message: trouble.append(message.text))

    def open_report(agent):
        (path := tmp_path / "report.html").write_text(html_report(policy_of(agent)), encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert not trouble


def codes(agent):
    policy = policy_of(agent)
    return {each.code: each.subjects for each in findings(policy, worst_case(policy))}


def test_the_report_states_the_policy_in_sentences():
    text = markdown_report(policy_of(build()))
    assert len(re.findall(r"^### \d\. .*\?$", text, re.MULTILINE)) == 6
    for sentence in [
        "The model can propose 1 read and 2 writes.",
        "A call to refund_order is denied when the order belongs to someone else.",
        "Its author describes it so: “The payment service shows the refund.”",
        "A call to refund_order asks someone with the approve scope when amount adds up to more than 100 in this run.",
        "For one message it can use at most 8 turns, 250 calls, 2,000,000 tokens, \\$0.50 and 15 minutes.",
        "For close_account: the service is asked for a receipt, and again after 2 minutes.",
        "| refund_order | Its amount is at most 100 in the whole run.",
        "| close_account | Nothing, since it cannot run without a person. |",
        "That these rules mean what they say: “the order belongs to someone else”.",
        "| refund_order | write | payments | refunds | 30 seconds |",
    ]:
        assert sentence in text


@pytest.mark.parametrize(
    ("agent", "code", "subjects"),
    [
        (build([wire]), "unbounded_write", ("wire",)),
        (build(done=None), "no_done_check", ()),
        (build(graph=graphs.agent_loop().derive(Edge("call_model", "answer", "completed"))), "no_done_check", ()),
        (build([tool("write", ask=not_theirs & Above("amount", 1))(wire.function)]), "conditional_write", ("wire",)),
        (build([tool("write", ask=Ask(by=Requester()))(wire.function)]), "requester_only", ("wire",)),
        (
            build([tool("write", ask=Above("amount", 10, per="call"))(wire.function)]),
            "adds_up",
            ("wire (amount up to 2,500 for one message)",),
        ),
        (
            build([build([wire], name="payer").as_tool()]),
            "unbounded_write",
            ("payer \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} wire",),
        ),
    ],
)
def test_a_weakness_is_found_and_a_sound_agent_is_not_accused_of_it(agent, code, subjects):
    assert codes(agent)[code] == subjects
    assert code not in codes(build())


@pytest.mark.parametrize("name", graphs.__all__)
def test_a_shipped_graph_has_no_findings_and_lights_a_way_to_execution(name):
    agent = build([get_order], graph=getattr(graphs, name)())
    assert codes(agent) == {}
    lit = re.findall(r'<g class="node step[^"]* allowed[^"]*">.*?<text[^>]*>(\w+)', html_report(policy_of(agent)), re.S)
    assert {"call_model", "validate", "authorize", "execute"} <= set(lit)
    assert not {"approve", "decide_stop"} & set(lit)


def test_check_exits_by_the_worst_finding(interlock):
    assert interlock("check", build()).exit_code == 0
    assert interlock("check", build(done=None)).exit_code == 0
    assert interlock("check", build(done=None), "--fail-on", "medium").exit_code == 1
    assert interlock("check", graphs.agent_loop(), "--fail-on", "low").exit_code == 0
    result = interlock("check", build([wire], done=None), "--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["ok"]) == (1, False)
    assert [each["severity"] for each in found["findings"]] == ["high", "medium", "medium", "low", "low"]


def test_stored_runs_are_counted_down_into_sub_agents(interlock, tmp_path):
    clerk = build([get_order], [Propose("get_order", order_id="1"), "Paid."], name="clerk")
    script = [Propose("clerk", task="Look"), Propose("refund_order", amount=500), "Done."]
    agent = build([clerk.as_tool(), refund_order], script, checkpointer=SQLite(tmp_path / "runs.db"))
    for _ in range(3):
        run = agent.run("Refund", principal=Principal("ana", scopes={"refunds"}))
    agent.approve(run.id, run.approvals[0].id, by=Principal("lee", scopes={"approve"}))

    assert interlock("review", agent, "-o", tmp_path / "own.md", "--runs").exit_code == 0
    parent, child = (tmp_path / "own.md").read_text(encoding="utf-8").split("# Sub-agent: clerk")
    for row in ["paused_for_approval | approval required | 2", "completed | verified | 1", "ask | approve | 3"]:
        assert row in parent
    assert "| completed | verified | 3 |" in child
    assert "| authorize | ask | approve | 0 |" in child

    elsewhere = build([clerk.as_tool(), refund_order])
    interlock("review", elsewhere, "-o", tmp_path / "other.md", "--store", tmp_path / "runs.db")
    assert (tmp_path / "other.md").read_bytes() == (tmp_path / "own.md").read_bytes()
    assert interlock("review", agent, "-o", tmp_path / "x.html", "--store", tmp_path / "typo.db").exit_code == 2
    assert not (tmp_path / "typo.db").exists()


def test_a_recording_is_counted_to_its_last_edge(interlock, tmp_path):
    messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello."}]
    (path := tmp_path / "runs.jsonl").write_text(json.dumps({"id": 1, "messages": messages}))
    interlock("review", build(done=None), "-o", tmp_path / "report.md", "--recording", path)
    assert "| decide_stop | answered | completed | 1 |" in (tmp_path / "report.md").read_text(encoding="utf-8")


def test_the_retail_report_answers_every_question_with_no_code(data, tmp_path):
    spec = f"{ROOT / 'benchmarks' / 'policies.py'}:retail"
    assert CliRunner().invoke(main, ["review", spec, "-o", str(tmp_path / "retail.md")]).exit_code == 0
    text = (tmp_path / "retail.md").read_text(encoding="utf-8").split("## How a run moves")[0]
    assert len(re.findall(r"^### \d\. .*\?\n\n[A-Z].*\.$", text, re.MULTILINE)) == 6
    assert not re.search(r"\w\(|=|lambda|True|False|\{", text)


def test_without_graphviz_the_report_has_the_table_instead(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    page = html_report(policy_of(build()))
    assert "<svg" not in page
    assert "<td>authorize</td><td>ask</td><td></td><td>approve</td>" in page


def test_hostile_text_stays_text_in_markdown_and_the_terminal(interlock):
    parsed = MarkdownIt("commonmark").enable("table").parse(markdown_report(policy_of(hostile())))
    pieces = [piece for token in parsed for piece in token.children or ()]
    kinds = {piece.type for piece in pieces if piece.content != "<!---->"}
    assert kinds == {"text", "softbreak", "strong_open", "strong_close"}
    assert [token.info for token in parsed if token.type in ("fence", "code_block", "html_block")] == ["mermaid"]
    assert sum(token.tag == "h1" for token in parsed) == 2  # opened and closed, once
    cells = ["".join(p.content for p in token.children if p.type == "text") for token in parsed if token.children]
    assert cells.count(SHOWN.replace("\n", " ")) == 2  # its owner and its scope

    replaced = graphs.agent_loop().insert(
        type("Own", (), {"marks": Marks(role="validate"), "__call__": _valid})(),
        "validate",
        [Edge(HOSTILE, "valid", "validate")],
        HOSTILE,
    )
    output = interlock("check", replaced).output
    assert SHOWN.replace("\n", "⟨U+000A⟩") in output


def _valid(self, state) -> Step[Literal["valid"]]: ...


def test_hostile_text_stays_text_in_the_page(opened):
    page = opened(hostile())
    assert page.locator("img, script, a[href^=http]").count() == 0
    assert page.locator(".tool dd").first.text_content() == SHOWN


def test_choosing_a_tool_lights_its_paths(opened):
    page = opened(build([get_order, refund_order, close_account, build([wire], name="payer").as_tool()]))

    def lit(section="#paths"):
        script = "edges => edges.filter(e => getComputedStyle(e).opacity == 1).map(e => e.textContent.trim())"
        return set(page.locator(f"{section} .edge").evaluate_all(script))

    everything, common = lit(), {"", "ready", "calls\nor handed_off", "valid"}
    asked, allowed = {"ask", "waiting", "granted", "edited"}, {"allow", "next"}
    page.get_by_label("close_account").check()
    assert lit() == common | asked
    assert page.locator(".route:visible").inner_text().startswith("It always asks someone with the approve scope.")
    page.get_by_label("refund_order").check()
    assert lit() == common | asked | allowed
    page.get_by_label("get_order").check()
    assert lit() == common | allowed
    assert lit("#paths1") == everything  # the sub-agent's diagram has a choice of its own
    page.keyboard.press("ArrowDown")
    assert lit() == everything


def test_the_page_fits_a_phone_and_prints_the_whole_graph(opened):
    page = opened(build())
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_label("get_order").check()
    page.emulate_media(media="print")
    assert set(page.locator(".edge").evaluate_all("all => all.map(e => getComputedStyle(e).opacity)")) == {"1"}


def test_a_narrow_flow_is_not_blown_up(opened):
    flow = Flow("f", "talk", [Talk("talk", exits={"bye": "Bye."}), End("end", "Bye.")], [Edge("talk", "bye", "end")])
    assert opened(flow.compile(Scripted([]), checkpointer=Memory())).locator("svg").bounding_box()["width"] < 400


class Payment(BaseModel):
    amount: Decimal


SMALL = Annotated[int, Field(ge=1, le=5)]


@pytest.mark.parametrize(("kind", "high"), [(Decimal, True), (Payment, True), (list[Payment], True), (SMALL, False)])
def test_one_bounded_number_does_not_hide_an_unbounded_one(kind, high):
    @tool(effect="write", ask=False)
    def send(payment: kind, priority: SMALL) -> None: ...

    policy = policy_of(build([send]))
    assert ("unbounded_write" in [each.code for each in findings(policy, worst_case(policy))]) == high


def test_a_reference_into_a_list_of_schemas_is_no_obstacle():
    schema = {"type": "object", "anyOf": [{}], "properties": {"note": {"$ref": "#/anyOf/0"}}}

    @tool(effect="write", ask=False, parameters=schema)
    def send(**arguments) -> None: ...

    policy = policy_of(build([send]))
    assert "unbounded_write" in [each.code for each in findings(policy, worst_case(policy))]
