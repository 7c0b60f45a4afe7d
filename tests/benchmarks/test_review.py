from collections import Counter


def test_no_run_of_a_generated_agent_exceeds_its_worst_case(script):
    counts = Counter()
    for seed in range(12):
        more, wrong = script("review").trial(seed)
        assert wrong == []
        counts += more
    assert counts["reached"]  # so a bound that was any lower would have been caught
