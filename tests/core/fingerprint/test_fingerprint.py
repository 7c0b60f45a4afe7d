"""Which changes to an application void a waiting approval, and which do not."""

import decimal
import importlib.util
import json
import os
import subprocess
import sys
from decimal import Decimal
from itertools import count
from textwrap import dedent

import pytest

from interlock import Principal, StaleApproval, tool
from interlock.checkpointers import Memory
from interlock.core.policy.strictness import compare_tools
from interlock.graphs import agent_loop
from interlock.guards import Above, Ask, Requester, Unrequested, rule
from interlock.models import Propose, Scripted

GRACE = Principal("grace", scopes={"approve"})
HEAD = """\
import enum, functools, os, time, types, uuid
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
import httpx2, pydantic
from interlock import tool
from interlock.guards import Condition
from interlock.guards import Above, Ask, rule
PAID = []
def write(function, **options):
    return tool(effect="write", name="pay", description="Pay.", **options)(function)
def send(amount: int):
    PAID.append(amount)
"""
PAY = "\n@write\ndef pay(amount: int):\n    send(amount)\n    "
LIVE, LIMIT = ('"sandbox"', '"live"'), ("100", "500")
ACCOUNT = ('"acct_1"', '"acct_2"')

# Each is an application with `$` for a value, and the value before and after.
SETTINGS = {
    "global": ("WHERE = $" + PAY + "return WHERE", *ACCOUNT),
    "global below": ("" + PAY + "return WHERE\nWHERE = $", *ACCOUNT),
    "global with a setter": (
        "WHERE = $\ndef change(to):\n    global WHERE\n    WHERE = to" + PAY + "return WHERE",
        *ACCOUNT,
    ),
    "partial": ("def f(where, amount: int): send(amount)\npay = write(partial(f, $))", *ACCOUNT),
    "dict in a partial": ("def f(how, amount: int): send(amount)\npay = write(partial(f, {'to': $}))", *ACCOUNT),
    "closure": (
        "def make(to):\n    def f(amount: int): send(amount); return to\n    return f\npay = write(make($))",
        *ACCOUNT,
    ),
    "helper's default": ("def fee(rate=$): return rate" + PAY + "fee()", *LIMIT),
    "helper's body": ("def fee(): return [n * $ for n in (1, 2)]" + PAY + "fee()", *LIMIT),
    "cached helper": ("@functools.cache\ndef fee(): return $" + PAY + "fee()", *LIMIT),
    "entry": ("state = {'to': $, 'n': 0}" + PAY + "state['n'] += 1; return state['to']", *ACCOUNT),
    "entry by get": ("state = {'to': $}" + PAY + "return state.get('to', None)", *ACCOUNT),
    "entry passed on": ("how = {'to': $}" + PAY + "body = {}; body['to'] = how['to']", *ACCOUNT),
    "global passed on": ("to = $" + PAY + "body = {}; body['to'] = to", *ACCOUNT),
    "table": ("FEES = {1: $}" + PAY + "return FEES.get(amount)", *LIMIT),
    "list of allowed": ("allowed = [$]" + PAY + "return amount in allowed", *LIMIT),
    "tuple": ("ok = ('a', $)" + PAY + "return amount in ok", *ACCOUNT),
    "frozenset": ("ok = frozenset({'a', 'b', $})" + PAY + "return amount in ok", *ACCOUNT),
    "enum": ("class E(enum.Enum):\n    A = 100\n    B = 500\ne = E($)" + PAY + "return e.value", *LIMIT),
    "class attribute": ("class Fees:\n    rate = $" + PAY + "return Fees.rate", *LIMIT),
    "module attribute": ("m = types.ModuleType('mine')\nm.RATE = $" + PAY + "return m.RATE", *LIMIT),
    "frozen dataclass": (
        "@dataclass(frozen=True)\nclass S:\n    to: list\ns = S([$])" + PAY + "return str(s)",
        *ACCOUNT,
    ),
    "pydantic": ("class S(pydantic.BaseModel):\n    to: str\ns = S(to=$)" + PAY + "return s.to", *ACCOUNT),
    "secret": ("key = pydantic.SecretStr($)" + PAY + "key.get_secret_value()", *ACCOUNT),
    "client's address": ("c = httpx2.Client(base_url='http://127.0.0.1/' + $)" + PAY + "str(c)", *LIVE),
    "environment": ("os.environ['PAY_MODE'] = $" + PAY + "return os.getenv('PAY_MODE')", *LIVE),
    "either of two": ("class S:\n    to = $\na, b = None, S()" + PAY + "return (a or b).to", *ACCOUNT),
    "bound method": (
        "class B:\n    def __init__(self, to): self.__to, self.n = to, 0\n"
        "    def pay(self, amount: int): self.n += 1; send(amount); return self.__to\npay = write(B($).pay)",
        *ACCOUNT,
    ),
    "callable object": (
        "class B:\n    def __init__(self, mode): self.mode = mode\n    def set_mode(self, to): self.mode = to\n"
        "    def __call__(self, amount: int): send(amount); return self.mode\npay = write(B($))",
        *LIVE,
    ),
    "decorator": (
        "def times(n):\n    def wrap(f):\n        @functools.wraps(f)\n        def g(amount): return f(amount), n\n"
        "        return g\n    return wrap\npay = write(times($)(send))",
        *LIMIT,
    ),
    "status": ("TO = $\npay = write(send, status=lambda amount: TO)", *ACCOUNT),
    "preview": ("TO = $\npay = write(send, preview=lambda amount: TO and 'x')", *ACCOUNT),
    "rule": ("TOP = $\npay = write(send, deny=rule('big')(lambda ctx, call: call.arguments['amount'] > TOP))", *LIMIT),
    "amount function": (
        "RATE = $\npay = write(send, ask=Above(lambda call: call.arguments['amount'] * RATE, 1))",
        *LIMIT,
    ),
    "own condition": (
        "class Big(Condition):\n    def __init__(self, top): self.top = top\n    def __str__(self): return 'big'\n"
        "    def finding(self, case): return 'big' if self.top else None\npay = write(send, ask=Big($))",
        *LIMIT,
    ),
}
DATA = {
    "list": ("payments = $" + PAY + "payments.append(amount)", "[]", "[5]"),
    "list in capitals": ("LOG = $" + PAY + "LOG.append(amount)", "[]", "[5]"),
    "list that another fills": ("LOG = $\ndef other(): LOG.append(1)" + PAY + "return len(LOG)", "[4]", "[4, 5]"),
    "orders": ("ORDERS = $" + PAY + "return ORDERS.get(amount)", "{}", "{1: {'paid': True}}"),
    "balances": ("BAL = {1: $}" + PAY + "k = 1; BAL[k] = amount", *LIMIT),
    "list in a partial": (
        "def f(log, amount: int): log.append(1); send(amount)\npay = write(partial(f, $))",
        "[1]",
        "[1, 1]",
    ),
    "dict in a partial": (
        "def f(d, amount: int): d[amount] = amount; send(amount)\npay = write(partial(f, {1: $}))",
        *LIMIT,
    ),
    "global counter": ("N = $" + PAY + "global N; N += 1", *LIMIT),
    "another's counter": (
        "limit_used = $\ndef other():\n    global limit_used\n    limit_used += 1" + PAY + "return limit_used",
        *LIMIT,
    ),
    "enclosed counter": (
        "def make(n):\n    def f(amount: int):\n        nonlocal n\n        n += 1; send(amount)\n"
        "    return f\npay = write(make($))",
        *LIMIT,
    ),
    "counter in a dict": ("state = {'n': $}" + PAY + "state['n'] += 1", *LIMIT),
    "fake bank": (
        "class Bank:\n    def __init__(self): self.balance, self.log, self.last_url, self.down = 9, [], None, False\n"
        "    def fail(self): self.down = True\n"
        "    def pay(self, n):\n        self.balance -= n; self.log.append(n)\n"
        "        self.last_url = str(n); return self.down\n"
        "bank = Bank()\nif $: bank.pay(3); bank.fail()" + PAY + "bank.pay(amount); return str(bank)",
        "False",
        "True",
    ),
    "client": ("c = httpx2.Client(base_url='http://127.0.0.1', cookies={'a': $})" + PAY + "str(c)", *ACCOUNT),
    "lazy client": ("client = $" + PAY + "global client; client = client or 'made'", "None", "'made'"),
    "clock and chance": ("STARTED = time.time() + $\nME = uuid.uuid4()" + PAY + "return STARTED, ME", *LIMIT),
    "folder": ("HERE = Path(__file__).parent / 'x'  # $" + PAY + "return HERE, __name__, __file__", *LIMIT),
    "proxy": (
        "class P:\n    @property\n    def __class__(self): raise RuntimeError($)\np = P()"
        + PAY
        + "return amount or p.x",
        *LIMIT,
    ),
    "unused": ("OTHER = $" + PAY + "return 1", *LIMIT),
}


@pytest.fixture(params=["file", "exec"])
def load(request, tmp_path, monkeypatch):
    """Runs an application's text as a module in a folder of its own, or with no source at all."""
    monkeypatch.setenv("PAY_MODE", "")
    numbers = count()

    def run(text):
        (folder := tmp_path / f"v{next(numbers)}").mkdir()
        (path := folder / "app.py").write_text(HEAD + text)
        spec = importlib.util.spec_from_file_location(folder.name, path)
        monkeypatch.setitem(sys.modules, folder.name, module := importlib.util.module_from_spec(spec))
        exec(compile(HEAD + text, str(path) if request.param == "file" else "<string>", "exec"), vars(module))
        return module

    return run


def agent_of(pay, store, *script):
    return agent_loop().compile(Scripted([*script, "Done."]), [pay], checkpointer=store, name="payer")


def paused(app):
    run = agent_of(app.pay, store := Memory(), Propose("pay", amount=7)).run("Pay 7")
    assert run.status == "paused_for_approval"
    return lambda later: agent_of(later.pay, store, Propose("pay", amount=7)).approve(
        run.id, run.approvals[0].id, by=GRACE
    )


@pytest.mark.parametrize("case", SETTINGS)
def test_a_changed_setting_voids_an_approval(load, case):
    text, before, after = SETTINGS[case]
    approve = paused(load(text.replace("$", before)))
    changed = load(text.replace("$", after))
    with pytest.raises(StaleApproval):
        approve(changed)
    assert changed.PAID == []
    approve(same := load(text.replace("$", before)))
    assert same.PAID == [7]


# Only a file shows what the rest of the program does.
NEED_A_FILE = ("list that another fills", "another's counter", "clock and chance")


@pytest.mark.parametrize(
    ("load", "case"),
    [*(("file", case) for case in DATA), *(("exec", case) for case in DATA if case not in NEED_A_FILE)],
    indirect=["load"],
)
def test_changed_data_keeps_an_approval(load, case):
    text, before, after = DATA[case]
    paused(load(text.replace("$", before)))(later := load(text.replace("$", after)))
    assert later.PAID == [7]


def test_a_value_counts_as_it_was_when_the_tool_was_defined(load):
    text = "TO = 'a'\ndef f(amount: int): send(amount); return TO\npay = write(f)"
    app = load(text)
    app.TO = "b"
    approve = paused(app)
    app.pay = app.write(app.f)
    with pytest.raises(StaleApproval):
        approve(app)
    approve(later := load(text))
    assert (app.PAID, later.PAID) == ([], [7])


def test_an_edit_on_disk_does_not_stand_for_the_code_that_runs(load):
    text = "def make():\n    def f(amount: int): send(amount * 1)\n    return write(f)\n"
    early, late = load(text), load(text)
    early.pay = early.make()
    for app in (early, late):
        with open(app.__file__, "w") as file:
            file.write(HEAD + text.replace("* 1", "* 100"))
    late.pay = late.make()
    edited, same = load(text.replace("* 1", "* 100") + "pay = make()"), load(text + "pay = make()")
    for app in (early, late):
        with pytest.raises(StaleApproval):
            paused(app)(edited)
    paused(early)(same)
    assert (edited.PAID, same.PAID) == ([], [7])


def test_a_fingerprint_is_the_same_in_any_process_and_holds_no_text(tmp_path):
    text = HEAD + dedent("""
        TOKEN, OK = "sk-secret", {"a", "b", "c", send, write}
        pay = write(send, deny=rule("no")(lambda ctx, call: call.id in OK or TOKEN))
        print(pay.fingerprint, pay.outline)
    """)
    said = set()
    for seed in "12":
        (path := tmp_path / f"app{seed}.py").write_text(text)
        env = {**os.environ, "PYTHONHASHSEED": seed}
        said.add(subprocess.run([sys.executable, path], env=env, capture_output=True, text=True, check=True).stdout)
    assert len(said) == 1 and "sk-secret" not in said.pop()


def refunds(*calls, store=None, **policy):
    paid = []

    @tool(effect="write", repeatable=True, **policy)
    def refund(amount: Decimal, units: int = 1) -> str:
        paid.append(amount)
        return "ok"

    script = [Propose("refund", **call) for call in calls]
    return agent_of(refund, store or Memory(), *script).run("Refund 1234.5", principal=Principal("ana")), paid


@pytest.mark.parametrize("per", ["call", "run", "principal"])
@pytest.mark.parametrize("value", ["amount", lambda call: call.arguments["amount"]])
@pytest.mark.parametrize("where", ["ask", "deny"])
def test_a_negative_amount_is_denied(per, value, where):
    run, paid = refunds({"amount": -1_000_000}, {"amount": 0}, **{"ask": False, where: Above(value, 100, per=per)})
    assert ([call.outcome for call in run.calls], paid) == (["denied", "ok"], [0])


@pytest.mark.parametrize("traps", [[], [decimal.Inexact, decimal.Rounded]])
def test_a_limit_ignores_the_applications_decimal_context(traps):
    limit = Above(lambda call: call.arguments["amount"] * call.arguments["units"], 100, per="call")
    with decimal.localcontext(prec=2, rounding=decimal.ROUND_DOWN, traps=traps):
        run, paid = refunds({"amount": "33.33", "units": 3}, {"amount": "33.34", "units": 3}, ask=limit)
        assert paid == [Decimal("33.33")]
        assert "100.02" in run.approvals[0].reasons[0]
        assert refunds({"amount": 1234.5}, ask=Unrequested("amount"))[1] == [Decimal("1234.5")]


def big(top, sentence="it is big"):
    return rule(sentence)(lambda ctx, call: call.arguments["n"] > top)


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ({"ask": Above("n", 5)}, {"ask": Above("n", Decimal("5.0"))}, "as_strict"),
        ({"ask": Above("n", 5, per="call")}, {"ask": Above("n", 4) | big(1)}, "as_strict"),
        ({"ask": Above("n", 5)}, {"ask": False, "deny": Above("n", 5)}, "as_strict"),
        ({"ask": big(1)}, {}, "as_strict"),
        ({"ask": big(1)}, {"ask": big(2)}, "unknown"),
        ({"ask": Above(lambda call: 1, 5)}, {"ask": Above(lambda call: 2, 5)}, "unknown"),
        ({"ask": big(1) | Above("n", 5)}, {"ask": big(2) | Above("n", 6)}, "looser"),
        ({"ask": big(1)}, {"ask": big(1, "it is large")}, "looser"),
        ({"ask": big(1)}, {"ask": big(1) & Above("n", 5)}, "looser"),
        ({"deny": big(1)}, {}, "looser"),
        ({}, {"ask": Ask(by=Requester())}, "looser"),
        ({"scope": "pay"}, {}, "looser"),
        ({"key": "n"}, {}, "looser"),
        ({}, {"repeatable": True}, "looser"),
        ({"ask": False}, {"effect": "read"}, "looser"),
    ],
)
def test_policies_are_compared_as_stored_json(old, new, verdict):
    def outline(options):
        def pay(n: int) -> None: ...

        return json.loads(json.dumps(tool(**{"effect": "write", **options})(pay).outline))

    assert compare_tools(outline(old), outline(new)) == verdict


def test_a_total_outlasts_a_new_name_for_its_function_or_a_new_order_of_limits():
    def cost(call):
        return call.arguments["amount"]

    def price(call):
        return call.arguments["amount"]

    store = Memory()
    assert refunds({"amount": 60}, store=store, ask=Above(cost, 100, per="principal"))[1] == [60]
    assert refunds({"amount": 60}, store=store, ask=Above(price, 100, per="principal"))[1] == []

    small = Above(lambda call: call.arguments["amount"] / 10, 1000, per="principal")
    large = Above(lambda call: call.arguments["amount"] * 10, 1000, per="principal")
    store = Memory()
    assert refunds({"amount": 60}, store=store, ask=small | large)[1] == [60]
    assert refunds({"amount": 60}, store=store, ask=large | small)[1] == []


def test_limits_over_two_windows_count_each_payment_once():
    ask = Above("amount", 100, per="principal", window=60) | Above("amount", 100, per="principal")
    store = Memory()
    assert [refunds({"amount": n}, store=store, ask=ask)[1] for n in (60, 40, 1)] == [[60], [40], []]
