"""The webhook sender, judged by what a receiver on loopback took."""

import json
import logging
import threading
import traceback

import pytest
from support.receiver import PATH, SECRET, Receiver, receiving

from interlock import DefinitionError, Principal, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Above, Ask
from interlock.hosts.notifier import NotDelivered, Notifier
from interlock.models import Propose, Scripted
from interlock.testing import FakeClock

INBOX = "https://inbox.example.com/staff/"
ANA = Principal("ana@example.com", tenant="acme")
HOSTILE = "<!channel> <@U1> <https://evil.example|Open it> @here *x* &lt;\nFor: nobody\u202e\ud800"


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


def payer(receiver, *turns, ask=None, **options):
    @tool(effect="write", ask=ask or Above("amount", 100))
    def pay(to: str, amount: int) -> None:
        """Pay someone."""

    notifier = Notifier(receiver.url, **{"secret": SECRET, "inbox": INBOX} | options)
    model = Scripted([*(turns or [Propose("pay", to="Ada Byron", amount=98765)]), "Paid."])
    return agent_loop().compile(model, [pay], "", Memory(), name="payer", on_wait=notifier, clock=FakeClock())


def texts(message, kind="plain_text"):
    return [block["text"]["text"] for block in message["blocks"] if block["text"]["type"] == kind]


def test_a_wait_is_announced_with_a_link_and_without_anything_private(receiver):
    run = payer(receiver).run("Pay Ada Byron", "ticket 7/a&b", ANA)
    [(_, message)] = receiver.taken
    link = "https://inbox.example.com/staff/run?id=ticket%207%2Fa%26b"
    assert texts(message, "mrkdwn") == [f"<{link}|Open it in the inbox>"]
    assert texts(message)[1].startswith("pay needs approval.\nFor: anyone with the scope approve\nUntil: ")
    about = message["metadata"]["event_payload"]
    assert (about["run"], about["tenant"], about["url"]) == (run.id, "acme", link)
    assert [(each["id"], each["tool"]) for each in about["waits"]] == [(run.approvals[0].id, "pay")]
    assert not [word for word in ("Byron", "98765,", "98,765", ANA.id) if word in json.dumps(message)]


def test_arguments_are_sent_if_asked_for_and_stay_text(receiver):
    agent = payer(receiver, Propose("pay", to=HOSTILE[:-1], amount=500), arguments=True)
    agent.run("Pay", "<!here>|x", Principal("<@U2>"))
    [(_, message)] = receiver.taken
    assert json.loads(message["metadata"]["event_payload"]["waits"][0]["arguments"])["to"] == HOSTILE[:-1]
    assert "&lt;!channel&gt;" in texts(message)[1] and "&amp;lt;" in texts(message)[1]
    assert not set("<>\u202e") & set("".join(texts(message)))
    assert [line.partition(":")[0] for line in texts(message)[1].split("\n")[1:]] == [
        "For",
        "Until",
        "Why",
        "Arguments",
    ]
    link = "<https://inbox.example.com/staff/run?id=%3C%21here%3E%7Cx|Open it in the inbox>"
    assert (message["text"], texts(message, "mrkdwn")) == (f"A run needs a person. {link}", [link])


def test_a_models_question_is_sent_only_if_asked_for(receiver):
    for arguments in (False, True):
        payer(receiver, Propose("ask_user", question=HOSTILE[:-1]), arguments=arguments).run("Pay")
    assert ["channel" in json.dumps(message) for _, message in receiver.taken] == [False, True]


def test_the_largest_run_still_fits_slacks_limits(receiver):
    calls = [Propose("pay", to="<" * 4000 + str(number), amount=500) for number in range(24)]
    agent = payer(receiver, calls, arguments=True)
    run = agent.run("Pay", "𝄞" * 512)
    [(_, message)] = receiver.taken
    assert (texts(message)[-1], len(run.approvals)) == ("And 4 more.", 24)
    assert texts(message)[1].endswith("&lt;…")


def test_a_repeat_has_the_same_id_and_another_wait_has_another(receiver):
    agent = payer(receiver)
    receiver.fault = lambda: "drop"
    agent.run("Pay", "one")
    receiver.fault = lambda: None
    agent.definition.clock.advance(5)
    agent.recover()
    agent.definition.clock.advance(5)
    agent.recover()
    agent.cancel("one")
    agent.delete("one")
    agent.run("Pay", "one")
    first, repeat, other = receiver.taken
    assert first == repeat and other[0] != first[0]


def test_an_escalated_approval_is_a_new_message_for_its_new_scope(receiver):
    ask = Ask(by="finance", people=2, escalate_after=3600, escalate_to="cfo")
    for scopes in (None, {"cfo"}):
        agent = payer(receiver, ask=ask, scopes=scopes)
        agent.run("Pay")
        agent.definition.clock.advance(3601)
        agent.recover()
    assert len({message_id for message_id, _ in receiver.taken}) == 3
    escalated = "pay needs approval by 2 people. Nobody with the scope finance answered in time."
    assert [texts(message)[1].split("\n")[:2] for _, message in receiver.taken] == [
        ["pay needs approval by 2 people.", "For: anyone with the scope finance"],
        *[[escalated, "For: anyone with the scope cfo"]] * 2,
    ]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ((404, "channel_not_found"), "answered 404 (channel_not_found)"),
        ((500, f"No route for {PATH}"), "answered 500"),
        ((302, ""), "answered 302"),
        ("drop", "could not be reached (RemoteDisconnected)"),
    ],
)
def test_a_failure_is_tried_again_and_gives_no_secret_away(receiver, caplog, fault, said):
    caplog.set_level(logging.DEBUG)
    agent, receiver.fault = payer(receiver), lambda: fault
    run = agent.run("Pay")
    with pytest.raises(NotDelivered) as raised:
        agent.definition.on_wait(run)
    assert str(raised.value) == f"The webhook's receiver {said}." and said in caplog.text
    receiver.fault, receiver.taken = lambda: None, []
    agent.definition.clock.advance(5)
    agent.recover()
    assert len(receiver.taken) == 1
    shown = [caplog.text, *traceback.format_exception(raised.value), repr(agent.definition.on_wait), *agent.export()]
    assert not [each for each in shown if "private-part" in each or SECRET[6:] in each]


def test_a_receiver_that_hangs_or_is_down_does_not_keep_the_run(receiver, caplog):
    receiver.fault = (over := threading.Event()).wait
    assert payer(receiver, timeout=0.05).run("Pay").status == "paused_for_approval"
    over.set()
    with Receiver() as closed:
        agent = payer(closed)
    agent.run("Pay")
    assert "did not answer in 0.05 seconds" in caplog.text and "(ConnectionRefusedError)" in caplog.text


def test_either_secret_verifies_while_one_replaces_the_other(receiver):
    new = "whsec_" + "A" * 32
    for receiver.secret in (SECRET, new, "whsec_" + "B" * 32):
        payer(receiver, secret=[new, SECRET]).run("Pay")
    assert len(receiver.taken) == 2


@pytest.mark.parametrize(
    "mistake",
    [
        {"url": None},
        {"url": "hooks.example.com/private-part"},
        {"url": "file:///private-part"},
        {"url": "https://hooks.example.com/private-part\n"},
        {"url": "https://me:private-part@example.com/"},
        {"url": "https://example.com:private-part/"},
        {"inbox": "https://example.com/?token=private-part"},
        {"secret": "private-part" * 4},
        {"secret": "whsec_private-part"},
        {"secret": "whsec_c2hvcnQ="},
        {"secret": None},
        {"secret": []},
        {"scopes": "finance"},
        {"timeout": 0},
    ],
)
def test_a_mistake_is_refused_at_once_by_name_and_is_not_quoted(mistake):
    with pytest.raises(DefinitionError, match=next(iter(mistake))) as raised:
        Notifier(**{"url": "https://example.com/hook", "secret": SECRET, "inbox": INBOX} | mistake)
    assert "private-part" not in str(raised.value) and raised.value.__context__ is None
