from collections import Counter


def test_no_run_refutes_a_verdict_on_a_generated_agent(script):
    counts = Counter()
    for seed in range(8):
        more, wrong = script("proofs_generated").trial(seed, seconds=2)
        assert wrong == []
        counts += more
    assert counts["proved"] and counts["broken"] and counts["tests of proved claims"]


def test_each_mutant_of_the_encoding_can_still_be_made(script):
    proofs = script("proofs")
    for _, *change in proofs.MUTANTS:
        with proofs.mutated(*change):
            pass
    assert len(proofs.MUTANTS) >= 10
