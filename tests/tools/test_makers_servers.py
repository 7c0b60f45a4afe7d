"""The filesystem, git and time servers of the protocol's makers, as an agent's tools."""

import subprocess

import pytest

pytest.importorskip("mcp", reason="the mcp extra is not installed")

from support.mcp_clients import LEE, needs_makers_servers
from support.mcp_policies import FILESYSTEM, GIT, TIME

from interlock import Attachment
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted
from interlock.tools import MCP

pytestmark = needs_makers_servers


def run_with(server, *calls):
    """Return the run once it has all its approvals, and the results in the model's last prompt."""
    results = []

    def answer(prompt):
        results.extend(each for each in prompt.messages if each.role == "result")
        return "Done."

    with server:
        agent = agent_loop().compile(Scripted([*calls, answer]), [server], "", Memory())
        run = agent.run("Go.")
        while run.approvals:
            run = agent.approve(run.id, run.approvals[0].id, LEE)
    return run, results


def test_the_filesystem_server(tmp_path):
    note, picture = str(tmp_path / "note.txt"), tmp_path / "a.png"
    picture.write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    run, results = run_with(
        MCP(["node", FILESYSTEM, tmp_path], reads=["read_text_file", "read_media_file"]),
        Propose("write_file", path=note, content="caf\xe9"),
        Propose("read_text_file", path=note),
        Propose("read_text_file", path=f"{note}.gone"),
        Propose("read_media_file", path=str(picture)),
    )
    assert [each.outcome for each in run.calls] == ["ok", "ok", "error", "ok"]
    assert results[1].text.count("caf\xe9") == 1 and "no such file" in results[2].text
    image = Attachment.read(picture).data
    assert ([each.data for each in results[3].attachments], image in results[3].text) == ([image], False)


def test_a_write_that_the_filesystem_server_fails_keeps_its_reason(tmp_path):
    edit = Propose("edit_file", path=str(tmp_path / "gone.txt"), edits=[{"oldText": "a", "newText": "b"}])
    run, _ = run_with(MCP(["node", FILESYSTEM, tmp_path]), edit)
    assert (run.status, "no such file" in run.unsettled[0].why) == ("needs_reconciliation", True)


def test_the_git_server(tmp_path):
    def git(*arguments):
        return subprocess.run(["git", "-C", tmp_path, *arguments], check=True, capture_output=True, text=True).stdout

    git("init")
    (tmp_path / "a.txt").touch()
    repository = {"repo_path": str(tmp_path)}
    run, results = run_with(
        MCP([GIT, "--repository", tmp_path], reads=["git_status", "git_show"]),
        Propose("git_status", **repository),
        Propose("git_add", **repository, files=["a.txt"]),
        Propose("git_commit", **repository, message="Add a"),
        Propose("git_show", **repository, revision="no-such-branch"),
    )
    assert ([each.outcome for each in run.calls], git("log", "--format=%s")) == (["ok"] * 3 + ["error"], "Add a\n")
    assert "a.txt" in results[0].text and "no-such-branch" in results[3].text


def test_the_time_server():
    run, results = run_with(
        MCP([TIME, "--local-timezone", "UTC"], reads=["get_current_time", "convert_time"]),
        Propose("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo"),
        Propose("get_current_time", timezone="Middle/Earth"),
    )
    assert [each.outcome for each in run.calls] == ["ok", "error"]
    assert "T21:00:00+09:00" in run.calls[0].result["target"]["datetime"]
    assert "Middle/Earth" in results[1].text
