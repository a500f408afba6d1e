"""Options, modes, commands and resources that a session finds at run time, and the hooks around requests."""

import anyio
import pytest

from acpgen import v2
from acpgen.agent import Agent, Choice, Command, MemoryStore, Option
from acpgen.rpc import Limits, Request, RpcError, UsageError
from tests.agent.wire import CWD, PERMISSION, Refused, agent_of, choose, of_kind, said, talking, text

pytestmark = pytest.mark.anyio

NEW = {"cwd": CWD, "mcpServers": []}


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def tell(turn):
    await turn.say(" ".join(f"{name}={value}" for name, value in turn.session.config.items()))


def current(holder):
    return {option.get("id") or option["configId"]: option["currentValue"] for option in holder["configOptions"]}


def choosing(wire, option_id, value):
    kind = {"type": "id"} if wire.version == 2 else {}
    return wire.start("session/set_config_option", sessionId=wire.session, configId=option_id, value=value, **kind)


def names(updates):
    return [command["name"] for command in of_kind(updates, "available_commands_update")[-1]["availableCommands"]]


async def test_a_lifespan_finds_options_whose_values_survive_a_resume(version):
    agent, models = agent_of(tell), [Choice("small", "Small", "Cheap", group="Acme"), Choice("big")]

    @agent.lifespan
    async def find(session):
        await session.add_options(Option("model", "Model", models, category="model"))
        await session.set_modes([Choice("ask", "Ask", "Asks first"), Choice("code")])
        yield

    async with talking(agent, version, session=False) as wire:
        opened = await wire.new()
        assert [(group["name"], group["options"]) for group in opened["configOptions"][0]["options"]] == [
            ("Acme", [{"value": "small", "name": "Small", "description": "Cheap"}]),
            ("Other", [{"value": "big", "name": "big"}]),
        ]
        assert version == 2 or opened["modes"]["availableModes"][0]["description"] == "Asks first"
        await wire.result(await choosing(wire, "model", "big"))
        assert wire.take() == []
        # A provider that forgets a model for a while does not cost the user their choice.
        for listed, expected in [(models[:1], "small"), (list(models), "big")]:
            models[:] = listed
            await wire.call("session/close", sessionId=wire.session)
            await wire.load()
            assert said(await wire.turn("go")) == f"model={expected} mode=ask"


async def test_options_and_commands_may_be_declared_late_or_changed_for_one_session(version):
    async def reply(turn):
        if turn.text == "declare":
            late = agent.option("late", "Late", ["a", "b"])
            agent.command("later", "Later")(lambda turn, argument: turn.say("later"))
            assert turn.session.get(late) == "a"
        elif turn.text == "own":
            await turn.session.remove_options("late")
            await turn.session.add_commands(Command("mine", "Mine", lambda turn, argument: turn.say(argument)))
            await turn.send(v2.AvailableCommandsUpdate(available_commands=[v2.Command(name="sent", description="")]))
        elif turn.text == "remove":
            await turn.session.remove_commands("later", "sent")
        await tell(turn)

    agent = agent_of(reply)
    async with talking(agent, version) as wire, talking(agent, version) as other:
        assert current(of_kind(await wire.turn("declare"), "config_option_update")[0]) == {"late": "a"}
        assert current((await other.until_update("config_option_update"))["params"]["update"]) == {"late": "a"}
        updates = await wire.turn("own")
        assert (names(updates), said(updates)) == (["later", "mine", "sent"], "")
        assert [said(await each.turn("/mine x")) for each in (wire, other)] == ["x", "late=a"]
        assert names(await wire.turn("remove")) == ["mine"]
        assert [said(await each.turn("/later")) for each in (wire, other)] == ["", "later"]


async def test_a_hook_may_refuse_a_change_or_act_on_it_before_the_next_prompt(version):
    agent = agent_of(tell)
    agent.option("model", "Model", ["fast", "smart", "secret"])

    @agent.on_config
    async def check(session, option_id, value):
        await anyio.wait_all_tasks_blocked()
        if value == "secret":
            raise RpcError(7, "Not on your plan")
        await session.add_options(Option("effort", "Effort", ["low", "high"]))

    async with talking(agent, version) as wire:
        with pytest.raises(Refused, match="Not on your plan"):
            await wire.result(await choosing(wire, "model", "secret"))
        assert said(await wire.turn("go")) == "model=fast"
        change = await choosing(wire, "model", "smart")
        assert said(await wire.turn("go")) == "model=smart effort=low"
        assert current(await wire.result(change)) == {"model": "smart", "effort": "low"}


async def test_resources_start_in_order_and_stop_in_reverse():
    events = []

    async def lifespan(session):
        events.append("lifespan up")
        yield "pool"
        events.append("lifespan down")

    agent = Agent("test", lifespan=lifespan)

    @agent.resource
    async def tools(session):
        with pytest.raises(UsageError, match="not set up yet"):
            session.get(tools)
        yield f"tools on {session.resources}"
        events.append("tools down")

    agent.prompt(lambda turn: turn.say(turn.session.get(tools)))
    async with talking(agent, 2) as wire:
        assert said(await wire.turn("go")) == "tools on pool"
    assert events == ["lifespan up", "tools down", "lifespan down"]


async def test_meta_is_readable_and_settable_on_every_request(version):
    async def reply(turn):
        await turn.say(f"{turn.session.peer.handshake.capabilities.meta} {turn.session.meta} {turn.meta}")
        async with turn.tool("Go", meta={"tool": 1}) as tool:
            await tool.ask_permission(meta={"asked": 1})
        turn.reply_meta["ended"] = True

    agent = agent_of(reply, meta={"acme": {}})

    @agent.on_request
    def echo(peer, request):
        if "refuse" in request.meta:
            raise RpcError(7, "Refused")
        request.reply_meta[request.method] = request.meta.get("n")

    async with talking(agent, version, {"_meta": {"c": 1}}, session=False) as wire:
        wire.answers[PERMISSION] = choose("allow")
        assert wire.hello["_meta"] == {"initialize": None}
        assert (wire.hello.get("capabilities") or wire.hello["agentCapabilities"])["_meta"] == {"acme": {}}
        assert (await wire.new(_meta={"n": 1}))["_meta"] == {"session/new": 1}
        call_id = await wire.begin("go", _meta={"n": 2})
        await wire.ending(call_id)
        updates, result = wire.take(), await wire.result(call_id)
        assert said(updates) == "{'c': 1} {'n': 1} {'n': 2}"
        assert of_kind(updates, "tool_call", "tool_call_update")[0]["_meta"] == {"tool": 1}
        assert wire.requests(PERMISSION)[0]["_meta"] == {"asked": 1}
        assert result["_meta"] | updates[-1].get("_meta", {}) == {"session/prompt": 2, "ended": True}
        for method, params in [("list", {}), ("set_title", {"title": "T"}), ("close", {}), ("delete", {})]:
            result = await wire.call(f"session/{method}", sessionId=wire.session, **params, _meta={"n": 3})
            assert result["_meta"] == {f"session/{method}": 3}
        assert (await wire.refusal("session/new", **NEW, _meta={"refuse": 1})).code == 7


async def test_meta_that_is_not_json_fails_the_turn_and_not_the_session(version):
    async def reply(turn):
        turn.reply_meta["it"] = object() if turn.text == "bad" else 1

    async with talking(agent_of(reply), version) as wire:
        await wire.turn("bad", {"code": -32603, "message": "Internal error"})
        await wire.turn("good")


async def test_tokens_are_added_up_for_each_turn(version):
    async def reply(turn):
        for _ in range(int(turn.text)):
            turn.add_tokens(100, 20, cached_read=5)

    async with talking(agent_of(reply), version) as wire:
        usages = []
        for words in "20":
            await wire.ending(call_id := await wire.begin(words))
            usages.append((await wire.result(call_id) if version == 1 else wire.take()[-1]).get("usage"))
    assert usages == [{"totalTokens": 240, "inputTokens": 200, "outputTokens": 40, "cachedReadTokens": 10}, None]


async def test_a_hook_says_what_the_user_is_told_of_an_exception(version, caplog):
    errors = {"key": PermissionError("a secret"), "quota": OverflowError("a secret"), "other": KeyError("a secret")}

    async def reply(turn):
        async with turn.tool("Call"):
            raise errors[turn.text]

    agent = agent_of(reply)

    @agent.on_error
    def explain(error):
        if isinstance(error, PermissionError):
            return RpcError(-32000, "Your key is invalid")
        return "Out of quota" if isinstance(error, OverflowError) else None

    @agent.lifespan
    async def lifespan(session):
        if session.cwd != CWD:
            raise errors["key"]
        yield

    async with talking(agent, version) as wire:
        for words, code, message in [
            ("key", -32000, "Your key is invalid"),
            ("quota", -32603, "Out of quota"),
            ("other", -32603, "Internal error"),
        ]:
            assert str(text(message)) in str(await wire.turn(words, {"code": code, "message": message}))
        assert (await wire.refusal("session/new", **NEW | {"cwd": "/other"})).message == "Your key is invalid"
    assert "raised PermissionError" in caplog.text
    assert "a secret" not in str(wire.log) + caplog.text


async def test_an_extension_of_any_name_gets_its_session(version):
    agent = agent_of(tell)

    @agent.session_extension(Request("realm/tool", dict[str, str], dict[str, str]))
    async def where(session, params):
        return {"cwd": session.cwd}

    async with talking(agent, version) as wire, talking(agent, version, session=False) as other:
        assert await wire.call("realm/tool", sessionId=wire.session) == {"cwd": CWD}
        assert (await wire.refusal("realm/tool")).code == -32602
        assert (await other.refusal("realm/tool", sessionId=wire.session)).code == -32002
    with pytest.raises(UsageError, match="answered by the library"):
        agent.extension(v2.methods.SESSION_PROMPT)(where)


@pytest.mark.parametrize(("mode", "expected"), [("append", "Mine.\n\nTheirs."), ("override", "Theirs.")])
async def test_a_system_prompt_is_taken_as_far_as_it_is_declared(version, mode, expected):
    def agent(most):
        return agent_of(lambda turn: turn.say(turn.session.instructions("Mine.")), system_prompt=most)

    given = {"systemPrompt": {"mode": mode, "content": [text("Theirs.")]}}
    async with talking(agent("override"), version) as wire:
        assert said(await wire.turn("go")) == "Mine."
        await wire.load(**given)
        assert said(await wire.turn("go")) == expected
    async with talking(agent("append"), version, session=False) as wire:
        if mode == "append":
            await wire.new(**given)
        else:
            assert (await wire.refusal("session/new", **NEW | given)).code == -32602


@pytest.mark.parametrize(
    "wrong", [{"mode": "_prepend"}, {"content": [{"type": "image", "data": "AA==", "mimeType": "image/png"}]}]
)
async def test_a_system_prompt_that_cannot_be_applied_is_refused(wrong):
    async with talking(agent_of(tell, system_prompt="override"), 2, session=False) as wire:
        given = {"mode": "append", "content": [text("Theirs.")]} | wrong
        assert (await wire.refusal("session/new", **NEW, systemPrompt=given)).code == -32602


async def test_a_declared_sse_server_reaches_the_session():
    agent = agent_of(lambda turn: turn.say(turn.session.mcp_servers[0].extra["url"]), mcp=["sse"])
    async with talking(agent, 1, session=False) as wire:
        assert wire.hello["agentCapabilities"]["mcpCapabilities"] == {"sse": True}
        await wire.new(mcpServers=[{"type": "sse", "name": "a", "url": "https://example.com/sse", "headers": []}])
        assert said(await wire.turn("go")) == "https://example.com/sse"


@pytest.mark.parametrize("source", ["open", "closed"])
async def test_a_fork_copies_history_state_and_options_and_then_goes_its_own_way(version, source):
    async def count(turn):
        turn.session.state["n"] = turn.session.state.get("n", 0) + 1
        await turn.say(f"{turn.session.state['n']}{turn.session.config['model']} ")

    agent = agent_of(count, fork=True)
    agent.option("model", "Model", ["a", "b"])
    async with talking(agent, version) as wire, talking(agent, version, session=False, caller="other") as stranger:
        await wire.result(await choosing(wire, "model", "b"))
        await wire.turn("go")
        if source == "closed":
            await wire.call("session/close", sessionId=wire.session)
        first, at = wire.session, {"sessionId": wire.session, **NEW}
        assert (await stranger.refusal("session/fork", **at)).code == -32002
        wire.session = (await wire.call("session/fork", **at))["sessionId"]
        await wire.turn("go")
        assert [said(await wire.load(each)) for each in (wire.session, first)] == ["1b 2b ", "1b "]
    async with talking(agent_of(count), version) as wire:
        assert (await wire.refusal("session/fork", **at)).code == -32601


async def test_reply_meta_that_is_not_json_refuses_the_prompt_and_blocks_no_other(version):
    agent = agent_of(tell)
    agent.on_request(lambda peer, request: request.reply_meta.update({"it": object()} if request.meta else {}))
    async with talking(agent, version) as wire:
        with pytest.raises(Refused, match="-32603"):
            await wire.result(await wire.begin("bad", _meta={"k": 1}))
        with anyio.fail_after(10):
            await wire.turn("good")


async def test_a_hook_cleans_up_for_a_deleted_session_and_can_be_tried_again():
    agent, removed = agent_of(tell), []

    @agent.on_delete
    async def remove(peer, session_id):
        removed.append(session_id)
        if len(removed) == 1:
            raise RpcError(7, "Busy")

    async with talking(agent, 2) as wire, talking(agent, 2, session=False, caller="other") as stranger:
        await stranger.call("session/delete", sessionId=wire.session)
        assert (await wire.refusal("session/delete", sessionId=wire.session)).code == 7
        await wire.call("session/delete", sessionId=wire.session)
        assert (removed, await wire.listed()) == ([wire.session] * 2, [])


async def test_a_clean_up_that_hangs_is_cut_off():
    async def lifespan(session):
        yield
        await anyio.sleep_forever()

    async with talking(agent_of(tell, lifespan=lifespan), 2, limits=Limits(close_grace=0.01)) as wire:
        with anyio.fail_after(10):
            assert await wire.call("session/close", sessionId=wire.session) == {}


class Slow(MemoryStore):
    """Lets other tasks run inside its calls, as a database does."""

    saving = most_at_once = 0

    async def create(self, record):
        await anyio.wait_all_tasks_blocked()
        await super().create(record)

    async def save(self, *args):
        self.saving += 1
        self.most_at_once = max(self.most_at_once, self.saving)
        await anyio.wait_all_tasks_blocked()
        await super().save(*args)
        self.saving -= 1


async def test_a_slow_store_sees_one_save_at_a_time_and_no_session_past_the_limit():
    async def reply(turn):
        async with anyio.create_task_group() as tasks:
            for title in "ab":
                tasks.start_soon(turn.session.set_title, title)

    async with talking(agent_of(reply, store=(store := Slow()), max_open_sessions=2), 2) as wire:
        await wire.turn("go")
        first, second = [await wire.start("session/new", **NEW) for _ in range(2)]
        with pytest.raises(Refused, match="max_open_sessions"):
            await wire.result(second)
        await wire.result(first)
    assert store.most_at_once == 1
