"""The commands, on an agent that follows a flow."""

import json
import shlex
import sys

import pytest
from click.testing import CliRunner
from support.claims import DAY, PAY, Insurer

from interlock.checkpointers import Memory, SQLite
from interlock.hosts.cli import main
from interlock.models import Propose

AGENT = "insurer:agent"


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(store=None, **options):
        monkeypatch.setitem(
            sys.modules, "insurer", insurer := Insurer(store or SQLite(tmp_path / "runs.db"), **options)
        )
        return insurer

    return install


def cli(name, *arguments, input=None):
    return CliRunner().invoke(main, [name, AGENT, *arguments], input, {"COLUMNS": "100"}, catch_exceptions=False)


def words(result):
    return " ".join(result.output.split())


def follow(result, **blanks):
    """Give the `signal` command that the output suggests."""
    line = next(each for each in result.stdout.replace("\\\n", "").splitlines() if "interlock signal" in each)
    return cli("signal", *(blanks.get(each, each) for each in shlex.split(line)[3:]))


def test_the_suggested_commands_take_a_claim_to_its_end(install):
    insurer = install()
    filed = cli("run", "My roof leaks.", "--run-id", "c", "--as", "ana")
    assert filed.exit_code == 3
    assert "agent Send your documents. status waiting in documents waits for the event scanned, until 20" in words(
        filed
    )
    scanned = follow(filed, PAYLOAD='{"pages": 3}')
    assert (
        'event scanned {"pages":3} notice The event scanned has arrived. stage assess, from documents on arrived'
        in words(scanned)
    )
    assert 'field verdict: "pay" or "look again". field amount: a number. In euros' in words(scanned)
    assert "assess 20" in words(cli("runs"))
    for _ in range(2):
        assert follow(scanned, PAYLOAD=json.dumps(PAY), YOU="max").exit_code == 0
    assert insurer.paid == [90]
    assert "path documents -arrived-> assess -arrived-> pay -done-> paid" in words(cli("show", "c"))
    assert [each["stage"] for each in json.loads(cli("show", "c", "--json").stdout)["path"]][-1] == "paid"
    assert "max" not in cli("show", "c", "--as", "ana").output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["c", "scaned"], "Did you mean scanned?"),
        (["c", "scanned", "{pages: 3}"], "PAYLOAD takes JSON"),
        (["c", "scanned", '{"pages": "x"}'], "pages: Input should be a valid integer"),
        (["c", "scanned", "-"], "over the limit of 1,000,000"),
        (["d", "scanned", '{"pages": 3}'], "There is no run d."),
        (["c", "scanned", '{"pages": 3}', "--as", "lee", "--scope", "approve"], "the signal scope"),
        (["c", "assess", json.dumps(PAY)], "the adjust scope"),
        (["c", "assess", json.dumps(PAY), "--as", "max", "--scope", "adjust"], "does not wait for the decision"),
    ],
)
def test_a_bad_signal_is_named_and_changes_nothing(install, arguments, message):
    insurer = install()
    insurer.file()
    before = insurer.store.read("c")
    result = cli("signal", *arguments, input="1" * 1_000_001)
    assert (result.exit_code, insurer.store.read("c")) == (2, before)
    assert message in words(result)


def test_an_approver_is_shown_what_the_user_wrote_since(install):
    insurer = install()
    insurer.assessing()
    cli("signal", "c", "assess", "-", "--as", "max", "--scope", "adjust", input=json.dumps({**PAY, "amount": 900}))
    cli("reply", "c", "Do not pay.\x1b[2J")
    shown = words(cli("show", "c"))
    assert "status paused_for_approval in pay" in shown
    assert "meanwhile the user wrote: Do not pay.⟨U+001B⟩[2J" in shown


def test_chat_carries_on_through_waits(install):
    insurer = install(script=["Not yet.", Propose("ask_user", question="Which roof?")])
    told = words(cli("chat", "--run-id", "c", "--as", "ana", input="My roof leaks.\n\nAny news?\nAnd now?\n"))
    assert [
        told.count(each) for each in ("Send your documents.", "waits for the event", "Not yet.", "Which roof?")
    ] == [1] * 4
    insurer.agent.signal("c", "scanned", {"pages": 3})
    answers = "yes\npay\n0\ntrue\n\n\n\n" + "yes\npay\n90\ntrue\n\n\n12\n"
    result = cli(
        "chat", "--run-id", "c", "--as", "ana", "--approver", "max", "--approver-scope", "adjust", input=answers
    )
    assert "greater than 0" in words(result)
    assert (result.exit_code, insurer.paid, insurer.agent.get("c").result("assess").note) == (0, [90], "12")


def test_enter_in_a_chat_fires_a_timer_that_is_due(install):
    def much_later(prompt):
        insurer.clock.ahead = 31 * DAY
        return "Not yet."

    insurer = install(Memory(), script=[much_later])
    result = cli("chat", input="My roof leaks.\nAny news?\n\n")
    assert (result.exit_code, words(result).count("Your claim has lapsed.")) == (0, 1)
