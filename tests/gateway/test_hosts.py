"""The inbox, the command line and the reviews take a gateway as they take an agent."""

import re
import sys

from click.testing import CliRunner
from starlette.testclient import TestClient

from interlock import Principal
from interlock.hosts.cli import main
from interlock.hosts.cli.loading import load_agent
from interlock.hosts.web import inbox

MODULE = """
from interlock import tool
from interlock.checkpointers import SQLite
from interlock.gateway import Gateway
from interlock.guards import Budget

@tool(effect="write")
def refund(order_id: str) -> str:
    with open("paid", "a") as paid:
        print(order_id, file=paid)
    return "receipt"

gateway = Gateway([refund], SQLite("runs.db"), name="shop", budget=Budget(calls=10))
quicker = Gateway([refund], SQLite("runs.db"), name="shop", budget=Budget(calls=10), renewal=60)
"""


def test_staff_answer_and_review_a_gateway(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "gated.py").write_text(MODULE)
    gateway = load_agent("gated.py:gateway")
    first, second = (gateway.call("chat", "refund", {"order_id": each}).approvals[0] for each in ("A-1", "B-2"))

    def interlock(*words):
        return CliRunner().invoke(main, words).output

    interlock("approve", "gated.py:gateway", "chat", second.id, "--as", "lee", "--scope", "approve")
    assert (tmp_path / "paid").read_text() == "B-2\n"
    with TestClient(inbox(gateway, authenticate=lambda _: Principal("lee", {"approve"})), "http://localhost") as web:
        queue = web.get("/").text
        assert first.id in queue and second.id not in queue
        assert "receipt" in web.get(re.search(r'href="([^"]*run[^"]*chat[^"]*)"', queue)[1]).text

    interlock("review", "gated.py:gateway", "-o", "report.md")
    report = (tmp_path / "report.md").read_text()
    assert "60 calls an hour" in report and "that call is refused" in report and "**high**" not in report
    assert "can use at most" not in report  # the allowance renews, so it bounds no total
    assert re.match(
        r"looser +the number of calls an hour is now 600", interlock("diff", "gated.py:gateway", "gated.py:quicker")
    )
