"""Sessions that the agent keeps in storage of its own."""

from datetime import UTC, datetime

import pytest

from acpgen.agent import OwnSessions, SavedSession
from tests.agent.wire import CWD, Refused, agent_of, dialogue, of_kind, said, statuses, talking

pytestmark = pytest.mark.anyio

ODD_ID = "threads/2024 é.json"


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Listed(OwnSessions):
    """The least that an agent can define."""

    def __init__(self):
        self.saved = {ODD_ID: SavedSession(id=ODD_ID, cwd=f"{CWD}/", title="Old")}
        self.messages = {ODD_ID: ["before"]}

    async def list(self, peer, cwd):
        return self.saved.values()

    async def load(self, peer, session_id, cwd):
        return self.saved.get(session_id)


class Threads(Listed):
    async def create(self, peer, cwd, forked_from):
        session_id = f"thread-{len(self.messages)}"
        self.messages[session_id] = [*self.messages.get(forked_from, [])]
        return session_id

    async def replay(self, session, history):
        for words in self.messages[session.id]:
            await history.user(words)
            async with history.tool("Look", id="call") as tool:
                await tool.diff("a", None, words)
            await history.say(words.upper())

    async def save(self, peer, saved):
        self.saved[saved.id] = saved

    async def delete(self, peer, session_id):
        del self.saved[session_id]


def agent_on(threads, **options):
    async def reply(turn):
        threads.messages.setdefault(turn.session.id, []).append(turn.text)
        turn.session.state["anything"] = object()
        async with turn.tool("Look", id="call"):
            await turn.say(f"{turn.text.upper()}{turn.session.config['model']}")

    agent = agent_of(reply, store=threads, **options)
    agent.option("model", "Model", ["", "!"])
    return agent


async def test_an_existing_thread_is_listed_replayed_and_continued(version):
    threads = Threads()
    async with talking(agent_on(threads), version, session=False) as wire:
        assert (await wire.call("session/list", cwd=CWD))["sessions"] == [
            {"sessionId": ODD_ID, "cwd": CWD, "title": "Old"}
        ]
        replay = await wire.load(ODD_ID)
        assert dialogue(replay) == [("user", "before"), ("agent", "BEFORE")]
        assert (statuses(replay), "'type': 'diff'" in str(replay)) == (["pending", "completed"], True)
        assert of_kind(replay, "agent_message", "replay_complete")[::2] == of_kind(replay, "agent_message")
        live = await wire.turn("after")
        assert {update["toolCallId"] for update in live if "toolCallId" in update} == {"call#2"}
        assert said(await wire.load()) == "BEFOREAFTER"
        for unknown in ("other", ""):
            with pytest.raises(Refused, match="-32002"):
                await wire.load(unknown)
        await wire.call("session/delete", sessionId=ODD_ID)
        assert await wire.listed() == []


async def test_the_title_and_options_of_a_new_thread_outlive_the_process(version):
    threads, kind = Threads(), {"type": "id"} if version == 2 else {}
    async with talking(agent_on(threads, fork=True), version) as wire:
        assert wire.session == "thread-1"
        await wire.call("session/set_config_option", sessionId=wire.session, configId="model", value="!", **kind)
        await wire.turn("hello")
        assert (threads.saved["thread-1"].title, threads.saved["thread-1"].renamed) == ("hello", False)
        await wire.call("session/set_title", sessionId=wire.session, title="Mine")
        copy = (await wire.call("session/fork", sessionId=wire.session, cwd=CWD))["sessionId"]
    async with talking(agent_on(threads), version, session=False) as later:
        assert await later.listed() == [copy, "thread-1", ODD_ID]
        for session_id in (copy, "thread-1"):
            replay = await later.load(session_id)
            assert (said(replay), of_kind(replay, "session_info_update")[-1]["title"]) == ("HELLO", "Mine")
            assert said(await later.turn("again")) == "AGAIN!"


async def test_only_what_is_defined_is_offered(version):
    async with talking(agent_on(Listed()), version) as wire:
        assert not {"'delete'", "'title'"} & set(str(wire.hello).replace("{", " ").replace(":", " ").split())
        assert (await wire.refusal("session/delete", sessionId=ODD_ID)).code == -32601
        await wire.turn("hi")
        assert dialogue(await wire.load()) == []  # It is open, so it is known although nothing has stored it.


async def test_a_thread_is_its_owners_alone_even_if_the_agent_forgets_to_check():
    agent = agent_on(Threads())
    async with talking(agent, 2, caller="first") as own, talking(agent, 2, session=False, caller="second") as other:
        assert (await own.listed(), await other.listed()) == ([own.session], [])
        for session_id in (own.session, ODD_ID):
            with pytest.raises(Refused, match="-32002"):
                await other.load(session_id)
            assert (await other.refusal("session/set_title", sessionId=session_id, title="T")).code == -32002
            await other.call("session/delete", sessionId=session_id)
        assert await own.listed() == [own.session]
        await own.turn("still here")


async def test_listing_pages_over_ids_of_any_form():
    threads = Threads()
    threads.saved = {
        name: SavedSession(id=name, cwd=CWD, updated_at=datetime(2024, 1, 1 + number % 3, tzinfo=UTC))
        for number in range(250)
        for name in [f"a.b\n{number}"]
    }
    async with talking(agent_on(threads), 2, session=False) as wire:
        seen, page = [], {"nextCursor": None}
        while "nextCursor" in page:
            page = await wire.call("session/list", cursor=page["nextCursor"])
            seen += page["sessions"]
    assert sorted(info["sessionId"] for info in seen) == sorted(threads.saved)
    assert [info["updatedAt"][:10] for info in (seen[0], seen[-1])] == ["2024-01-03", "2024-01-01"]


async def test_a_key_is_honoured_while_the_thread_is_open():
    threads = Threads()
    async with talking(agent_on(threads), 2) as wire:
        echo = (await wire.turn("once", idempotencyKey="k"))[0]
        assert (await wire.result(await wire.begin("once", idempotencyKey="k")))["messageId"] == echo["messageId"]
    assert threads.messages[wire.session] == ["once"]


async def test_a_lifespan_that_refuses_neither_saves_nor_deletes_a_thread():
    class Resumed(Threads):
        async def create(self, peer, cwd, forked_from):
            return ODD_ID

    agent = agent_on(threads := Resumed())

    @agent.lifespan
    async def refuse(session):
        raise ValueError
        yield

    async with talking(agent, 2, session=False) as wire:
        assert (await wire.refusal("session/new", cwd=CWD)).code == -32603
    assert threads.saved[ODD_ID].title == "Old"


async def test_an_id_that_is_open_already_is_refused():
    class Same(Threads):
        async def create(self, peer, cwd, forked_from):
            return "same"

    async with talking(agent_on(Same()), 2) as wire:
        assert "exists already" in (await wire.refusal("session/new", cwd=CWD)).message
        await wire.turn("still here")
