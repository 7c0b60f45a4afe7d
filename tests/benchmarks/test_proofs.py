from collections import Counter

import pytest

from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Arg, Called, Lookup, Total, Whenever
from interlock.models import Scripted

# For each mutant, the seed at which `benchmarks/proofs.py mutants` notices it. Some need an agent that is seldom
# generated, and have a rule for `pay` and a claim about it instead.
WITNESSES = {
    "only the first edge is taken": 2,
    "everything is approved": 8,
    "a total forgets earlier calls": 10,
    "below is at most": 15,
    "no step is edited": 39,
    "a failed call has succeeded": 42,
    "calls never fail": 42,
    "a count stops at one": 47,
    "a call with an edge always moves": 103,
    "nothing escalates": 124,
    "since is ignored": (Called("sign_in"), Called("sign_in").since("sign_out")),
    "a match is ignored": (Called("sign_in", key="a"), Called("sign_in", key="b")),
    "other runs add nothing": (Total("amount") <= 3, Total("amount", per="principal") <= 3),
    "a look-up never fails": (Arg("amount") < 9, Lookup("find", key=Arg("key"))["n"].exists()),
}


def test_no_run_refutes_a_verdict_on_a_generated_agent(script):
    counts = Counter()
    for seed in range(12):
        more, wrong = script("proofs_generated").trial(seed, seconds=2)
        assert wrong == []
        counts += more
    assert counts["proved"] and counts["broken"] and counts["tests of proved claims"]


@pytest.mark.parametrize("name", WITNESSES)
def test_random_runs_notice_a_mutant_of_the_encoding(script, name):
    proofs, generator, witness = script("proofs"), script("proofs_generated"), WITNESSES[name]
    changes = {name: change for name, *change in proofs.MUTANTS}
    assert changes.keys() == WITNESSES.keys()
    if isinstance(witness, int):
        (agent, _), first = generator.generated(witness), witness
    else:
        pay = generator.make_tool("pay", require=[witness[0]], ask=False, repeatable=True)
        tools = [pay, generator.find, *map(generator.make_tool, ["sign_in", "sign_out"])]
        agent, first = agent_loop().compile(Scripted([]), tools, "", Memory(), claims=[Whenever(pay, witness[1])]), 0
    attacks = (generator.attack(agent, agent.definition.claims, seed) for seed in range(first, first + 30))
    found = next(each for each in attacks if proofs.is_noticed(changes[name], agent, *each))
    assert not proofs.is_noticed([*changes[name][:2], changes[name][1]], agent, *found)
