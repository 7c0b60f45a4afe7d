"""What five rules add to a call, early and late in a run, beside AWS's Dogwood: python benchmarks/rules.py

A customer signs in and passes a check, and is then paid 2,000 times. interlock's figure is the CPU time of a turn with
the rules less that of a turn without. Dogwood's is its decision alone, without the events that it must also be told.
It needs the `peers` dependency group.
"""

import statistics
import time
from itertools import pairwise

import dogwood
from policies import AMPLE
from reporting import figure, machine, table

from interlock import tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Arg, Called, Count, Result, Total
from interlock.models import Propose, Scripted

PAYMENTS, ROUNDS, CAP = 2000, 9, 10**9
STRETCHES = {"turns 20 to 120": slice(20, 120), "turns 1,900 to 2,000": slice(1899, 1999)}


def said(action, kind, fields=""):
    return f'formerly within 24h (Drupe::Action::"{action}"::{kind}{{ {fields} }} && tp(t))'


def earlier(action, fields):
    return f'when temporal {{ formerly within 24h Drupe::Action::"{action}"::response{{ {fields} }} }}'


# Each rule as a term, and in Dogwood's language.
SAME = "input.customer: context.input.customer"
FOUR = [
    (Called("sign_in", customer=Arg("customer")), earlier("sign_in", SAME)),
    (Result("check", customer=Arg("customer"))["passed"], earlier("check", f"{SAME}, output.passed: true")),
    (
        Count("sign_in") < 3,
        f"when temporal {{ (count for (t: Timepoint). where ({said('sign_in', 'response')})) < 3 }}",
    ),
    (Arg("currency").is_in(["EUR", "USD"]), 'when { ["EUR", "USD"].contains(context.input.currency) }'),
]
SUM = f"sum a for (a: Long), (t: Timepoint). where ({said('pay', 'request', 'input.amount: a')})"
POLICIES = {
    "five rules": [*FOUR, (Arg("amount") <= CAP, f"when {{ context.input.amount <= {CAP} }}")],
    "five, one a total": [*FOUR, (Total("amount") <= CAP, f"when temporal {{ ({SUM}) <= {CAP} }}")],
}


@tool(effect="read")
def sign_in(customer: str) -> dict:
    return {"passed": True}


@tool(effect="read")
def check(customer: str) -> dict:
    return {"passed": True}


def payment(number, customer="ana"):
    return {"customer": customer, "currency": "EUR", "amount": number + 1}


def interlock_turns(rules):
    """The CPU time from each payment to the next."""
    marks = []

    @tool(effect="write", require=rules, ask=False, repeatable=True)
    async def pay(customer: str, currency: str, amount: int) -> dict:
        marks.append(time.process_time())
        return {"passed": True}

    script = [Propose("sign_in", customer="ana"), Propose("check", customer="ana")]
    script += [*(Propose("pay", **payment(n)) for n in range(PAYMENTS)), Propose("pay", **payment(0, "bob")), "Done."]
    agent_loop(AMPLE).compile(Scripted(script), [sign_in, check, pay], checkpointer=Memory()).run("Pay")
    assert len(marks) == PAYMENTS + (not rules), "every payment is made, and a stranger's only with no rules"
    return [later - sooner for sooner, later in pairwise(marks)]


def dogwood_decisions(clauses):
    """The CPU time of its decision on each payment of the stretches. Its history is the same as interlock's."""
    output = {"type": "object", "properties": {"passed": {"type": "boolean"}}, "required": ["passed"]}
    inputs = {"sign_in": {"customer": "string"}, "check": {"customer": "string"}}
    inputs["pay"] = {"customer": "string", "currency": "string", "amount": "integer"}
    listing = [
        {
            "name": name,
            "inputSchema": {"type": "object", "properties": {n: {"type": t} for n, t in it.items()}, "required": [*it]},
            "outputSchema": output,
        }
        for name, it in inputs.items()
    ]
    policy = f'permit (principal, action == Drupe::Action::"pay", resource) {" ".join(clauses)};'
    authorizer = dogwood.DogwoodAuthorizer(policy, dogwood.mcp_to_cedar_schema(listing))

    def tell(action, kind, arguments, second):
        event = {
            "action": f"Drupe::Action::{action}",
            "kind": kind,
            "timestamp": second,
            "principal": {"type": "Drupe::User", "id": "ana"},
            "resource": {"type": "Drupe::Gateway", "id": "shop"},
            "logged": {"input": arguments} | ({"output": {"passed": True}} if kind == "response" else {}),
            "context": {"input": arguments, "system": {"now": {"__extn": {"fn": "datetime", "arg": "2030-01-01"}}}},
        }
        start = time.process_time()
        decision = authorizer.is_authorized(event)
        return decision and decision["allowed"], time.process_time() - start

    tell("sign_in", "response", {"customer": "ana"}, 1)
    tell("check", "response", {"customer": "ana"}, 2)
    seconds = []
    for number in range(PAYMENTS):
        is_allowed, took = tell("pay", "request", payment(number), 3 + number)
        assert is_allowed
        seconds.append(took)
        tell("pay", "response", payment(number), 3 + number)
    assert not tell("pay", "request", payment(0, "bob"), 3 + PAYMENTS)[0]
    return seconds


def main():
    cases = {"none": [], **{name: [term for term, _ in rules] for name, rules in POLICIES.items()}}
    rounds = [{name: interlock_turns(rules) for name, rules in cases.items()} for _ in range(ROUNDS)]
    rows = []
    for name, rules in POLICIES.items():
        decisions = dogwood_decisions([clause for _, clause in rules])
        for stretch, turns in STRETCHES.items():
            best = {case: min(statistics.median(each[case][turns]) for each in rounds) for case in (name, "none")}
            ours, theirs = best[name] - best["none"], statistics.median(decisions[turns])
            rows.append([name, stretch, figure(ours * 1e6), figure(theirs * 1e6), f"{theirs / ours:.1f}x"])
    print(table(["policy", "at", "interlock adds, µs", "Dogwood, µs", "ratio"], rows), machine(), sep="\n\n")


if __name__ == "__main__":
    main()
