"""The command that proves claims."""

import json
import runpy
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from support.flows import World, flow_of

from interlock.checkpointers import Memory
from interlock.flows import End, Talk
from interlock.gateway import Gateway
from interlock.guards import Arg, Called, Possible, Whenever
from interlock.hosts.cli import main


@pytest.fixture(params=["loop", "gateway"])
def install(request, monkeypatch):
    world = World()

    def install(is_careless, *more):
        pin, pay = world.tool("pin", "read"), world.tool("pay")
        never = world.tool("never", require=[Arg("n") > 1, Arg("n") < 1])
        stages = [Talk("ask", tools=[pin], exits={"help": ""}), Talk("serve", tools=[pay, never]), End("end", "Bye.")]
        edges = ["ask pin serve", f"ask help {'serve' if is_careless else 'escalated'}", "serve pay end"]
        claims = [Possible("end"), Whenever(pay, Called(pin)), *more]
        if request.param == "gateway":
            agent = Gateway(flow=flow_of(stages, edges), checkpointer=Memory(), claims=claims)
        else:
            agent = world.agent(stages, edges, "Hello.", claims=claims)
        monkeypatch.setitem(sys.modules, "desk", SimpleNamespace(agent=agent))

    yield install
    assert world.log == []


def verify(*options):
    return CliRunner().invoke(main, ["verify", "desk:agent", *map(str, options)], catch_exceptions=False)


@pytest.mark.parametrize(("is_careless", "code", "last"), [(False, 0, "proved"), (True, 1, "broken")])
def test_it_gives_each_verdict_in_order(install, is_careless, code, last):
    install(is_careless)
    result = verify("--json")
    claims = [
        {"claim": "Some run reaches end.", "verdict": "proved"},
        {"claim": "Whenever pay is called, pin has succeeded.", "verdict": last},
    ]
    assert (result.exit_code, json.loads(result.stdout)) == (code, {"ok": not code, "claims": claims})


def test_a_saved_test_fails_until_the_agent_is_mended(install, tmp_path):
    install(True)
    result = verify("--save", tmp_path / "test_it.py", "--draw", tmp_path / "path.dot")
    assert "2. The model takes the exit help." in result.stdout and "claim 2 of 2" in result.stderr
    assert "step 1" in (tmp_path / "path.dot").read_text()
    test = runpy.run_path(tmp_path / "test_it.py")["test_claim_2_is_not_broken"]
    with pytest.raises(AssertionError, match="takes the exit help"):
        test()
    install(False)
    test()


def test_a_claim_about_what_no_run_reaches_is_an_error(install):
    install(False, Whenever("never", Called("pin")))
    result = verify()
    assert (result.exit_code, "No run can reach never" in result.stderr) == (2, True)


def test_past_its_time_nothing_is_proved(install):
    install(False)
    result = verify("--json", "--seconds", 1e-9)
    assert (result.exit_code, {it["verdict"] for it in json.loads(result.stdout)["claims"]}) == (1, {"unknown"})


@pytest.mark.parametrize("options", [("--seconds", 0), ("--seconds", "nan"), ("--draw", "path.txt")])
def test_a_bad_option_is_an_error(install, options):
    install(False)
    assert verify(*options).exit_code == 2
