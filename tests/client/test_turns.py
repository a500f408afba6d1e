"""Prompts and streams, the same in both versions, against agents on `acpgen.agent`."""

import subprocess
import sys
import tracemalloc
from contextlib import aclosing
from contextvars import ContextVar
from pathlib import Path

import anyio
import pytest

from acpgen import v2
from acpgen.agent import Agent
from acpgen.cli.demo_agent import agent as demo
from acpgen.client import SignInRequired, allow_all, allow_kinds, connect
from acpgen.client._backlog import ROOM
from acpgen.rpc import (
    CapabilityError,
    ConnectionClosed,
    LimitError,
    Limits,
    ProcessError,
    RemoteError,
    RpcError,
    UsageError,
)
from acpgen.server import bearer, listen
from acpgen.testing import Disconnect, Hang, ScriptedAgent, Stop, UseTool
from acpgen.testing import connect as checked

pytestmark = pytest.mark.anyio
DEMO = [sys.executable, "-m", "acpgen.cli", "demo"]


@pytest.fixture(params=[1, 2])
def protocol(request):
    return request.param


def tokens(count):
    return "".join(f"token {number} " for number in range(count))


def said(update):
    return update.content.text if isinstance(update, v2.AgentMessageChunk) else ""


async def test_a_turn_has_text_stop_reason_and_tool_calls(protocol):
    script = ScriptedAgent(
        ["a", lambda turn: turn.think("hm"), UseTool("Look", "read", "seen"), "b", Stop("max_tokens")], "c"
    )
    async with checked(script, protocol=protocol) as agent:
        session = await agent.new_session()
        turn = await session.prompt("first")
        assert (agent.protocol, turn.text, turn.stop_reason) == (protocol, "a\n\nb", "max_tokens")
        assert [(c.title, c.kind, c.status, c.text) for c in turn.tool_calls] == [("Look", "read", "completed", "seen")]
        second = await session.prompt(["second", v2.TextContent(text="third")])
        assert (second.text, second.stop_reason, second.tool_calls) == ("c", "end_turn", [])
        assert [(message.role, message.text) for message in session.view.messages] == [
            *[("user", "first"), ("agent", "a"), ("thought", "hm"), ("agent", "b")],
            *[("user", "second\nthird"), ("agent", "c")],
        ]
        assert not session.view.busy


async def test_a_stream_yields_the_same_updates_in_both_versions(protocol):
    async with checked(ScriptedAgent(["a", UseTool("Look"), "b"]), protocol=protocol) as agent:
        stream = (await agent.new_session()).stream("go")
        title, *kinds = [type(update) async for update in stream]
        assert title is v2.SessionInfoUpdate
        assert kinds == [v2.AgentMessageChunk, v2.ToolCallUpdate, v2.ToolCallUpdate, v2.AgentMessageChunk]
        assert stream.turn.text == "a\n\nb"
        with pytest.raises(UsageError, match="only once"):
            aiter(stream)


@pytest.mark.parametrize("how", ["break", "raise", "timeout"])
async def test_leaving_early_cancels_the_turn(protocol, how):
    async with checked(ScriptedAgent(["a", Hang()], "b"), protocol=protocol) as agent:
        session = await agent.new_session()
        stream = session.stream("go")
        with anyio.CancelScope() as scope:
            try:
                async for _ in stream:
                    if how == "break":
                        break
                    if how == "raise":
                        raise KeyError
                    scope.cancel()
            except KeyError:
                pass
        assert (await session.prompt("again")).text == "b"
        assert (stream.turn.text, stream.turn.stop_reason) == ("a", "cancelled")


async def test_cancelling_a_prompt_cancels_the_turn(protocol):
    scope = anyio.CancelScope()
    script = ScriptedAgent(["a", Hang()], "b")
    async with checked(script, protocol=protocol, on_update=lambda _, u: said(u) == "a" and scope.cancel()) as agent:
        session = await agent.new_session()
        with scope:
            await session.prompt("go")
        assert scope.cancelled_caught
        assert (await session.prompt("again")).text == "b"


async def test_cancel_ends_the_turn_and_the_prompts_that_wait(protocol):
    script, turns = ScriptedAgent(Hang(), "later"), []

    async def ask(words):
        turns.append(await session.prompt(words))

    async with checked(script, protocol=protocol) as agent:
        session = await agent.new_session()
        async with anyio.create_task_group() as tasks:
            for words in ("one", "two"):
                tasks.start_soon(ask, words)
                await anyio.wait_all_tasks_blocked()
            await session.cancel()
        assert [turn.stop_reason for turn in turns] == ["cancelled"] * 2
        assert (await session.prompt("three")).text == "later"
        assert script.prompts == ["one", "three"]


async def test_concurrent_prompts_each_get_their_own_turn(protocol):
    async def ask(session, words):
        assert (await session.prompt(words)).text == words

    async with connect(demo, protocol=protocol) as agent, anyio.create_task_group() as tasks:
        for session in [await agent.new_session() for _ in range(3)]:
            for number in range(5):
                tasks.start_soon(ask, session, f"{session.id} {number}")


async def test_a_prompt_is_sent_in_its_callers_context():
    span, seen = ContextVar("span", default=None), []
    async with connect(demo, protocol=1, on_update=lambda *_: seen.append(span.get())) as agent:
        session = await agent.new_session()
        span.set("mine")
        await session.prompt("go")
    assert "mine" in seen


async def test_a_failed_turn_raises_and_the_session_goes_on(protocol):
    async with checked(
        ScriptedAgent(["part", RpcError(7, "Out of credit", {"x": 1})], "ok"), protocol=protocol
    ) as agent:
        session, seen = await agent.new_session(), []
        with pytest.raises(RemoteError) as caught:
            async for update in session.stream("go"):
                seen.append(said(update))
        assert (seen, caught.value.code, caught.value.message, caught.value.data) == (
            ["", "part"],
            7,
            "Out of credit",
            {"x": 1},
        )
        assert (await session.prompt("again")).text == "ok"


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ({}, [False, False]),
        ({"permissions": allow_all}, [True, True]),
        ({"permissions": allow_kinds("read")}, [True, False]),
        ({"permissions": lambda asked: anyio.to_thread.run_sync(lambda: asked.title == "Wipe")}, [False, True]),
    ],
)
async def test_permissions_follow_the_policy(protocol, options, allowed):
    script = ScriptedAgent([UseTool("Look", "read", ask=True), UseTool("Wipe", "delete", ask=True)])
    async with checked(script, protocol=protocol, **options) as agent:
        await (await agent.new_session()).prompt("go")
    assert script.answers == allowed


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"permissions": lambda asked: 1 / 0}, ZeroDivisionError),
        ({"permissions": lambda asked: "yes"}, UsageError),
        ({"permissions": lambda asked: sys.exit(2)}, SystemExit),
        ({"on_update": lambda _, update: isinstance(update, v2.ToolCallUpdate) and 1 / 0}, ZeroDivisionError),
    ],
)
async def test_a_fault_in_a_callback_comes_out_of_the_turn(protocol, options, error):
    script = ScriptedAgent([UseTool("Wipe", ask=True), Hang()])
    async with checked(script, protocol=protocol, **options) as agent:
        with pytest.raises(error):
            await (await agent.new_session()).prompt("go")
    assert True not in script.answers


async def test_on_update_cannot_wait_for_a_turn(protocol):
    async def listener(session, update):
        if said(update):
            await session.prompt("again")

    async with checked(ScriptedAgent(["a", Hang()]), protocol=protocol, on_update=listener) as agent:
        with pytest.raises(UsageError, match="start a task"):
            await (await agent.new_session()).prompt("go")


async def test_a_loop_may_call_the_agent_while_updates_pile_up(protocol):
    count = 5 * ROOM
    async with connect(demo, protocol=protocol) as agent:
        session, other, parts = await agent.new_session(), await agent.new_session(), []
        async for update in session.stream(f"/stream {count}"):
            if said(update) == "token 0 ":
                await anyio.wait_all_tasks_blocked()
                assert (await other.prompt("meanwhile")).text == "meanwhile"
            parts.append(said(update))
        assert "".join(parts) == tokens(count)


async def test_an_unread_stream_slows_the_agent_and_then_names_the_limit():
    limits = Limits(max_backlog=2 * ROOM, stall_timeout=0.05, max_incoming=100)
    async with connect(demo, limits=limits) as agent:
        session = await agent.new_session()
        updates = aiter(session.stream("/stream 100000000"))
        await session.wait()
        with pytest.raises(LimitError, match="max_backlog"):
            async for _ in updates:
                pass
        assert (await session.prompt("next")).text == "next"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.not_wine("40,000 messages through a pipe take minutes there")
async def test_a_long_turn_takes_memory_near_the_size_of_its_text(protocol):
    async with connect(DEMO, protocol=protocol, limits=Limits(max_incoming=64)) as agent:
        session = await agent.new_session()
        await session.prompt("warm up")
        tracemalloc.start()
        try:
            turn = await session.prompt("/stream 40000")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert turn.text == tokens(40000)
    assert peak < 3 * len(turn.text)


async def test_options_and_modes_are_checked_before_they_are_sent(protocol):
    script = ScriptedAgent(lambda turn: turn.say(f"{turn.session.mode} {turn.session.config['fast']}"))
    script.modes(["ask", "code"])
    script.option("fast", "Fast")
    async with checked(script, protocol=protocol) as agent:
        session = await agent.new_session()
        await session.set_mode("code")
        await session.set_option("fast", True)
        assert session.view.mode.current_value == "code"
        assert (await session.prompt("go")).text == "code True"
        with pytest.raises(UsageError, match="it takes 'ask', 'code'"):
            await session.set_mode("fly")
        with pytest.raises(CapabilityError, match="it has 'mode', 'fast'"):
            await session.set_option("slow", True)
    async with checked(demo, protocol=protocol) as agent:
        with pytest.raises(CapabilityError, match="no modes"):
            await (await agent.new_session()).set_mode("code")


async def test_content_that_the_agent_does_not_take_is_refused_locally(protocol):
    async with checked(text_only_agent(), protocol=protocol) as agent:
        session = await agent.new_session()
        with pytest.raises(CapabilityError, match="image"):
            await session.prompt(v2.ImageContent(data="AA==", mime_type="image/png"))
        with pytest.raises(UsageError, match="some content"):
            await session.prompt([])
        assert session.view.messages == []


def text_only_agent():
    agent = Agent("plain")
    agent.prompt(lambda turn: turn.say(turn.text))
    return agent


async def test_sessions_are_listed_closed_resumed_and_deleted(protocol, tmp_path):
    async with checked(ScriptedAgent("one", "two"), protocol=protocol) as agent:
        session = await agent.new_session(tmp_path)
        await session.prompt("first")
        await session.set_title("Named")
        await session.close()
        with pytest.raises(UsageError, match="closed"):
            await session.prompt("no")
        assert [(each.session_id, each.title) for each in await agent.list_sessions(tmp_path)] == [
            (session.id, "Named")
        ]
        again = await agent.resume_session(session.id, tmp_path)
        assert [message.text for message in again.view.messages] == ["first", "one"]
        assert (await again.prompt("second")).text == "two"
        await agent.delete_session(session.id)
        with pytest.raises(RemoteError) as caught:
            await agent.resume_session(session.id, tmp_path)
        assert caught.value.code == -32002


async def test_a_sign_in_error_lists_the_methods(protocol):
    script = ScriptedAgent("in")

    @script.login("key", "API key", description="From \x1b[1mthe console")
    async def login(peer):
        return True

    async with checked(script, protocol=protocol) as agent:
        with pytest.raises(SignInRequired, match=r"key: API key \(From \\x1b\[1mthe console\)") as caught:
            await agent.new_session()
        with pytest.raises(UsageError, match="it has 'key'"):
            await agent.login("guess")
        await agent.login(caught.value.methods[0].method_id)
        assert (await (await agent.new_session()).prompt("go")).text == "in"
        assert (await agent.auth_status()).state == "authenticated"
        await agent.logout()
        with pytest.raises(SignInRequired):
            await agent.new_session()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_terminal_sign_in_runs_the_command_and_reconnects(protocol, tmp_path):
    program = tmp_path / "agent.py"
    program.write_text(
        "import os, pathlib, sys\n"
        "stored = pathlib.Path(__file__).with_suffix('.key')\n"
        "if '--login' in sys.argv: stored.write_text(os.environ['KEY']); sys.exit()\n"
        "from acpgen.agent import Agent\n"
        "agent = Agent('locked')\n"
        "agent.terminal_login('tty', 'Terminal', args=['--login'], env={'KEY': 'open'})\n"
        "@agent.signed_in\n"
        "async def check(peer): return stored.exists()\n"
        "agent.prompt(lambda turn: turn.say(stored.read_text()))\n"
        "agent.run()\n"
    )
    async with connect([sys.executable, program], protocol=protocol) as agent:
        with pytest.raises(SignInRequired):
            await agent.new_session()
        with pytest.raises(UsageError, match="approve= or a terminal: KEY=open"):
            await agent.login("tty")
        await agent.login("tty", approve=lambda command: command.env == {"KEY": "open"})
        assert (await (await agent.new_session()).prompt("go")).text == "open"


async def test_reconnect_resumes_with_history_and_repeats_no_prompt(protocol):
    script = ScriptedAgent("one", ["part", Disconnect()], "three")
    async with checked(script, protocol=protocol) as agent:
        session = await agent.new_session()
        await session.prompt("first")
        with pytest.raises(ConnectionClosed):
            await session.prompt("second")
        assert not agent.connected
        assert session.interrupted.content == [v2.TextContent(text="second")]
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(agent.reconnect)
            tasks.start_soon(agent.reconnect)
        assert [message.text for message in session.view.messages] == ["first", "one", "second", "part"]
        if protocol == 1:
            with pytest.raises(CapabilityError, match="twice"):
                await session.retry()
        else:
            cut_off = await session.retry()
            assert (cut_off.text, cut_off.stop_reason) == ("part", "cancelled")
        assert (await session.prompt("third")).text == "three"
        assert (script.prompts, session.interrupted) == (["first", "second", "third"], None)


async def test_an_unsent_prompt_is_not_mistaken_for_an_earlier_one_that_was_cut_off(protocol):
    async def cut_when_cancelled(turn):
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await turn.client.connection.transport.aclose()

    async with checked(ScriptedAgent(Disconnect(), ["part", cut_when_cancelled]), protocol=protocol) as agent:
        session = await agent.new_session()
        for words, cut_off in [("first", True), ("unsent", False)]:
            with pytest.raises(ConnectionClosed):
                await session.prompt(words)
            assert (session.interrupted is not None) == cut_off
        await agent.reconnect()
        async for _ in session.stream("left early"):
            break
        with pytest.raises(ConnectionClosed):
            await session.prompt("unsent")
        assert session.interrupted is None


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("scheme", ["http", "ws"])
async def test_a_url_is_reached_again_after_its_server_restarts(protocol, scheme):
    script = ScriptedAgent("one", "two")

    async def serve(port, stop, task_status=anyio.TASK_STATUS_IGNORED):
        async with listen(script.asgi(authenticate=bearer("key")), port=port) as listener:
            task_status.started(listener.port)
            await stop.wait()
        stopped.set()

    first, second, stopped = anyio.Event(), anyio.Event(), anyio.Event()
    async with anyio.create_task_group() as tasks:
        port = await tasks.start(serve, 0, first)
        async with connect(f"{scheme}://127.0.0.1:{port}/acp", token="key", protocol=protocol) as agent:
            session = await agent.new_session()
            await session.prompt("first")
            first.set()
            await stopped.wait()
            await agent.stubs.connection.wait_closed()
            tasks.start_soon(serve, port, second)
            await agent.reconnect()
            await session.prompt("second")
            assert [message.text for message in session.view.messages] == ["first", "one", "second", "two"]
        second.set()


async def test_a_repeated_key_gives_the_first_turn_again():
    script = ScriptedAgent("one", "two")
    async with checked(script) as agent:
        session = await agent.new_session()
        texts = [(await session.prompt("go", idempotency_key=key)).text for key in "aaba"]
        assert (texts, len(script.prompts)) == (["one", "one", "two", "one"], 2)


async def test_the_newest_version_is_chosen_unless_files_need_v1():
    for protocols, options, expected in [
        ((1, 2), {}, 2),
        ((1,), {}, 1),
        ((1, 2), {"files": True}, 1),
        ((2,), {"files": True}, 2),
    ]:
        async with connect(ScriptedAgent(protocols=protocols), **options) as agent:
            assert agent.protocol == expected


async def test_leaving_the_block_cancels_a_running_turn(protocol):
    script = ScriptedAgent(["Working", Hang()])
    with anyio.fail_after(20):
        async with connect(script, protocol=protocol, limits=Limits(close_grace=60)) as agent:
            await anext(held := aiter((await agent.new_session()).stream("Go")))
    del held


async def test_closing_a_stream_cancels_the_turn_while_its_iterator_is_held(protocol):
    async with checked(ScriptedAgent(["Working", Hang()], "Next"), protocol=protocol) as agent:
        session = await agent.new_session()
        async with aclosing(session.stream("Go")) as stream:
            await anext(held := aiter(stream))
        assert (await session.prompt("On")).text == "Next"
        assert (stream.turn.stop_reason, [update async for update in held]) == ("cancelled", [])


async def test_resuming_an_open_session_gives_the_same_object(protocol):
    async with checked(demo, protocol=protocol) as agent:
        session = await agent.new_session("/project")
        with pytest.raises(RemoteError, match="cwd"):
            await agent.resume_session(session.id, "/elsewhere")
        await session.prompt(session.cwd)
        assert await agent.resume_session(session.id, "/project") is session
        assert [message.text for message in session.view.messages] == ["/project", "/project"]


@pytest.mark.parametrize(("elicit", "fault"), [(lambda _: 1 / 0, ZeroDivisionError), (lambda _: {}, UsageError)])
async def test_a_fault_in_elicit_comes_out_of_the_turn(protocol, elicit, fault):
    async with checked(ScriptedAgent(lambda turn: turn.ask("Why?")), protocol=protocol, elicit=elicit) as agent:
        with pytest.raises(fault):
            await (await agent.new_session()).prompt("Go")


async def test_a_lone_folder_is_not_taken_letter_by_letter(tmp_path):
    async with checked(demo, files=True) as agent:
        session = await agent.new_session(tmp_path / "a", additional_directories=str(tmp_path / "b"))
        assert session.folders == [str(tmp_path / "a"), str(tmp_path / "b")]
        await session.close()
        session = await agent.resume_session(session.id, tmp_path / "a", additional_directories=tmp_path / "c")
        assert session.folders == [str(tmp_path / "a"), str(tmp_path / "c")]


async def test_arguments_of_the_wrong_kind_are_named(protocol):
    with pytest.raises(UsageError, match="each kind as an argument"):
        allow_kinds(["read"])
    with pytest.raises(UsageError, match="the folders are the session's"):
        await connect(demo, files="/project").__aenter__()
    async with checked(demo, protocol=protocol) as agent:
        session = await agent.new_session()
        for content in (b"Hello", ["Hello", {"type": "text"}], None):
            with pytest.raises(UsageError, match="give text or a content block"):
                await session.prompt(content)


async def test_a_command_that_fails_is_explained():
    with pytest.raises(ProcessError, match="cannot start 'no-such-agent'"):
        async with connect("no-such-agent --acp"):
            pass
    with pytest.raises(ProcessError, match=r"(?s)exited with code 1.*broken"):
        async with connect([sys.executable, "-c", "exit('broken')"]):
            pass
    with pytest.raises(ConnectionClosed, match="connect_timeout"):
        async with connect([sys.executable, "-c", "import sys; sys.stdin.read()"], connect_timeout=0.05):
            pass
    with pytest.raises(UsageError, match="not an agent"):
        async with connect(42):
            pass


def test_the_example_runs(monkeypatch):
    example = Path(__file__).parents[2] / "examples" / "client.py"
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    assert len(example.read_text().splitlines()) <= 5
    assert subprocess.check_output([sys.executable, example], text=True) == "Hello\n"
