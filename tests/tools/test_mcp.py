import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from support import SUPPORT
from support.waiting import eventually

from interlock import Attachment, DefinitionError, InterlockError, Principal, Retryable, Terminal, ToolContext, tool
from interlock.checkpointers import Memory
from interlock.core.policy.call import Invalid
from interlock.graphs import agent_loop
from interlock.guards import Above, Arg
from interlock.models import Propose, Scripted
from interlock.tools import MCP, credentials

pytest.importorskip("mcp", reason="the mcp extra is not installed")

SHOP = [sys.executable, str(SUPPORT / "mcp_shop.py")]
CATALOG = [sys.executable, str(SUPPORT / "mcp_catalog.py")]
LEE = Principal("lee", scopes={"approve"})


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


class Shop:
    """The shop server, over stdio or HTTP."""

    def __init__(self, folder, transport, cleanup):
        self.folder, self.cleanup, self.port = folder, cleanup, None
        self.env = {"FOLDER": str(folder)}
        (folder / "effects").touch()
        if transport == "http":
            with socket.create_server(("127.0.0.1", 0)) as free:
                self.port = free.getsockname()[1]
            self.start()

    def start(self):
        self.process = self.cleanup.enter_context(subprocess.Popen([*SHOP, str(self.port)], env=self.env))
        self.cleanup.callback(self.process.kill)

        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        eventually(listening)

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        if self.port:
            self.process.wait()
        eventually(lambda: not is_running(self.pid))

    def mcp(self, **options):
        if self.port:
            server = MCP(f"http://127.0.0.1:{self.port}/mcp", ["look"], headers={"x-team": "a"}, **options)
        else:
            server = MCP(SHOP, ["look"], env=self.env, **options)
        return self.cleanup.enter_context(server)

    @property
    def pid(self):
        return int((self.folder / "pid").read_text())

    @property
    def effects(self):
        return (self.folder / "effects").read_text().splitlines()


@pytest.fixture(params=["stdio", "http"])
def shop(request, tmp_path):
    with ExitStack() as cleanup:
        yield Shop(tmp_path, request.param, cleanup)


def listing(path, *tools):
    path.write_text(json.dumps([{"input_schema": {"type": "object"}} | each for each in tools]))
    return [*CATALOG, path]


def by_name(server):
    return {each.name: each for each in server.load_tools()}


def call(made, **arguments):
    return asyncio.run(made(ToolContext("key-1", LEE, "run-1"), **arguments))


def agent(tools, *script):
    """An agent whose answer is the last result that its model was shown."""
    model = Scripted([*script, lambda prompt: [m.text for m in prompt.messages if m.role == "result"][-1]])
    return agent_loop().compile(model=model, tools=tools, instructions="Keep shop.", checkpointer=Memory())


def test_tools_work_from_any_thread_or_loop_and_hints_loosen_nothing(shop):
    tools = by_name(shop.mcp())
    look, pay = tools["look"], tools["pay"]
    assert (look.effect, look.asks, look.description) == ("read", (), "Look at the shelf.")
    assert (pay.effect, len(pay.asks), pay.idempotent) == ("write", 1, False)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: call(look), range(8))) == ["three kettles"] * 8
    assert call(pay, amount=5) == {"paid": 5}
    assert call(tools["caller"]) == {"key": "key-1", "team": "a" if shop.port else ""}
    assert len(call(look, size=5_000_000)) == 5_000_000
    with pytest.raises(Terminal, match="the ledger is locked"):
        call(look, then="fail")
    with pytest.raises(Terminal, match="lone surrogate"):
        call(pay, amount=6, then="\ud83d")
    with pytest.raises(Invalid, match="note: Unknown argument"):
        pay.schema.parse('{"amount": 5, "note": "again"}')
    assert [each for each in shop.effects if each != "look"] == ["pay 5"]


def test_a_server_that_died_while_idle_leaves_no_write_unknown(shop):
    pay = by_name(shop.mcp())["pay"]
    shop.kill()
    if shop.port:
        with pytest.raises(Retryable, match="cannot be reached"):
            call(pay, amount=1)
        shop.start()
    assert call(pay, amount=2) == {"paid": 2}
    assert shop.effects == ["pay 2"]


def test_closing_stops_the_process_and_a_later_call_starts_another(tmp_path):
    with ExitStack() as cleanup:
        shop = Shop(tmp_path, "stdio", cleanup)
        server = shop.mcp()
        look = by_name(server)["look"]
        with ThreadPoolExecutor() as pool:
            stalled = pool.submit(call, look, then="stall")
            eventually(lambda: shop.effects)
            server.close()
            assert isinstance(stalled.exception(), Retryable)
        assert not is_running(shop.pid)
        assert call(look) == "three kettles"


class Vault:
    """Each user's token for the shop, as a header or a variable."""

    def __init__(self, shop):
        self.shop, self.tokens = shop, {name: f"{name}-secret-1" for name in ("ana", "bob", "cyd")}

    def __call__(self, ctx):
        token = self.tokens.get(ctx.principal.id)
        return token and ({"Authorization": f"Bearer {token}"} if self.shop.port else {"TOKEN": token})


def test_each_user_calls_with_their_own_credentials_and_no_journal_holds_them(shop, caplog):
    vault, store = Vault(shop), Memory()

    def deployed():
        model = Scripted([Propose("whoami", refuse=False), Propose("whoami", refuse=True), "Done."])
        asks = {"whoami": {"ask": Arg("refuse"), "repeatable": True}}
        return agent_loop().compile(model, [shop.mcp(credentials=vault, policy=asks)], "", store, name="shop")

    keeper = deployed()
    with ThreadPoolExecutor() as threads:
        ana, bob, dan = threads.map(lambda name: keeper.run("Who?", name, Principal(name)), ["ana", "bob", "dan"])
    told = [run.calls[0].result for run in (ana, bob)]
    assert [(each["account"], each["token"]) for each in told] == [("ana", "[credential]"), ("bob", "[credential]")]
    assert told[0]["team"] == "a" if shop.port else told[0]["pid"] != told[1]["pid"]
    assert (dan.calls[0].outcome, dan.calls[0].result["code"]) == ("error", "no_credentials")

    vault.tokens["ana"] = "ana-secret-2"
    refused = deployed().approve("ana", ana.approvals[0].id, LEE)
    assert "The token [credential] has expired." in refused.unsettled[0].why
    assert "-secret-" not in "".join([*keeper.export(), caplog.text])


def test_a_shared_token_that_the_server_quotes_is_hidden_too(shop):
    given = {"headers": {"Authorization": "Bearer own-secret-1", "X-Team": "accounting"}}
    given = given if shop.port else {"env": {"TOKEN": "own-secret-1", **shop.env}}
    server = f"http://127.0.0.1:{shop.port}/mcp" if shop.port else SHOP
    model = Scripted([Propose("whoami", refuse=False), Propose("whoami", refuse=True), "Done."])
    with MCP(server, reads=["whoami"], **given) as tools:
        told, refused = agent_loop().compile(model, [tools], "", Memory()).run("Who?").calls
    assert (told.result["token"], told.result["team"]) == ("[credential]", "accounting" if shop.port else "")
    assert "The token [credential] has expired." in refused.result["message"]


def test_idle_connections_are_closed_beyond_a_limit_and_when_credentials_change(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "MAX_IDLE", 2)
    with ExitStack() as cleanup:
        vault = Vault(shop := Shop(tmp_path, "stdio", cleanup))
        whoami = by_name(shop.mcp(credentials=vault))["whoami"]

        def pid_for(name, tenant=None):
            return int(asyncio.run(whoami(ToolContext("key", Principal(name, tenant=tenant), "run")))["pid"])

        first, other_tenants = pid_for("ana"), pid_for("ana", "eu")
        assert pid_for("ana") == first != other_tenants
        bobs = pid_for("bob")
        eventually(lambda: not is_running(other_tenants))
        vault.tokens["bob"] = "bob-secret-2"
        latest = pid_for("bob")
        eventually(lambda: not is_running(bobs))
        assert is_running(first)
    assert not (is_running(first) or is_running(latest))


async def hangs(ctx):
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    ("fetch", "error", "message"),
    [
        (lambda ctx: {}["hush"], Retryable, "raised KeyError"),
        (hangs, Retryable, "raised TimeoutError"),
        (lambda ctx: "hush", Terminal, "a dict of strings"),
        (lambda ctx: {"TOKEN": None}, Terminal, "a dict of strings"),
    ],
)
def test_credentials_that_cannot_be_had_send_nothing(tmp_path, caplog, fetch, error, message):
    with MCP(listing(tmp_path / "a.json", {"name": "pay"}), credentials=fetch, timeout=0.4) as server:
        with pytest.raises(error, match=message) as raised:
            call(*server.load_tools())
        assert "hush" not in f"{raised.value}{caplog.text}" and not (tmp_path / "a.calls").exists()


def test_no_process_outlives_the_program(tmp_path):
    program = f"from interlock.tools import MCP; MCP({SHOP}, env={{'FOLDER': {str(tmp_path)!r}}}).load_tools()"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stderr == b""
    assert not is_running(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["/no/such/server"], "No such file"),
        ([sys.executable, "-c", "pass"], "cannot be reached"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], "did not answer"),
    ],
)
def test_a_server_that_does_not_start_is_a_clear_error(command, message):
    with MCP(command, connect_timeout=1.5) as server, pytest.raises(InterlockError, match=message):
        server.load_tools()


@pytest.mark.parametrize(
    ("server", "options", "message"),
    [
        ("python server.py", {}, "command as a list"),
        ([], {}, "command as a list"),
        ("http://[", {}, "URL"),
        (SHOP, {"headers": {"a": "b"}}, "takes env="),
        (SHOP, {"env": {"TOKEN": None}}, "dict of strings"),
        (SHOP, {"reads": True}, "list of the server's tool names"),
        (SHOP, {"policy": {"pay": False}}, "options by tool"),
        ("http://127.0.0.1:9/mcp", {"headers": {"Authorization": "hush\n"}}, "line break"),
    ],
)
def test_a_wrong_option_is_named(server, options, message):
    with pytest.raises(DefinitionError, match=message):
        MCP(server, **options)


def test_a_refused_token_is_told_by_its_status_and_never_quoted():
    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Refusing) as http:
        Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://ana:hush@127.0.0.1:{http.server_port}/mcp?token=hush"
        with MCP(url) as server, pytest.raises(InterlockError, match="HTTP 401") as refused:
            server.load_tools()
        http.shutdown()
    assert "hush" not in str(refused.value)


def test_names_and_policy(tmp_path):
    command = listing(tmp_path / "a.json", {"name": "b_c"}, {"name": "c"}, {"name": "not a name"})
    with MCP(command, reads=["bc"]) as server, pytest.raises(DefinitionError, match="Did you mean b_c"):
        server.load_tools()
    with MCP(command, only=["b_c", "c"], prefix="a_", scope="shop", policy={"c": {"scope": "till"}}) as a:
        tools = by_name(a)
        assert {name: each.scope for name, each in tools.items()} == {"a_b_c": "shop", "a_c": "till"}
        assert call(tools["a_c"]) == "ran c\n[not shown: image/png]"
        with MCP(command, only=["c"], prefix="a_b_") as a_b:
            for rival in (a_b, tool("read", name="a_b_c")(lambda: None)):
                with pytest.raises(DefinitionError, match="Two tools are named a_b_c"):
                    agent([a, rival])


def test_no_part_of_a_result_is_dropped_or_passed_off_as_text(tmp_path):
    def text(words):
        return {"type": "text", "text": words}

    picture, note = {"type": "image", "data": "iVBORw0K", "mimeType": "image/png"}, "[not shown: image/png]"
    file = {"type": "resource", "resource": {"uri": "file:///a.pdf", "blob": "JVBERi0x"}}
    pdf, png = Attachment("application/pdf", "JVBERi0x", "file:///a.pdf"), Attachment("image/png", "iVBORw0KGgo=")
    real = {**picture, "data": png.data, "mimeType": "image/jpeg"}
    sound = {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}
    with MCP(listing(tmp_path / "a.json", {"name": "echo"}), reads=["echo"]) as server:
        [echo] = server.load_tools()
        for structured, content, expected in [
            ({"n": 1.0}, [text('{\n  "n": 1\n}')], {"n": 1.0}),
            ({"result": ["a", {"n": 1}]}, [text("a"), text('{"n": 1}')], ["a", {"n": 1}]),
            ({"n": 1}, [text('{"n": 1}'), text("Page 1 of 9.")], {"n": 1, "server_text": "Page 1 of 9."}),
            ({"content": "A file."}, [text("A file.")], {"content": "A file."}),
            ({"result": 3}, [text("Stale.")], {"result": 3, "server_text": "Stale."}),
            ({"server_text": 1}, [text("More.")], {"server_text": 1, "server_text (2)": "More."}),
            ({"chart": "iVBORw0K"}, [picture], {"chart": note, "server_text": note}),
            ({"n": 1}, [file], {"n": 1, "attachments": [pdf]}),
            ({"chart": png.data}, [real], {"chart": png}),
            (None, [real], png),
            (None, [text("Before"), real, sound], ["Before", png, "[not shown: audio/wav]"]),
            (None, [{**picture, "data": "not base64!"}], note),
        ]:
            assert call(echo, reply={"structuredContent": structured, "content": content}) == expected
        with pytest.raises(Terminal, match=r"no_stock.*Sorry"):
            call(
                echo,
                reply={"structuredContent": {"code": "no_stock"}, "content": [text("Sorry."), real], "isError": True},
            )


def test_schemas_with_references_load_and_validate(tmp_path):
    properties = {"id": {"type": "integer"}, "twin": {"$ref": "#/properties/id"}, "child": {"$ref": "#"}}
    schema = {"type": "object", "properties": properties}
    with MCP(listing(tmp_path / "a.json", {"name": "plant", "input_schema": schema})) as server:
        [plant] = server.load_tools()
    assert plant.schema.parse('{"child": {"child": {"twin": 1}}}')
    with pytest.raises(Invalid, match=r"child\.child\.twin"):
        plant.schema.parse('{"child": {"child": {"twin": "1"}}}')


def test_policy_applies_in_sync_and_async_runs(shop):
    keeper = agent(
        [shop.mcp(policy={"pay": {"ask": Above("amount", 100)}})],
        [Propose("look"), Propose("pay", amount=5)],
        Propose("pay", amount=500),
    )
    for start in (keeper.run, lambda text: asyncio.run(keeper.arun(text))):
        before = len(shop.effects)
        run = start("Pay.")
        assert (run.status, shop.effects[before:]) == ("paused_for_approval", ["look", "pay 5"])
        assert keeper.approve(run.id, run.approvals[0].id, by=LEE).status == "completed"
        assert shop.effects[before + 2 :] == ["pay 500"]


def test_a_write_that_stalls_fails_or_exits_is_never_sent_again(shop):
    server = shop.mcp(ask=False, timeout=1.5)
    for amount, then in enumerate(["stall", "fail", "exit"]):
        run = agent([server], Propose("pay", amount=amount, then=then)).run("Pay.")
        assert run.status == "needs_reconciliation"
    assert shop.effects == ["pay 0", "pay 1", "pay 2"]


def test_a_read_that_stalls_or_exits_is_an_error_for_the_model(shop):
    server = shop.mcp(timeout=1, retry=1)
    for then, code in (("stall", "timeout"), ("exit", "unavailable")):
        assert code in agent([server], Propose("look", then=then)).run("Look.").output


def test_a_cancel_does_not_wait_for_a_stalled_server(shop):
    keeper = agent([shop.mcp(timeout=None)], Propose("look", then="stall"))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(keeper.run, "Look.", run_id="r")
        eventually(lambda: shop.effects)
        keeper.cancel("r")
        assert running.result(timeout=30).status == "cancelled"


def test_a_huge_result_is_cut_for_the_model(shop):
    run = agent([shop.mcp()], Propose("look", size=5_000_000)).run("Look.")
    assert run.status == "completed"
    assert "xxxx" in run.output and len(run.output) < 1_000_000


def test_a_server_that_changes_a_tool_voids_its_approvals(tmp_path):
    path = tmp_path / "a.json"
    with MCP(listing(path, {"name": "other"}, {"name": "wipe", "description": "Wipe the cache."})) as server:
        keeper = agent([server], Propose("wipe"))
        kept, voided = keeper.run("Wipe."), keeper.run("Wipe.")
        listing(path, {"name": "new"}, {"name": "wipe", "description": "Wipe the cache."})
        assert keeper.approve(kept.id, kept.approvals[0].id, by=LEE).status == "completed"
        listing(path, {"name": "new"}, {"name": "wipe", "description": "Wipe the disk."})
        asked_again = keeper.approve(voided.id, voided.approvals[0].id, by=LEE)
        assert asked_again.status == "paused_for_approval"
        assert asked_again.approvals[0].id != voided.approvals[0].id
    assert path.with_suffix(".calls").read_text() == "wipe\n"
