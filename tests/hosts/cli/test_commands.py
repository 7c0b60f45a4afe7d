"""The commands on runs, judged by what a bank recorded."""

import json
import logging
import os
import re
import shlex
import signal
import subprocess
import sys
import unicodedata

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from support.bank import Bank, lands_then
from support.office import quoting

from interlock import tool
from interlock.checkpointers import Memory, SQLite
from interlock.examples import support_desk
from interlock.graphs import agent_loop
from interlock.guards import Above, Ask, Requester
from interlock.hosts.cli import main
from interlock.hosts.cli.terminal import Paragraph
from interlock.models import ModelError, Propose, Reply, Scripted
from interlock.testing import FakeClock

AGENT = "bank_app:agent"
ANA, LEE = ["--as", "ana", "--scope", "pay"], ["--as", "lee", "--scope", "approve"]
PAY = Propose("pay", to="ada", amount=500)
HOSTILE = "\x1b[2J\x1b]0;x\x07\x9b1m[bold red]hi[/] :smile: \ud800\u202e\r\x08\u2028\n    status    completed"


def cli(*arguments, input=None):
    return CliRunner().invoke(main, [*map(str, arguments)], input, {"COLUMNS": "80"}, catch_exceptions=False)


def data(*arguments):
    return json.loads(cli(*arguments, "--json").stdout)


def words(result):
    return " ".join(result.stdout.split())


def hinted(result, name):
    """The command that the output suggests."""
    lines = result.stdout.replace("\\\n", "").splitlines()
    return shlex.split(next(line for line in lines if line.startswith(f"  interlock {name} ")))[1:]


@pytest.fixture
def bank(tmp_path, monkeypatch):
    """`bank.script(...)` makes the agent that AGENT names, and `bank.payments` is what it has paid."""
    monkeypatch.chdir(tmp_path)
    bank = Bank()
    bank.clock = FakeClock()
    monkeypatch.setitem(sys.modules, "bank_app", bank)

    def script(*turns, ask=None, checkpointer=None, **options):
        @tool(effect="write", scope="pay", ask=ask or Above("amount", 100), **options)
        def pay(to: str, amount: int) -> dict:
            """Pay someone."""
            print("a tool that prints")
            bank.pay(None, to, amount)
            return {"paid": to}

        @tool(effect="read")
        def echo(text: str) -> str:
            """Say it back."""
            return text

        store = checkpointer or SQLite("runs.db")
        bank.agent = agent_loop().compile(Scripted(turns), [pay, echo], "You pay bills.", store, clock=bank.clock)

    bank.script = script
    script(PAY, "Paid.", "Anything else?")
    return bank


def paused(run_id="r1", *options):
    return data("run", AGENT, "Pay Ada", "--run-id", run_id, *ANA, *options)["approvals"][0]["id"]


def test_a_run_pauses_and_the_suggested_command_approves_it_once(bank):
    result = cli("run", AGENT, "Pay Ada", *ANA, "--tenant", "acme inc")
    assert (result.exit_code, bank.payments) == (3, [])
    assert 'pay(to="ada", amount=500)' in result.stdout and "above the limit of 100" in words(result)

    first, again = cli(*hinted(result, "approve")), cli(*hinted(result, "approve"))
    assert (first.exit_code, again.exit_code, bank.payments) == (0, 0, [("ada", 500)])
    assert "approved by YOU" in words(first) and "Pay Ada" not in first.stdout


@pytest.mark.parametrize(
    "who, hint",
    [
        (["--as", "ana", "--scope", "approve"], "other than the run's own principal"),
        (["--as", "lee"], "approve scope"),
        ([*LEE, "--tenant", "other"], "no run r1"),
        ([], "--as"),
    ],
)
def test_only_the_right_person_approves(bank, who, hint):
    result = cli("approve", AGENT, "r1", paused(), *who)
    assert (result.exit_code, result.stdout, bank.payments) == (2, "", [])
    assert hint in result.stderr


@pytest.mark.parametrize(
    "edit", [["--set", "amount=200", "--set", "to=42"], ["--arguments", '{"to": "42", "amount": 200}']]
)
def test_an_edit_is_what_gets_paid(bank, edit):
    approval = paused()
    for _ in range(2):
        assert data("approve", AGENT, "r1", approval, *LEE, *edit)["status"] == "completed"
    assert bank.payments == [("42", 200)]


@pytest.mark.parametrize(
    "edit",
    [["--set", "amount"], ["--set", "amount=lots"], ["--set", "amont=2"], *(["--arguments", a] for a in ("", "null"))],
)
def test_a_bad_edit_approves_nothing(bank, edit):
    approval = paused()
    assert (cli("approve", AGENT, "r1", approval, *LEE, *edit).exit_code, bank.payments) == (2, [])
    assert [each["id"] for each in data("show", AGENT, "r1")["approvals"]] == [approval]


def test_deny_then_reply(bank):
    result = cli("deny", AGENT, "r1", paused(), *LEE, "--reason", "Too much.")
    assert (result.exit_code, "blocked" in result.stdout, "Too much." in words(result)) == (0, True, True)
    assert cli("reply", AGENT, "r1", "Fine.", *LEE).exit_code == 2
    for _ in range(2):
        assert data("reply", AGENT, "r1", "Fine.", "--message-id", "m1")["output"] == "Anything else?"
    assert bank.payments == []


@pytest.mark.parametrize("answer, status", [(["--happened", "--result", "7"], 0), (["--did-not-happen"], 1)])
def test_an_unknown_write_is_reconciled(bank, monkeypatch, answer, status):
    monkeypatch.setattr(logging.root, "handlers", [])  # as outside pytest
    bank.faults.append(lands_then(ConnectionError(HOSTILE)))
    result = cli("approve", AGENT, "r1", paused(), *LEE)
    assert (result.exit_code, "\x1b" in result.stderr, "Warning: pay raised" in result.stderr) == (3, False, True)
    assert cli(*hinted(result, "reconcile")).exit_code == 2
    assert (cli(*hinted(result, "reconcile"), *answer).exit_code, len(bank.payments)) == (status, 1)


def test_resume_after_an_outage(bank):
    bank.script(ModelError("It is down.", retryable=True))
    result = cli("run", AGENT, "Hello")
    assert result.exit_code == 1
    bank.script("Hello.")
    assert cli(*hinted(result, "resume")).exit_code == 0


def test_cancel_voids_the_approval(bank):
    approval = paused()
    assert cli("cancel", AGENT, "r1", "--as", "eve").exit_code == 2
    assert cli("cancel", AGENT, "r1").exit_code == 0
    assert (cli("approve", AGENT, "r1", approval, *LEE).exit_code, bank.payments) == (2, [])


def test_a_fork_repeats_no_write_and_shows_the_earlier_one(bank):
    cli("approve", AGENT, "r1", paused(), *LEE)
    result = cli("fork", AGENT, "r1", "--turn", 1, "--fork-id", "r2")
    assert (result.exit_code, len(bank.payments)) == (3, 1)
    assert "repeats an earlier write" in words(result) and '"run_id": "r1"' in words(result)


def test_an_escalation_is_closed_or_handed_back(bank):
    bank.script(*[Propose("echo", text="again")] * 5, "Done.")
    first, second = cli("run", AGENT, "Go"), cli("run", AGENT, "Go")
    assert (first.exit_code, len(data("runs", AGENT, "--waiting"))) == (1, 2)
    assert cli(*hinted(first, "close"), "--note", "Phoned them.").exit_code == 0
    assert "completed" in cli(*hinted(second, "hand-back")).stdout
    assert data("runs", AGENT, "--waiting") == []


def test_a_busy_run_has_its_own_exit_status(bank):
    paused()
    hold = bank.agent.definition.checkpointer.acquire("r1")
    assert cli("resume", AGENT, "r1").exit_code == 4
    bank.agent.definition.checkpointer.release(hold)


def test_runs_are_listed_filtered_and_kept_to_their_tenant(bank):
    cli("approve", AGENT, "r1", paused(), *LEE)
    bank.clock.advance(1)
    paused("r2", "--tenant", "acme")
    rows = [line.split()[:2] for line in cli("runs", AGENT).stdout.splitlines()]
    assert rows == [["RUN", "STATUS"], ["r2", "paused_for_approval"], ["r1", "completed"]]
    assert [each["id"] for each in data("runs", AGENT, "--status", "completed")] == ["r1"]
    assert [each["id"] for each in data("runs", AGENT, *LEE, "--tenant", "acme")] == ["r2"]
    assert "more" in cli("runs", AGENT, "--limit", 1).stderr
    assert cli("show", AGENT, "r2", *LEE).exit_code == 2


def test_show_gives_passes_and_exactly_what_the_model_was_sent(bank):
    sent, long = [], "word " * 200 + "END"
    bank.script(Propose("echo", text=long), lambda prompt: sent.append(prompt) or "Said.")
    cli("run", AGENT, "Say it", "--run-id", "r1", "--context", "It is Monday.")
    assert cli("show", AGENT, "r1").stdout.count("END") == 1  # the arguments are whole, and the result is cut
    assert cli("show", AGENT, "r1", "--full").stdout.count("END") == 2
    assert [each["turn"] for each in data("show", AGENT, "r1")["passes"]] == [1, 2]

    shown = data("show", AGENT, "r1", "--turn", 2)
    assert shown["system"] == [*sent[0].system] and shown["tools"] == [vars(each) for each in sent[0].tools]
    assert [(m["role"], m["text"]) for m in shown["messages"]] == [(m.role, m.text) for m in sent[0].messages]
    text = words(cli("show", AGENT, "r1", "--turn", 2))
    assert "It is Monday." in text and f"call_1: {long}" in text and "Said." not in text


def test_a_sub_agents_approval_is_shown_and_edited_through_its_parent(bank):
    child = bank.agent.as_tool("payer", "Pays bills.")
    model = Scripted([Propose("payer", task="Pay Ada"), "Done."])
    bank.agent = agent_loop().compile(model, [child], checkpointer=SQLite("runs.db"), name="boss")
    result = cli("run", AGENT, "Pay Ada", *ANA)
    assert 'pay(to="ada", amount=500)' in result.stdout
    assert (cli(*hinted(result, "approve"), "--set", "amount=150").exit_code, bank.payments) == (0, [("ada", 150)])


def test_recover_export_delete_and_prune(bank):
    paused("r1"), paused("r2")
    assert data("recover", AGENT) == []
    bank.clock.advance(2 * 86_400)
    assert sorted(run["id"] for run in data("recover", AGENT)) == ["r1", "r2"]
    paused("r3")
    exported = [json.loads(line) for line in cli("export", AGENT, "--status", "blocked").stdout.splitlines()]
    assert sorted(run["id"] for run in exported if run["journal"]) == ["r1", "r2"]

    assert cli("delete", AGENT, "r1", input="y\n").exit_code == cli("prune", AGENT, "--older-than", "0s").exit_code == 2
    assert data("delete", AGENT, "r1", "--yes") == {"deleted": 1}
    bank.clock.advance(3600)
    assert data("prune", AGENT, "--older-than", "2h", "--yes") == {"deleted": 0}
    assert data("prune", AGENT, "--older-than", "59m", "--yes") == {"deleted": 1}
    assert ([each["id"] for each in data("runs", AGENT)], bank.payments) == (["r3"], [])


def test_themes(bank):
    with support_desk.Helpdesk() as desk:
        bank.agent = support_desk.build(desk.connect, support_desk.MODEL, checkpointer=SQLite("runs.db"))
        for customer in ("ana", "ben"):
            cli("run", AGENT, support_desk.LOCKED, "--as", customer)
    assert "access 2 1 (50%) 0 (0%) 1 (50%) 0 (0%)" in words(cli("themes", AGENT))
    assert data("themes", AGENT)[0]["escalation_rate"] == 0.5


def test_an_edit_holds_nothing_unseen_and_the_proposal_is_still_shown(bank):
    approval = paused()
    for edit in (["--set", "to=a\u200bb"], ["--arguments", '{"to": "a", "amount": 1, "amount": 900}']):
        assert (cli("approve", AGENT, "r1", approval, *LEE, *edit).exit_code, bank.payments) == (2, [])
    cli("approve", AGENT, "r1", approval, *LEE, "--set", "to=\n6102\ufeff ", "--set", "amount=120\u00a0")
    assert bank.payments == [("6102", 120)]
    assert "amount: the agent proposed 500, changed to 120" in words(cli("show", AGENT, "r1"))


@pytest.mark.parametrize(("scopes", "paid"), [([], [("ada", 500)]), (["--scope", "other"], [])])
def test_a_customer_keeps_their_scopes_unless_others_are_named(bank, caplog, scopes, paid):
    bank.script("Whom?", PAY, "Paid.", ask=Ask(by=Requester()))
    cli("run", AGENT, "Pay", "--run-id", "r1", *ANA)
    for each in data("reply", AGENT, "r1", "Ada", "--as", "ana")["approvals"]:
        cli("approve", AGENT, "r1", each["id"], "--as", "ana", *scopes)
    assert (bank.payments, "leaves out pay" in caplog.text) == (paid, not paid)


def test_a_customer_is_shown_no_reviewers_name_or_reason(bank):
    cli("deny", AGENT, "r1", paused(), *LEE, "--reason", "a fraud")
    ana = ["--as", "ana"]
    shown = [cli("show", AGENT, "r1", *ana, *more) for more in ([], ["--json"], ["--turn", 2])]
    shown += [cli("chat", AGENT, "--run-id", "r1", *ana), cli("run", AGENT, "Pay Ada", "--run-id", "r1", *ANA)]
    assert "A reviewer denied it." in words(shown[0])
    assert not re.search(r"\blee\b|fraud", " ".join(each.output for each in shown))
    assert "fraud" in cli("show", AGENT, "r1", *LEE).stdout


def test_only_the_approver_is_shown_another_customers_earlier_write(bank):
    bank.script(PAY, "Paid.", key="to")
    bob = data("run", AGENT, "Pay", "--run-id", "bobs-run", "--as", "bob", "--scope", "pay")
    cli("approve", AGENT, "bobs-run", bob["approvals"][0]["id"], *LEE)
    for result in (
        cli("run", AGENT, "Pay", "--run-id", "r1", *ANA),
        cli("show", AGENT, "r1", *ANA),
        cli("chat", AGENT, "--run-id", "r1", *ANA),
    ):
        assert "repeats an earlier write" in words(result) and "bob" not in result.output
    assert "bobs-run" in cli("show", AGENT, "r1", *LEE).stdout
    assert "bobs-run" in cli("chat", AGENT, "--run-id", "r1", *ANA, "--approver", "lee").stdout


def test_give_takes_any_command_by_name(bank):
    bank.agent = quoting(answers := [], SQLite("runs.db"))
    started = cli("give", AGENT, "run", "r1", "text=42", *ANA)
    assert (started.exit_code, "What should we charge?" in started.stdout) == (3, True)
    command = [each.replace("VALUE", "12.5") for each in hinted(started, "give")]
    for mistake in ("by=kim", "valeu=1"):
        assert cli(*command, mistake).exit_code == 2
    assert (cli(*command).exit_code, answers) == (0, [12.5])
    assert "hand_back" in cli("give", AGENT, "nothing", "r1").stderr


class TestChat:
    def test_a_nodes_wait_is_answered(self, bank):
        bank.agent = quoting(answers := [], Memory())
        cli("chat", AGENT, *ANA, "--approver", "lee", input="Quote\n12\n")
        assert answers == [12]

    def test_a_customer_who_comes_back_keeps_their_scopes(self, bank):
        bank.script(PAY, "Paid.", ask=Ask(by=Requester()))
        cli(*hinted(cli("chat", AGENT, *ANA, input="Pay\n"), "chat"), input="yes\n")
        assert bank.payments == [("ada", 500)]

    def test_the_user_confirms_and_a_second_person_approves(self, bank):
        bank.script(Propose("ask_user", question="Whom?"), PAY, "Paid in full.", ask=[Ask(by=Requester()), Ask()])
        result = cli("chat", AGENT, *ANA, "--approver", "lee", input="Pay\n\nAda\nyes\ny\n")
        assert (result.exit_code, bank.payments) == (0, [("ada", 500)])
        assert "question Whom?" in words(result) and "agent Paid in full." in words(result)
        assert bank.agent.get(bank.agent.runs()[0].id).calls[-1].approved_by == ["ana", "lee"]

    def test_the_user_cannot_stand_in_for_staff_and_the_chat_goes_on_later(self, bank):
        result = cli("chat", AGENT, *ANA, "--scope", "approve", input="Pay Ada\nyes\nyes\n")
        assert (result.exit_code, bank.payments) == (3, [])
        cli(*hinted(result, "approve"))
        later = cli(*hinted(result, "chat"), input="Thanks\n")
        assert "Paid." in later.stdout and "Anything else?" in later.stdout

    @pytest.mark.parametrize(
        "answers, paid",
        [
            ("", []),
            ("\nmaybe\nyes, but half\nedit\nedit 'x\n", []),
            ("no, too much\n", []),
            ("edit amount=lots\nedit amount=120 to='ada b'\n", [("ada b", 120)]),
        ],
    )
    def test_only_a_plain_yes_or_a_valid_edit_pays(self, bank, answers, paid):
        cli("chat", AGENT, *ANA, "--approver", "lee", input=f"Pay Ada\n{answers}")
        assert bank.payments == paid

    def test_an_expired_approval_is_not_granted(self, bank):
        paused()
        bank.clock.advance(2 * 86_400)
        assert cli("chat", AGENT, *ANA, "--run-id", "r1", "--approver", "lee", input="yes\n").exit_code == 0
        assert bank.payments == []

    def test_it_needs_no_stored_run(self, bank):
        bank.script(PAY, "Paid.", checkpointer=Memory())
        assert "--approver" in cli("chat", AGENT, *ANA, input="Pay Ada\n").stdout
        assert (cli("chat", AGENT, *ANA, "--approver", "lee", input="Pay Ada\ny\n").exit_code, len(bank.payments)) == (
            0,
            1,
        )

    def test_a_result_names_its_call_when_there_are_several(self, bank):
        bank.script([Propose("echo", text="a"), Propose("echo", text="b")], "Done.")
        assert 'result echo(text="a"): "a"' in words(cli("chat", AGENT, input="Hello\n"))

    def test_a_yes_typed_ahead_on_a_terminal_approves_nothing(self, tmp_path):
        pty = pytest.importorskip("pty")
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"Refund order 1042\nyes\n")
        who = ["--as", "ana", "--scope", "refunds:write", "--approver", "lee"]
        command = [sys.executable, "-m", "interlock", "chat", "interlock.examples.refund:agent", *who]
        with subprocess.Popen(command, cwd=tmp_path, text=True, stdin=terminal, stdout=subprocess.PIPE) as chat:
            next(line for line in chat.stdout if "edit NAME=VALUE?" in line)
            os.write(keyboard, b"no\n\x04")
            output = chat.stdout.read()
        os.close(keyboard), os.close(terminal)
        assert "blocked" in output and "re_1" not in output

    def test_a_reply_that_breaks_off_is_marked(self, bank):
        bank.script(Reply("I have pai", stop="cut_off"), "Nothing is paid.")
        assert "I have pai withdrawn" in words(cli("chat", AGENT, input="Hello\n"))

    @pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGINT")
    def test_an_interrupt_cancels_the_run(self, tmp_path):
        (tmp_path / "slow.py").write_text(SLOW)
        command = [sys.executable, "-m", "interlock", "chat", "slow.py:agent"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as chat:
            print("Go", file=chat.stdin, flush=True)
            next(line for line in chat.stdout if "nap()" in line)
            chat.send_signal(signal.SIGINT)
            output = chat.stdout.read()
        assert (chat.returncode, "Traceback" in output) in [(1, False), (3, False)]
        assert data("runs", f"{tmp_path}/slow.py:agent")[0]["status"] == "cancelled"


SLOW = """
import pathlib, time
from interlock import tool
from interlock.checkpointers import SQLite
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted

@tool(effect="read")
def nap() -> str:
    "Wait."
    time.sleep(20)
    return "Rested."

store = SQLite(pathlib.Path(__file__).with_name("runs.db"))
agent = agent_loop().compile(Scripted([Propose("nap"), "Done."]), [nap], checkpointer=store)
"""


def test_hostile_text_stays_text(bank):
    calls = [Propose("echo", text=HOSTILE), Propose(HOSTILE, **{HOSTILE: 1}), Propose("pay", to=HOSTILE, amount=500)]
    wide = "字" * 33 + "    status    completed"
    bank.script(Reply(HOSTILE + wide, calls), HOSTILE, preview=lambda to, amount: {to: to})
    results = [
        started := cli("run", AGENT, HOSTILE, "--run-id", "[red]r", *ANA),
        cli("deny", *hinted(started, "approve")[1:], "--reason", HOSTILE),
        cli("show", AGENT, "[red]r", "--full"),
        cli("show", AGENT, "[red]r", "--turn", 2),
        cli("chat", AGENT, *ANA, "--approver", "lee", input="Pay\nno\n"),
    ]
    for result in results:
        assert "[bold red]hi[/] :smile:" in words(result)
        assert all(each == "\n" or unicodedata.category(each)[0] != "C" for each in result.output)
        assert not re.search(r"^ {0,13}status +completed", result.stdout, re.MULTILINE)
        assert max(map(cell_len, result.stdout.splitlines())) <= 80
    assert data("show", AGENT, "[red]r")["output"] == HOSTILE
    assert "\x1b" not in cli("show", AGENT, HOSTILE).output


@given(st.lists(st.text("ab 字\n\x1b", max_size=90), max_size=8))
def test_streamed_text_loses_nothing_and_keeps_to_its_column(pieces):
    with CliRunner().isolation(env={"COLUMNS": "40"}) as (stdout, *_):
        paragraph = Paragraph("head ")
        for piece in pieces:
            paragraph.write(piece)
        paragraph.end()
        first, *rest = stdout.getvalue().decode().splitlines()
    assert all(line.startswith("     ") for line in rest) and max(map(cell_len, [first, *rest])) <= 40
    assert "".join("".join([first[5:], *rest]).split()) == "".join("".join(pieces).split()).replace("\x1b", "⟨U+001B⟩")


@pytest.mark.parametrize(
    "command",
    ["runs", "show r1", "resume r1", "approve r1 a --as lee", "recover", "export", "themes", "chat --run-id r"],
)
def test_an_agent_in_memory_has_no_stored_runs(bank, command):
    bank.script(PAY, checkpointer=Memory())
    assert "ends here" in words(cli("run", AGENT, "Pay", *ANA))
    name, *rest = command.split()
    result = cli(name, AGENT, *rest)
    assert (result.exit_code, 'SQLite("runs.db")' in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "command, hint",
    [
        ("runs nowhere", "module:name"),
        ("runs nowhere:agent", "nowhere"),
        ("runs nowhere.py:agent", "no file"),
        ("runs broken.py:agent", "broken.py, line 1"),
        ("runs leaves.py:agent", "leaves.py, line 1"),
        ("runs bank_app:agnet", "It has: agent"),
        ("runs interlock.graphs:agent_loop", "is a graph"),
        (f"runs {AGENT} --status done", "completed"),
        (f"export {AGENT} --status done", "completed"),
        (f"runs {AGENT} --scope approve", "--as"),
        (f"show {AGENT} r9", "no run r9"),
        (f"show {AGENT} r1 --turn 0", "no turn 0"),
        (f"run {AGENT} ''", "some text"),
        (f"run {AGENT} Other --run-id r1", "taken"),
        (f"run {AGENT} Hi --run-id ''", "printable"),
        (f"run {AGENT} Hi --as ''", "printable"),
        (f"approve {AGENT} r1 a9 --as lee --scope approve", "no approval"),
        (f"close {AGENT} r1 --as lee --scope approve", "paused_for_approval"),
        (f"prune {AGENT} --older-than 30 --yes", "90d"),
        (f"chat {AGENT} --as ana --approver ana", "own run"),
        (f"chat {AGENT} --as eve --run-id r1", "neither"),
        ("aprove", "approve"),
    ],
)
def test_a_mistake_gets_one_message(bank, tmp_path, command, hint):
    paused()
    (tmp_path / "broken.py").write_text("agent = 1 / 0")
    (tmp_path / "leaves.py").write_text("raise SystemExit")
    result = cli(*shlex.split(command))
    assert (result.exit_code, result.stdout, f"\n{result.stderr}".count("\nError: ")) == (2, "", 1)
    assert hint in result.stderr


def test_a_closed_input_is_an_empty_one(bank, monkeypatch):
    paused()
    for command, status in [(["chat", AGENT], 0), (["delete", AGENT, "r1"], 2)]:
        monkeypatch.setattr(sys, "stdin", None)
        with pytest.raises(SystemExit) as ended:
            main(command)
        assert ended.value.code == status


def test_help_loads_nothing_heavy_or_optional():
    code = (
        "import sys\nfrom interlock.hosts.cli import main\nmain(['--help'], standalone_mode=False)\nprint(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    heavy = {"anthropic", "openai", "langgraph", "mcp", "psycopg", "temporalio", "starlette", "uvicorn", "jinja2"}
    assert "hand-back" in done.stdout and not heavy & set(done.stdout.splitlines()[-1].split())
