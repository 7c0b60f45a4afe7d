"""The architecture page names files that exist, and its refund is the one that docs/examples.md journals."""

import json
import re
from contextlib import closing
from pathlib import Path

from interlock import Principal

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")


def test_every_path_exists():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", PAGE)
    assert len(paths) > 50
    assert [each for each in paths if not ((ROOT / each).exists() or (ROOT / "core" / each).exists())] == []


def test_the_traced_refund_is_the_real_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = (ROOT / "docs" / "examples.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", examples, re.DOTALL)[1], module := {"__name__": "refunds"})
    agent = module["agent"]
    with closing(agent.definition.checkpointer) as store:
        run = agent.run("Refund order 1042", "r", Principal("ana", {"refunds:write"}))
        agent.approve("r", run.approvals[0].id, Principal("lee", {"approve"}))
        entries = [json.loads(each)["events"] for each in store.read("r")]

    steps = re.split(r"^\d\. ", PAGE.split("## One refund")[1].split("\n## ")[0], flags=re.MULTILINE)[1:]
    told = [re.findall(r"\*\*`(\w+)`\*\*", step) for step in steps]
    assert told == [[event["type"] for event in entry if event["type"] != "moved"] for entry in entries]
